//! Attaching cards directly: their device nodes, and the host's driver libraries.

use std::path::{Path, PathBuf};

use super::job::{GpuRequest, Job};
use crate::model::Platform;
use crate::runtime::gpu::{Card, DriverFile};

/// Where `nvidia/cuda` images, and ours, look for a driver that was mounted by hand.
const DRIVER_ROOT: &str = "/usr/local/nvidia";
const WSL_ROOT: &str = "/usr/lib/wsl";

/// Some cards, and all of the host that a job needs to use them.
#[derive(Clone, Debug)]
pub struct HostDriver {
    pub cards: Vec<Card>,
    pub platform: Platform,
    pub wsl: bool,
    pub nodes: Vec<PathBuf>,
    pub libraries: Vec<DriverFile>,
    pub programs: Vec<DriverFile>,
}

impl HostDriver {
    pub fn new(GpuRequest { host, cards, display, .. }: GpuRequest, platform: Platform) -> Self {
        Self {
            cards: cards.to_vec(),
            platform,
            wsl: host.is_wsl(),
            nodes: host.nodes(cards, display),
            libraries: host.libraries(platform, display),
            programs: host.programs(),
        }
    }

    /// All but the nodes, which each runner passes in its own way.
    pub fn mount(&self, job: &mut Job) {
        let folders =
            [(&self.libraries, self.platform.cuda_lib(), "LD_LIBRARY_PATH"), (&self.programs, "bin", "PATH")];
        for (files, folder, variable) in folders {
            let folder = format!("{DRIVER_ROOT}/{folder}");
            for file in files {
                file.names.iter().for_each(|name| job.bind(&file.path, &format!("{folder}/{name}"), true));
            }
            // With no PATH of its own, an image gets the runner's default.
            if variable != "PATH" || job.variable(variable).is_some() {
                job.search_first(variable, &folder);
            }
        }
        if self.wsl {
            // Its libcuda loads the real one from Windows' driver store, and one node serves every card.
            job.bind(Path::new(WSL_ROOT), WSL_ROOT, true);
            job.search_first("LD_LIBRARY_PATH", &format!("{WSL_ROOT}/lib"));
        }
        if self.wsl || self.cards.iter().any(|card| card.mig.is_some()) {
            job.set("CUDA_VISIBLE_DEVICES", self.ids().join(","));
        }
    }

    /// UUIDs where the driver has them: indexes differ from tool to tool.
    pub fn ids(&self) -> Vec<String> {
        self.cards.iter().map(|card| card.uuid.clone().unwrap_or_else(|| card.number())).collect()
    }
}
