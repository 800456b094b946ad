//! Groups wheels into layers.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::model::Python;
use crate::sources::package_set::PackageLayer;

/// A wheel of at least this size has a layer of its own.
const LARGE_BYTES: u64 = 10_000_000;
/// More layers, added to the toolkit's, would pass the limit on an image's layers.
const MAX_LARGE: usize = 40;
/// Small wheels are grouped by their names, so a new version changes one layer.
const SHARED_LAYERS: u32 = 8;

/// The layers: one for each large wheel, largest first, and then the shared ones.
pub fn layers(python: &Python) -> Vec<PackageLayer> {
    let mut wheels = python.wheels.iter().cloned().sorted_by_key(|pin| Reverse(pin.size)).collect_vec();
    let large = wheels.iter().take(MAX_LARGE).take_while(|pin| pin.size >= Some(LARGE_BYTES)).count();
    let small = wheels.split_off(large).into_iter().sorted_by(|a, b| a.name.cmp(&b.name));
    let shared = small.into_group_map_by(|pin| crc32fast::hash(pin.name.as_bytes()) % SHARED_LAYERS);
    let shared = shared.into_iter().sorted_by_key(|(number, _)| *number);
    let shared = shared.map(|(number, pins)| (format!("wheels-{}", number + 1), pins));
    let own = wheels.into_iter().map(|pin| (pin.name.clone(), vec![pin]));
    own.chain(shared).map(|(name, pins)| PackageLayer { name, pins, only: None }).collect()
}
