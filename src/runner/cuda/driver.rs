//! Attaches cards directly, through their device nodes and the host's driver libraries.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::gpu::{Card, DriverFile};
use crate::model::Platform;
use crate::runner::job::{GpuRequest, Job};

/// `nvidia/cuda` images and cudaimg's look here for a driver that was mounted by hand.
const DRIVER_ROOT: &str = "/usr/local/nvidia";
const WSL_ROOT: &str = "/usr/lib/wsl";
pub const CAPABILITIES: &str = "NVIDIA_DRIVER_CAPABILITIES";
/// CDI gives these capabilities to every container. NVIDIA's container toolkit counts OptiX as `graphics`.
const USUAL_CAPABILITIES: [&str; 4] = ["compute", "utility", "video", "graphics"];

/// The cards of a job, and the host's files that the job needs to use them.
#[derive(Clone, Debug)]
pub struct HostDriver {
    pub cards: Vec<Card>,
    pub platform: Platform,
    pub wsl: bool,
    /// The value of `NVIDIA_DRIVER_CAPABILITIES` for NVIDIA's container toolkit.
    pub capabilities: String,
    pub nodes: Vec<PathBuf>,
    pub libraries: Vec<DriverFile>,
    pub programs: Vec<DriverFile>,
    /// Each file is paired with its path in the container.
    pub data_files: Vec<(PathBuf, String)>,
}

impl HostDriver {
    pub fn new(GpuRequest { host, cards, display, .. }: GpuRequest, job: &Job) -> Self {
        let platform = job.image.platform;
        let named = job.variable(CAPABILITIES).into_iter().flat_map(|list| list.split(',')).map(str::trim);
        let mut requested: BTreeSet<_> = named.filter(|name| !name.is_empty()).collect();
        requested.extend(["graphics", "display"].into_iter().filter(|_| display));
        requested.extend((platform == Platform::I386).then_some("compat32"));
        let graphics = ["graphics", "display", "all"].iter().any(|name| requested.contains(name));
        // A list that the user gives with -e may be narrower than the usual one.
        requested.extend(USUAL_CAPABILITIES.into_iter().filter(|_| !job.env.contains_key(CAPABILITIES)));
        Self {
            cards: cards.to_vec(),
            platform,
            wsl: host.is_wsl(),
            capabilities: if requested.contains("all") {
                "all".to_owned()
            } else {
                requested.iter().join(",")
            },
            nodes: host.nodes(cards, graphics),
            libraries: host.libraries(platform, graphics),
            programs: host.programs(),
            data_files: host.data_files(graphics),
        }
    }

    /// Mounts all but the device nodes, which each runner passes in its own way.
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
                job.prepend_path(variable, &folder);
            }
        }
        self.mount_data_files(job);
        if self.wsl {
            // WSL's libcuda loads the real one from Windows' driver store.
            job.bind(Path::new(WSL_ROOT), WSL_ROOT, true);
            job.prepend_path("LD_LIBRARY_PATH", &format!("{WSL_ROOT}/lib"));
        }
    }

    pub fn mount_data_files(&self, job: &mut Job) {
        for (source, target) in &self.data_files {
            if !job.has_mount_over(target) {
                job.bind(source, target, true);
            }
        }
    }
}
