//! Remembers which repositories hold a blob, so that a later push can mount it instead of uploading.

use crate::cache::Store;
use crate::model::{Reference, Sha256};

const KIND: &str = "places";
const MAX_SOURCES: usize = 16;

/// Records that `source`'s repository holds `blob`. The record is only a hint, so a write error is ignored.
pub fn remember(store: &Store, blob: Sha256, source: &Reference) {
    let source = Reference { tag: None, digest: None, ..source.clone() };
    let mut sources = known(store, blob);
    if !sources.contains(&source) {
        sources.insert(0, source);
        sources.truncate(MAX_SOURCES);
        let _ = store.put_record(KIND, blob, &sources);
    }
}

/// The other repositories of `target`'s registry that have held `blob`, newest first.
pub fn candidates(store: &Store, blob: Sha256, target: &Reference) -> impl Iterator<Item = String> {
    let same_registry = known(store, blob).into_iter().filter(|source| source.registry == target.registry);
    same_registry.map(|source| source.repository).filter(|repository| *repository != target.repository)
}

fn known(store: &Store, blob: Sha256) -> Vec<Reference> {
    store.record(KIND, blob).unwrap_or_default()
}
