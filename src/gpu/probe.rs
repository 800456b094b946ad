//! Queries this machine's driver for its cards.

use std::path::Path;

use super::card::Driver;
use super::host::{Host, SearchPaths, UVM_NODE};
use super::root::Root;
use super::{cuda, nvml};
use crate::model::Platform;

/// The variable names a copy of another machine's `/proc`, `/sys`, `/dev` and `/etc` to read instead.
const ROOT_VARIABLE: &str = "CUDAIMG_HOST_ROOT";

impl Host {
    /// Probing opens no CUDA context, so it disturbs no other program.
    pub fn probe() -> Self {
        let root = std::env::var_os(ROOT_VARIABLE).map(|folder| Root::at(Path::new(&folder)));
        let mut host = Self::read(root.unwrap_or_default(), SearchPaths::of_environment());
        if let Some(library) = host.library(Platform::host(), "libnvidia-ml")
            && let Some((driver, cards, instances)) = nvml::query(&host.root.join(library.path))
        {
            host.driver = Driver { version: host.driver.version.or(driver.version), cuda: driver.cuda };
            (host.cards, host.instances) = (cards, instances);
        }
        // Starting CUDA is slow, but also creates the UVM nodes, which a container cannot do.
        let complete = host.driver.cuda.is_some() && host.cards.iter().all(|card| card.capability.is_some());
        if !(complete && host.root.has(UVM_NODE)) && host.library(Platform::host(), "libcuda").is_some() {
            host.query_cuda();
        }
        host
    }

    fn query_cuda(&mut self) {
        let Ok(api) = cuda::Api::load() else { return };
        self.driver.cuda = self.driver.cuda.take().or(api.version());
        let cuda_cards = api.cards().unwrap_or_default();
        if self.cards.is_empty() {
            self.cards = cuda_cards;
            return;
        }
        for card in &mut self.cards {
            if let Some(same) = cuda_cards.iter().find(|other| other.is_same_as(card)) {
                card.capability.clone_from(&same.capability);
                card.total_memory = card.total_memory.or(same.total_memory);
            }
        }
    }
}
