//! What moved between two locks.

use std::collections::BTreeMap;

use itertools::{EitherOrBoth, Itertools};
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
    follow_renamed_sets(&mut old.python, &new.python);
    let change = |pair: EitherOrBoth<_, _>| {
        let (table, set, name) =
            Clone::clone(pair.as_ref().map_any(|(key, _)| key, |(key, _)| key).into_left());
        let (from, to) = pair.map_any(|(_, state)| state, |(_, state)| state).left_and_right();
        (from != to).then_some(PinChange { table, set, name, from, to })
    };
    states(&old).into_iter().merge_join_by(states(new), |a, b| a.0.cmp(&b.0)).filter_map(change).collect()
}

/// Another toolkit, other requirements or security updates give a set another name. Its pins are still worth comparing.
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
        states.insert(
            ("images", String::new(), image.clone()),
            PinState { version: String::new(), sha256: Some(*digest) },
        );
    }
    for (table, sets) in lock.tables() {
        for (set, pin) in
            sets.iter().flat_map(|(set, pins)| pins.lines().into_iter().map(move |pin| (set, pin)))
        {
            let name = if table == Table::Runfiles.name() { &pin.file } else { &pin.name };
            states.insert(
                (table, set.clone(), name.clone()),
                PinState { version: pin.version.clone(), sha256: pin.sha256 },
            );
        }
    }
    states
}
