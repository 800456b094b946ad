//! A card and its driver, as far as they tell of themselves.

use std::fmt;

use serde::Serialize;

use crate::model::Version;

/// What is known of a card; old drivers tell little.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Card {
    pub index: u32,
    pub name: String,
    pub uuid: Option<String>,
    /// The number in `/dev/nvidia0`, which need not be the index.
    pub minor: Option<u32>,
    pub pci: Option<String>,
    pub capability: Option<Version>,
    pub free_memory: Option<u64>,
    pub total_memory: Option<u64>,
    /// Set for a MIG instance, whose index, minor and address are those of the whole card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig: Option<Mig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Mig {
    /// The instance's place among the card's instances, as `nvidia-smi -L` shows it.
    pub device: u32,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Driver {
    /// The version of the kernel module, such as 580.65.06.
    pub version: Option<Version>,
    /// The newest CUDA whose PTX it compiles.
    pub cuda: Option<Version>,
}

impl Card {
    /// `0`, or `0:1` for a MIG instance.
    pub fn number(&self) -> String {
        self.mig.map_or(self.index.to_string(), |mig| format!("{}:{}", self.index, mig.device))
    }

    /// The UUID where the driver has one, since indexes differ from tool to tool.
    pub fn id(&self) -> String {
        self.uuid.clone().unwrap_or_else(|| self.number())
    }

    pub(super) fn node(&self) -> String {
        format!("/dev/nvidia{}", self.minor.unwrap_or(self.index))
    }

    /// CUDA numbers cards in its own order, so its answers are matched by address.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        match (&self.pci, &other.pci) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.name == other.name,
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GPU {} ({})", self.number(), self.name)
    }
}

/// `13.0` for the 13000 that the driver reports.
pub fn cuda_version(number: i32) -> Option<Version> {
    dotted(number / 1000, number % 1000 / 10).filter(|version| version.major() > 0)
}

pub fn dotted(major: i32, minor: i32) -> Option<Version> {
    format!("{major}.{minor}").parse().ok()
}
