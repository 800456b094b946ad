//! The properties of a card and of its driver.

use std::fmt;

use serde::Serialize;

use crate::model::Version;

/// Most fields are optional, since old drivers report little.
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
    /// A MIG instance has the index, minor and address of its whole card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mig: Option<Mig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Mig {
    /// The instance's index on its card, as `nvidia-smi -L` shows it.
    pub device: u32,
    pub gpu_instance: u32,
    pub compute_instance: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Driver {
    /// The version of the kernel module, such as 580.65.06.
    pub version: Option<Version>,
    /// The newest CUDA version whose PTX the driver compiles.
    pub cuda: Option<Version>,
}

impl Card {
    /// Returns `0` for a card, or `0:1` for a MIG instance.
    pub fn number(&self) -> String {
        self.mig.map_or(self.index.to_string(), |mig| format!("{}:{}", self.index, mig.device))
    }

    /// Prefers the UUID, since indexes differ from tool to tool.
    pub fn id(&self) -> String {
        self.uuid.clone().unwrap_or_else(|| self.number())
    }

    pub(super) fn device_minor(&self) -> u32 {
        self.minor.unwrap_or(self.index)
    }

    pub(super) fn node(&self) -> String {
        format!("/dev/nvidia{}", self.device_minor())
    }

    /// CUDA numbers cards in its own order, so cards are matched by PCI address.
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

/// Converts the driver's 13000 to `13.0`.
pub fn cuda_version(number: i32) -> Option<Version> {
    major_minor(number / 1000, number % 1000 / 10).filter(|version| version.major() > 0)
}

pub fn major_minor(major: i32, minor: i32) -> Option<Version> {
    format!("{major}.{minor}").parse().ok()
}
