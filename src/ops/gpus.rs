//! Chooses the cards that `run`, `each` and `test` attach.

use anyhow::Result;

use crate::gpu::{Card, Host, Selector, Visible};
use crate::runner::AttachMethod;
use crate::util::report;

pub struct GpuChoice {
    pub gpus: Option<Selector>,
    pub attach: Option<AttachMethod>,
    pub original_libraries: bool,
    pub allow_wrong_results: bool,
}

#[derive(Default)]
pub struct ChosenGpus {
    pub host: Host,
    pub cards: Vec<Card>,
    /// Whether `--gpus` or `CUDA_VISIBLE_DEVICES` picked the cards, and so gave their order.
    pub ordered: bool,
}

impl GpuChoice {
    pub(super) fn choose(&self, default: Selector) -> Result<ChosenGpus> {
        let selector = self.gpus.as_ref().unwrap_or(&default);
        if *selector == Selector::None {
            return Ok(ChosenGpus::default());
        }
        let (host, mut visible) = (Host::probe(), Visible::of_environment());
        if self.gpus == Some(Selector::All) && !visible.under_slurm {
            visible = Visible::default();
        }
        let cards = selector.pick(&host, &visible)?;
        if cards.is_empty() && !host.cards.is_empty() {
            report::note(format_args!("No GPU is attached: {}", visible.explanation()));
        }
        Ok(ChosenGpus { host, cards, ordered: *selector != Selector::All || visible.is_listed() })
    }

    /// Whether the user asked for a GPU with `--gpus`.
    pub fn requires_gpu(&self) -> bool {
        self.gpus.as_ref().is_some_and(|selector| *selector != Selector::None)
    }
}
