//! A runfile does not say how large its components are, so builds leave a note for `list`.

use anyhow::Result;

use super::toolkit::{Half, Part};
use crate::cache::Store;
use crate::model::{LayerForm, Plan, Platform, Sha256, Version};

/// The compressed size of a component's layers when they were last made.
pub fn last_size(store: &Store, version: &Version, platform: Platform, component: &str) -> Option<u64> {
    let size = |half| store.record::<u64>("sizes", key(version, platform, component, half).ok()?);
    [Half::Runtime, Half::Development].into_iter().filter_map(size).reduce(|a, b| a + b)
}

pub fn note(store: &Store, plan: &Plan, part: &Part, size: u64) -> Result<()> {
    if plan.form == LayerForm::Tree {
        return Ok(());
    }
    store.put_record("sizes", key(&plan.version, plan.platform, &part.component, part.half)?, &size)
}

fn key(version: &Version, platform: Platform, component: &str, half: Half) -> Result<Sha256> {
    Sha256::of_json(&(version.series(), platform, component, half))
}
