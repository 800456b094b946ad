//! The differences between two locks.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;

use super::{Lock, PinSets, Table};
use crate::model::digest::Sha256;
use crate::model::platform::Platform;

#[derive(Debug, Serialize)]
pub struct PinChange {
    pub table: &'static str,
    /// Empty for an image.
    pub set: String,
    /// A package, a runfile's file name, or an image.
    pub name: String,
    /// Absent for a new pin.
    pub from: Option<PinState>,
    /// Absent for a removed pin.
    pub to: Option<PinState>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct PinState {
    pub version: String,
    pub sha256: Option<Sha256>,
}

pub fn changes(old: &Lock, new: &Lock) -> Vec<PinChange> {
    let mut old = old.clone();
    follow_renamed_sets(&mut old.wheels, &new.wheels);
    follow_renamed_sets(&mut old.redist, &new.redist);
    follow_renamed_sets(&mut old.debs, &new.debs);
    follow_renamed_sets(&mut old.conda, &new.conda);
    follow_renamed_sets(&mut old.python, &new.python);
    let (mut before, mut after) = (states(&old), states(new));
    let keys: BTreeSet<_> = before.keys().chain(after.keys()).cloned().collect();
    let changes = keys.into_iter().map(|key| {
        let (from, to) = (before.remove(&key), after.remove(&key));
        let (table, set, name) = key;
        PinChange { table, set, name, from, to }
    });
    changes.filter(|change| change.from != change.to).collect()
}

/// A set's name changes with the toolkit, the requirements or `security_updates`. The old set gets the new
/// name, so that its pins are still compared one by one.
fn follow_renamed_sets(old: &mut PinSets, new: &PinSets) {
    for platform in Platform::ALL.map(|platform| platform.to_string()) {
        let only_in = |sets: &PinSets, others: &PinSets| {
            let own = sets.keys().filter(|set| set.ends_with(&platform) && !others.contains_key(*set));
            own.exactly_one().ok().cloned()
        };
        if let Some((before, after)) = only_in(old, new).zip(only_in(new, old))
            && let Some(pins) = old.remove(&before)
        {
            old.insert(after, pins);
        }
    }
}

fn states(lock: &Lock) -> BTreeMap<(&'static str, String, String), PinState> {
    let mut states = BTreeMap::new();
    for (image, digest) in &lock.images {
        let state = PinState { version: String::new(), sha256: Some(*digest) };
        states.insert(("images", String::new(), image.clone()), state);
    }
    for (table, sets) in lock.tables() {
        for (set, pins) in sets {
            for pin in pins.lines() {
                let name = if table == Table::Runfiles.name() { pin.file } else { pin.name };
                let state = PinState { version: pin.version, sha256: pin.sha256 };
                states.insert((table, set.clone(), name), state);
            }
        }
    }
    states
}
