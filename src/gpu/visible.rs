//! The cards that `CUDA_VISIBLE_DEVICES` allows. Schedulers hand out cards through this variable.

use itertools::Itertools;

use super::card::Card;
use super::cuda;
use super::host::Host;

pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
const DEVICE_ORDER: &str = "CUDA_DEVICE_ORDER";

#[derive(Clone, Debug, Default)]
pub struct Visible {
    list: Option<String>,
    /// In a Slurm job, `--gpus` cannot override the list, and an unset list means no cards.
    pub under_slurm: bool,
}

impl Visible {
    pub fn of_environment() -> Self {
        Self::new(std::env::var(VISIBLE_DEVICES).ok(), std::env::var_os("SLURM_JOB_ID").is_some())
    }

    pub fn new(list: Option<String>, under_slurm: bool) -> Self {
        Self { list, under_slurm }
    }

    pub fn is_listed(&self) -> bool {
        self.list.is_some()
    }

    /// Lists the cards that a program on the host would get, in order. As in CUDA, an unknown name ends the list.
    pub fn cards_of(&self, host: &Host) -> Vec<Card> {
        let usable = host.usable();
        let Some(list) = &self.list else { return if self.under_slurm { Vec::new() } else { usable } };
        if let Some(cards) = host.mixed_cards_in_cuda_order() {
            return cards;
        }
        let mut cards = Vec::new();
        for name in list.split(',').map(|name| name.trim().to_lowercase()) {
            // CUDA counts only the cards that this process may open.
            let counted = name.parse().ok().and_then(|number: usize| host.cards.get(number));
            let is_named = |card: &&Card| {
                counted.is_some_and(|counted| counted.index == card.index)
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

    /// Explains why the process gets fewer cards than the machine has.
    pub fn explanation(&self) -> String {
        let remedy = if self.under_slurm {
            "ask Slurm for cards with --gres=gpu:1"
        } else {
            "`--gpus all` overrides it"
        };
        match &self.list {
            Some(list) => format!("{VISIBLE_DEVICES} is {list:?}; {remedy}"),
            None => format!("this Slurm job has no {VISIBLE_DEVICES}; {remedy}"),
        }
    }
}

impl Host {
    /// CUDA numbers identical cards in bus order, but mixed models fastest first, so only CUDA knows their
    /// numbers. Returns `None` if the cards are identical or CUDA does not start.
    fn mixed_cards_in_cuda_order(&self) -> Option<Vec<Card>> {
        if self.cards.iter().map(|card| &card.name).all_equal() || !self.instances.is_empty() {
            return None;
        }
        let listed = cuda::Api::load().ok()?.cards().ok()?;
        listed
            .iter()
            .map(|cuda_card| self.cards.iter().find(|card| card.is_same_as(cuda_card)).cloned())
            .collect()
    }

    /// Returns the variables that make CUDA in a container number these cards as it would on the host.
    /// With `ordered`, the numbers follow the order of `cards`.
    pub fn cuda_numbering(&self, cards: &[Card], ordered: bool) -> Vec<(&'static str, String)> {
        if self.is_wsl() || cards.iter().any(|card| card.mig.is_some()) {
            // One device node serves all of WSL's cards, and all instances of a card.
            vec![(VISIBLE_DEVICES, cards.iter().map(Card::id).join(","))]
        } else if ordered && cards.len() > 1 {
            // Many programs that read the variable accept only numbers, not UUIDs.
            let bus_rank = |card: &Card| cards.iter().filter(|other| other.index < card.index).count();
            let numbers = cards.iter().map(bus_rank).join(",");
            vec![(DEVICE_ORDER, "PCI_BUS_ID".to_owned()), (VISIBLE_DEVICES, numbers)]
        } else {
            Vec::from_iter(std::env::var(DEVICE_ORDER).map(|order| (DEVICE_ORDER, order)))
        }
    }
}
