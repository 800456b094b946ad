//! Asking this machine's driver for its cards.

use std::path::Path;

use super::card::Driver;
use super::host::{Host, Search, UVM_NODE};
use super::root::Root;
use super::{cuda, nvml};
use crate::model::Platform;

/// Names a copy of another machine's `/proc`, `/sys`, `/dev` and `/etc` to look at instead.
const ROOT_VARIABLE: &str = "CUDAIMG_HOST_ROOT";

impl Host {
    /// Looks at this machine. No CUDA context is opened, so no other program is disturbed.
    pub fn probe() -> Self {
        let root = std::env::var_os(ROOT_VARIABLE).map(|folder| Root::at(Path::new(&folder)));
        let mut host = Self::read(root.unwrap_or_default(), Search::of_environment());
        if let Some(library) = host.library(Platform::host(), "libnvidia-ml")
            && let Some((driver, cards, instances)) = nvml::ask(&host.root.join(library.path))
        {
            host.driver = Driver { version: host.driver.version.or(driver.version), cuda: driver.cuda };
            (host.cards, host.instances) = (cards, instances);
        }
        // Starting CUDA is slow, but it also makes the UVM nodes, which a container cannot do.
        let complete = host.driver.cuda.is_some() && host.cards.iter().all(|card| card.capability.is_some());
        if !(complete && host.root.has(UVM_NODE)) && host.library(Platform::host(), "libcuda").is_some() {
            host.ask_cuda();
        }
        host
    }

    fn ask_cuda(&mut self) {
        let Ok(api) = cuda::Api::load() else { return };
        self.driver.cuda = self.driver.cuda.take().or(api.version());
        let seen = api.cards().unwrap_or_default();
        if self.cards.is_empty() {
            self.cards = seen;
            return;
        }
        for card in &mut self.cards {
            if let Some(same) = seen.iter().find(|other| other.is_same_as(card)) {
                card.capability.clone_from(&same.capability);
                card.total_memory = card.total_memory.or(same.total_memory);
            }
        }
    }
}
