//! Checks and prunes the cache.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use crate::cache::{CacheFile, CacheFileKind, Limits, Store};
use crate::util::report;

#[derive(Serialize)]
pub struct Tally {
    pub files: usize,
    pub bytes: u64,
    /// The bytes that OCI layouts share through hard links.
    pub linked_bytes: u64,
}

impl Tally {
    pub fn of(items: &[CacheFile]) -> Self {
        let bytes = items.iter().map(|item| item.size).sum();
        let linked_bytes = items.iter().filter(|item| item.linked).map(|item| item.size).sum();
        Self { files: items.len(), bytes, linked_bytes }
    }
}

/// Returns a tally of the files checked, and the paths of the damaged ones.
pub fn check(store: &Store, repair: bool) -> Result<(Tally, Vec<PathBuf>)> {
    let mut items = store.items()?;
    items.retain(|item| item.kind != CacheFileKind::Unfinished);
    let checked = Tally::of(&items);
    let bar = report::progress("checking", "the cache", Some(checked.bytes));
    let read = items.into_par_iter().inspect(|item| bar.inc(item.size));
    let mut damaged: Vec<_> = read.filter(|item| !item.is_intact()).collect();
    drop(bar);
    if repair && !damaged.is_empty() {
        store.lock_exclusive()?;
        // A build may have replaced some of the files meanwhile.
        damaged.retain(|item| item.path.exists() && !item.is_intact());
        store.remove(&damaged)?;
    }
    Ok((checked, damaged.into_iter().map(|item| item.path).sorted().collect()))
}

/// Returns tallies of the files kept and removed. With no limits, every file is removed.
pub fn prune(store: &Store, limits: Option<Limits>, dry_run: bool) -> Result<(Tally, Tally)> {
    if !dry_run {
        store.lock_exclusive()?;
    }
    let (kept, removed) = match limits {
        Some(limits) => limits.split(store.items()?, SystemTime::now()),
        None => (Vec::new(), store.items()?),
    };
    if !dry_run {
        store.remove(&removed)?;
    }
    Ok((Tally::of(&kept), Tally::of(&removed)))
}
