//! The interface of a package ecosystem: names resolve to pins, and pins install as entries.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::build_backend::CallBackend;
use super::source::Reason;
use crate::model::{ImagePath, ImageRequest, Lock, Pin, PinSet, Plan, Table};
use crate::net::{Download, Network};
use crate::oci::LayerWriter;

/// A package of at least this size has a layer of its own.
const LARGE_BYTES: u64 = 10_000_000;
/// Small packages are grouped by their names, so a new version changes one layer.
const SHARED_LAYERS: u32 = 8;

/// Resolves package names to the pins of a lock.
pub trait PackageResolver: Sync {
    fn table(&self) -> Table;

    /// The name of the request's set in that table, if the request has such packages.
    fn set_name(&self, request: &ImageRequest) -> Option<String>;

    /// Describes the pins that `set` lacks, as a phrase to follow "the lock lacks".
    fn missing(&self, need: &PackageNeed, set: &PinSet, lock: &Lock) -> Option<(String, Reason)>;

    /// Completes `set`. With `update`, packages that are pinned already may move too.
    fn resolve(
        &self,
        need: &PackageNeed,
        set: &PinSet,
        lock: &Lock,
        network: Network,
        update: bool,
    ) -> Result<PinSet>;

    /// Whether the set depends on what a program answers, so that only resolving again can tell if it is stale.
    fn is_dynamic(&self, _set: &PinSet) -> bool {
        false
    }

    /// `set` without the packages that nothing needs any more.
    fn pruned(&self, _need: &PackageNeed, set: &PinSet) -> PinSet {
        set.clone()
    }
}

/// The packages that one set of a lock must pin.
#[derive(Clone)]
pub struct PackageNeed {
    pub set: String,
    /// The requests that share the set; never empty.
    pub requests: Vec<ImageRequest>,
    /// Whether the set also serves other recipes, whose packages must stay.
    pub is_shared: bool,
    /// Whether to leave out security updates, whatever the recipe says.
    pub skips_security_updates: bool,
    /// Runs a Python project's build backend. Only `cudaimg lock` may.
    pub call_backend: Option<CallBackend>,
}

/// Installs pinned packages into layers.
pub trait PackageSet: PackageResolver {
    /// The facts about an installed layer that later layers need. The cache keeps them.
    type Installed: Serialize + DeserializeOwned + Send;

    /// Whether each layer is installed onto the ones before it. Otherwise the layers are made in parallel,
    /// and are the same in every image.
    const IS_STACKED: bool;
    /// The time to install one byte of a download, relative to a wheel's.
    const COST: u64;

    /// The plan's packages, grouped into layers, lowest first.
    fn layers(plan: &Plan) -> Vec<PackageLayer>;

    fn download(plan: &Plan, pin: &Pin) -> Result<Download>;

    /// Everything that decides a layer's files, apart from its pins and the layers below it.
    fn cache_key(plan: &Plan) -> impl Serialize;

    /// Gives the layer's entries to `writer`. `files` are the downloads of its pins.
    fn install(
        plan: &Plan,
        layer: &PackageLayer,
        files: &[PathBuf],
        writer: &mut LayerWriter,
    ) -> Result<Self::Installed>;
}

/// The packages that share one layer.
#[derive(Clone)]
pub struct PackageLayer {
    pub name: String,
    pub pins: Vec<Pin>,
    /// The paths to install, if not all.
    pub only: Option<BTreeSet<ImagePath>>,
}

impl PackageLayer {
    /// One layer for each large package, largest first, and then the shared ones, whose names start with `kind`.
    pub fn by_size<'a>(pins: impl Iterator<Item = &'a Pin>, max_large: usize, kind: &str) -> Vec<Self> {
        let mut pins = pins.cloned().sorted_by_key(|pin| Reverse(pin.size)).collect_vec();
        let large = pins.iter().take(max_large).take_while(|pin| pin.size >= Some(LARGE_BYTES)).count();
        let small = pins.split_off(large).into_iter().sorted_by(|a, b| a.name.cmp(&b.name));
        let shared = small.into_group_map_by(|pin| crc32fast::hash(pin.name.as_bytes()) % SHARED_LAYERS);
        let shared = shared.into_iter().sorted_by_key(|(number, _)| *number);
        let shared = shared.map(|(number, pins)| (format!("{kind}-{}", number + 1), pins));
        let own = pins.into_iter().map(|pin| (pin.name.clone(), vec![pin]));
        own.chain(shared).map(|(name, pins)| Self { name, pins, only: None }).collect()
    }
}
