//! `--cache-from`: takes layers from an earlier image, and pushes the records that a later build needs.

use anyhow::Result;

use super::names;
use super::session::Session;
use crate::model::{Reference, Selection, recipe};
use crate::net::{BuildCache, CacheImage};
use crate::resolve::Resolved;
use crate::util::{report, text};

/// Resolves a recipe with `image` as its cache. Resolving reads the base's layers, so the cache is set first.
pub fn resolve(
    session: &mut Session,
    recipe: &str,
    selection: &Selection,
    image: Option<&str>,
    pushes_records: bool,
) -> Result<Resolved> {
    let loaded = recipe::load(recipe)?;
    let mut cache = BuildCache::new(&session.store);
    if pushes_records {
        cache = cache.collecting_records();
    }
    if let Some(name) = image {
        let flavor = selection.flavor_of(&loaded.recipe);
        let reference = names::in_registry(&names::filled(name, &loaded.version, flavor))?;
        if let Some(earlier) = open(session, &reference) {
            cache = cache.with_remote(earlier);
        }
    }
    session.cache = cache;
    session.resolve(&loaded, selection)
}

/// The earlier image only saves time, so a failure to open it does not end the build.
fn open(session: &Session, reference: &Reference) -> Option<CacheImage> {
    match CacheImage::open(&session.registry, reference) {
        Ok(Some(earlier)) => {
            report::note(format_args!("Taking unchanged layers from {reference}."));
            return Some(earlier);
        }
        Ok(None) => report::note(format_args!("There is no {reference} yet; building without --cache-from.")),
        Err(error) => report::warn(format_args!(
            "building without --cache-from {reference}: {}",
            text::printable(&format!("{error:#}").replace('\n', " "))
        )),
    }
    None
}
