//! `--cache-from`: takes layers from an earlier image, and pushes the records that a later build needs.

use anyhow::Result;

use super::names;
use super::session::Session;
use crate::model::{Reference, Selection, recipe};
use crate::net::{BuildCache, CacheImage};
use crate::resolve::Resolved;
use crate::util::{report, text};

#[derive(Clone, Copy)]
pub struct CacheFrom<'a> {
    /// The earlier image, with `{version}` and `{flavor}` still to fill in.
    pub image: Option<&'a str>,
    /// Whether the layer records are to be pushed.
    pub pushes_records: bool,
}

impl<'a> CacheFrom<'a> {
    /// With `--cache-from`, a push always includes the layer records.
    pub fn for_push(cache_from: Option<&'a str>, attest: bool) -> Self {
        Self { image: cache_from, pushes_records: attest || cache_from.is_some() }
    }

    /// Resolving reads the base image's layers, so the session gets this recipe's cache first.
    pub fn resolve(self, session: &mut Session, recipe: &str, selection: &Selection) -> Result<Resolved> {
        let loaded = recipe::load(recipe)?;
        let mut cache = BuildCache::new(&session.store);
        if self.pushes_records {
            cache = cache.collecting_records();
        }
        if let Some(name) = self.image {
            let flavor = selection.flavor_of(&loaded.recipe);
            let reference = names::in_registry(&names::filled(name, &loaded.version, flavor))?;
            if let Some(earlier) = open(session, &reference) {
                cache = cache.with_remote(earlier);
            }
        }
        session.cache = cache;
        session.resolve(&loaded, selection)
    }
}

/// The earlier image only saves time, so no failure to open it ends a build.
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
