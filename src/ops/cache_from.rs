//! Planning a recipe for a build that may borrow from an earlier image, and lend to a later one.

use anyhow::Result;

use super::names;
use super::session::{Planned, Session};
use crate::model::{Reference, Selection, recipe, report, text};
use crate::net::{BuildCache, EarlierImage};

#[derive(Clone, Copy)]
pub struct Reuse<'a> {
    /// The image to borrow from, with `{version}` and `{flavor}` still to fill in.
    pub cache_from: Option<&'a str>,
    /// Whether the layer records are to be pushed.
    pub lends: bool,
}

impl<'a> Reuse<'a> {
    /// With `--cache-from`, a push always includes the layer records.
    pub fn for_push(cache_from: Option<&'a str>, attest: bool) -> Self {
        Self { cache_from, lends: attest || cache_from.is_some() }
    }

    /// Gives the session a cache for this recipe alone.
    pub fn plan(self, session: &mut Session, recipe: &str, selection: &Selection) -> Result<Planned> {
        let loaded = recipe::load(recipe)?;
        let mut cache = BuildCache::new(&session.store);
        if self.lends {
            cache = cache.noting_records();
        }
        if let Some(name) = self.cache_from {
            let flavor = selection.flavor_of(&loaded.recipe);
            let reference = names::in_registry(&names::filled(name, &loaded.version, flavor))?;
            if let Some(earlier) = open(session, &reference) {
                cache = cache.borrowing_from(earlier);
            }
        }
        session.cache = cache;
        session.plan_loaded(&loaded, selection)
    }
}

/// The image is the same without it, so nothing here ends a build.
fn open(session: &Session, reference: &Reference) -> Option<EarlierImage> {
    match EarlierImage::open(&session.registry, reference) {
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
