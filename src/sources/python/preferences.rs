//! The versions that the resolver takes wherever the requirements allow them.

use itertools::Itertools;

use super::staleness::has_same_local_wheels;
use crate::model::{ImageRequest, Lock, Pin, PinSet, Table, lock};

/// The toolkit's wheels and the chosen releases of add-ons, so that a package for any CUDA 12 gets the
/// recipe's version.
pub fn of_toolkit(request: &ImageRequest, lock: &Lock) -> Vec<Pin> {
    let version = &request.loaded.version;
    let release = lock::release_set(version, request.platform);
    let (series, platform) = (format!("{}.", version.series()), format!(" {}", request.platform));
    // A recipe may name a release with few pins of its own. Another release of its series is the next best.
    let pins_of = |table| {
        let sets = lock.table(table).iter();
        let sets = sets.filter(|(name, _)| name.starts_with(&series) && name.ends_with(&platform));
        sets.sorted_by_key(|(name, _)| **name != release).flat_map(|(_, set)| &set.pins)
    };
    // Before CUDA 13, no image needs the wheels of ptxas or CUPTI, so only their archives are pinned.
    let of_archives = pins_of(Table::Redist)
        .map(|pin| Pin::new(&wheel_of_archive(&pin.name, version.major()), &pin.version, ""));
    let addon_sets = request.releases.keys().map(|addon| lock.set(Table::Wheels, &request.addon_set(addon)));
    let addons = addon_sets.flat_map(|set| set.pins.clone());
    let metapackage = Pin::new("cuda-toolkit", version, "");
    pins_of(Table::Wheels).cloned().chain(of_archives).chain(addons).chain([metapackage]).collect()
}

/// The sets of any requirements on the same base and platform, the request's own first.
pub fn earlier_sets<'a>(request: &ImageRequest, lock: &'a Lock) -> Vec<&'a PinSet> {
    let (start, end, own) =
        (format!("{} ", request.base.name), format!(" {}", request.platform), request.python_set());
    let sets = lock.python.iter().filter(|(name, _)| name.starts_with(&start) && name.ends_with(&end));
    sets.sorted_by_key(|(name, _)| Some(*name) != own.as_ref()).map(|(_, set)| set).collect()
}

/// The image's packages in those sets.
pub fn of_earlier_lock<'a>(request: &'a ImageRequest, lock: &'a Lock) -> Vec<Pin> {
    // A wheel that the user has since put on the disk wins over the earlier pin.
    let kept = |set: &'a PinSet| {
        set.pins
            .iter()
            .filter(|pin| !pin.name.contains(':') && has_same_local_wheels(set, &pin.name, request))
    };
    earlier_sets(request, lock).into_iter().flat_map(kept).cloned().collect()
}

/// The pinned releases of cuDNN, NCCL and the like.
pub fn of_addons(request: &ImageRequest, lock: &Lock) -> Vec<Pin> {
    lock.set(Table::Wheels, &lock::addon_set(&request.loaded.version, request.platform)).pins.clone()
}

/// The wheel that matches an archive, such as `nvidia-cuda-nvcc-cu12` for `cuda_nvcc`.
fn wheel_of_archive(archive: &str, major: u32) -> String {
    let stem = match archive {
        "cuda_cudart" => "cuda_runtime",
        "cuda_nvml_dev" => "nvml_dev",
        "cuda_nvtx" => "nvtx",
        other => other.trim_start_matches("lib"),
    };
    format!("nvidia-{}-cu{major}", stem.replace('_', "-"))
}
