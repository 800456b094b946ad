//! The cards that `CUDA_VISIBLE_DEVICES` leaves to this process, which is how schedulers hand them out.

use super::Card;

const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

#[derive(Clone, Debug, Default)]
pub struct Visible {
    list: Option<String>,
    /// In a Slurm job the list binds, and none means no cards.
    pub under_slurm: bool,
}

impl Visible {
    pub fn of_environment() -> Self {
        Self::new(std::env::var(VARIABLE).ok(), std::env::var_os("SLURM_JOB_ID").is_some())
    }

    pub fn new(list: Option<String>, under_slurm: bool) -> Self {
        Self { list, under_slurm }
    }

    /// Those of `usable` that it names, in its order. As for CUDA, a name of no card ends the list.
    pub fn among(&self, usable: Vec<Card>) -> Vec<Card> {
        let Some(list) = &self.list else { return if self.under_slurm { Vec::new() } else { usable } };
        let mut cards = Vec::new();
        for name in list.split(',').map(|name| name.trim().to_lowercase()) {
            let is_named = |card: &&Card| {
                name.parse() == Ok(card.index)
                    || name.len() > "gpu-".len()
                        && card.uuid.as_ref().is_some_and(|uuid| uuid.to_lowercase().starts_with(&name))
            };
            match usable.iter().find(is_named) {
                Some(card) if !cards.contains(card) => cards.push(card.clone()),
                _ => break,
            }
        }
        cards
    }

    /// Why a machine with cards offers fewer.
    pub fn explanation(&self) -> String {
        let remedy = if self.under_slurm {
            "ask Slurm for cards with --gres=gpu:1"
        } else {
            "`--gpus all` overrides it"
        };
        match &self.list {
            Some(list) => format!("{VARIABLE} is {list:?}; {remedy}"),
            None => format!("this Slurm job has no {VARIABLE}; {remedy}"),
        }
    }
}
