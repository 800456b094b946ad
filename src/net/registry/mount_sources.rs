//! Remembers which repositories hold a blob, so that a later push can mount it instead of uploading.

use crate::cache::Store;
use crate::model::{Reference, Sha256};

const KIND: &str = "places";
const MAX_PLACES: usize = 16;

/// Records that `place`'s repository holds `blob`. The record is only a hint, so a write error is ignored.
pub fn remember(store: &Store, blob: Sha256, place: &Reference) {
    let place = Reference { tag: None, digest: None, ..place.clone() };
    let mut places = known(store, blob);
    if !places.contains(&place) {
        places.insert(0, place);
        places.truncate(MAX_PLACES);
        let _ = store.put_record(KIND, blob, &places);
    }
}

/// The other repositories of `target`'s registry that have held `blob`, newest first.
pub fn candidates(store: &Store, blob: Sha256, target: &Reference) -> impl Iterator<Item = String> {
    let same_registry = known(store, blob).into_iter().filter(|place| place.registry == target.registry);
    same_registry.map(|place| place.repository).filter(|repository| *repository != target.repository)
}

fn known(store: &Store, blob: Sha256) -> Vec<Reference> {
    store.record(KIND, blob).unwrap_or_default()
}
