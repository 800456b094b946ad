//! The images that a CI run should build.

use std::path::Path;

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};
use serde::Serialize;

use super::config::Config;
use super::revision::Revision;
use crate::build::make_plan;
use crate::model::recipe::filter;
use crate::model::{Flavor, ImageRequest, LoadedRecipe, Platform, Selection, SourceKind, Version};

/// What is left empty narrows nothing.
pub struct Matrix {
    pub filters: Vec<String>,
    pub flavors: Vec<Flavor>,
    pub platforms: Vec<Platform>,
    pub source: Option<SourceKind>,
    pub changed_since: Option<String>,
    pub pinned: bool,
}

#[derive(Serialize)]
pub struct Job {
    /// Fit for a tag or a cache key: `13.0-devel-amd64`.
    pub name: String,
    pub recipe: String,
    pub version: Version,
    pub flavor: Flavor,
    pub platform: Platform,
    pub source: SourceKind,
}

pub fn matrix(config: &Config, asked: &Matrix) -> Result<Vec<Job>> {
    let mut revision = asked.changed_since.as_deref().map(Revision::open).transpose()?;
    let store = asked.pinned.then(|| config.store()).transpose()?;
    let (mut jobs, mut offered) = (Vec::new(), 0);
    for loaded in filter::recipes(&asked.filters)? {
        let locks = config.locks(&loaded)?;
        let lock = locks.merged().clone();
        for job in asked.jobs(&loaded) {
            offered += 1;
            let Job { flavor, platform, source, .. } = job;
            let selection = Selection {
                flavor: Some(flavor),
                source: Some(source),
                platforms: vec![platform],
                ..Selection::default()
            };
            for wanted in ImageRequest::all(&loaded, &selection)? {
                let changed = match &mut revision {
                    Some(revision) => revision.has_changed(&wanted, locks.own_path())?,
                    None => true,
                };
                let pinned = |store| {
                    let earlier = wanted.without_additions().map(|(earlier, _)| earlier);
                    make_plan(earlier.as_ref().unwrap_or(&wanted), &lock, store)
                        .is_ok_and(|plan| plan.pins().all(|pin| pin.sha256.is_some()))
                };
                if changed && store.as_ref().is_none_or(pinned) {
                    jobs.push(job);
                    break;
                }
            }
        }
    }
    ensure!(offered > 0, "none of these versions has that platform and source; `cudaimg list` shows them");
    Ok(jobs)
}

impl Matrix {
    fn jobs(&self, loaded: &LoadedRecipe) -> Vec<Job> {
        let source = self.source.unwrap_or(loaded.recipe.default_source());
        let asked = [&self.platforms, &loaded.recipe.platforms].into_iter().find(|asked| !asked.is_empty());
        let mut platforms = loaded.recipe.platforms_of(source);
        platforms.retain(|platform| asked.is_none_or(|asked| asked.contains(platform)));
        let builds = |flavor: &Flavor| {
            let selection = Selection {
                flavor: Some(*flavor),
                source: Some(source),
                platforms: platforms.clone(),
                ..Selection::default()
            };
            // A recipe that names nvcc has no other flavour.
            *flavor == loaded.recipe.fullest_flavor(source) || ImageRequest::all(loaded, &selection).is_ok()
        };
        let flavors = match (self.flavors.as_slice(), loaded.recipe.flavor) {
            ([], Some(own)) => vec![own],
            ([], None) => Flavor::ALL.into_iter().filter(builds).collect(),
            (asked, _) => asked.iter().copied().sorted().dedup().collect(),
        };
        let job = |(flavor, platform): (Flavor, Platform)| Job {
            name: format!("{}-{}-{}", stem(loaded), flavor.name(), platform.oci_arch()),
            recipe: loaded.name.clone(),
            version: loaded.version.clone(),
            flavor,
            platform,
            source,
        };
        iproduct!(flavors, platforms).map(job).collect()
    }
}

/// The version, or a recipe file's path in the letters that a tag may have.
pub(super) fn stem(loaded: &LoadedRecipe) -> String {
    let name = match loaded.path {
        Some(_) => Path::new(&loaded.name).with_extension("").display().to_string(),
        None => return loaded.name.clone(),
    };
    let parts = name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.' && letter != '_');
    parts.map(|part| part.trim_matches('.')).filter(|part| !part.is_empty()).join("-")
}
