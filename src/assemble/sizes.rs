//! A runfile does not say how large its components are, so builds record the sizes for `list`.

use anyhow::Result;

use super::toolkit::{Part, PartKind};
use crate::cache::Store;
use crate::model::{LayerForm, Plan, Platform, Sha256, Version};

/// The compressed size of a component's layers when they were last made.
pub fn last_size(store: &Store, version: &Version, platform: Platform, component: &str) -> Option<u64> {
    let size = |kind| store.record::<u64>("sizes", key(version, platform, component, kind).ok()?);
    [PartKind::Runtime, PartKind::Development].into_iter().filter_map(size).reduce(|a, b| a + b)
}

pub fn record(store: &Store, plan: &Plan, part: &Part, size: u64) -> Result<()> {
    if plan.form == LayerForm::Tree {
        return Ok(());
    }
    store.put_record("sizes", key(&plan.version, plan.platform, &part.component, part.kind)?, &size)
}

fn key(version: &Version, platform: Platform, component: &str, kind: PartKind) -> Result<Sha256> {
    Sha256::of_json(&(version.series(), platform, component, kind))
}
