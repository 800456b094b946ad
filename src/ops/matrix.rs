//! The images that a CI run should build.

use std::path::Path;

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};
use serde::Serialize;

use super::config::Config;
use super::revision::Revision;
use crate::model::recipe::{filter, split_version};
use crate::model::{Flavor, ImageRequest, LoadedRecipe, Platform, Selection, SourceKind, Version};
use crate::resolve::make_plan;

/// The filters of a matrix. An empty one allows everything.
pub struct Matrix {
    pub filters: Vec<String>,
    /// The user's recipe to take across the versions.
    pub recipe: Option<String>,
    pub flavors: Vec<Flavor>,
    pub platforms: Vec<Platform>,
    pub source: Option<SourceKind>,
    pub changed_since: Option<String>,
    pub pinned: bool,
}

#[derive(Serialize)]
pub struct MatrixEntry {
    /// A name that is valid as a tag or a cache key: `13.0-devel-amd64`.
    pub name: String,
    pub recipe: String,
    pub version: Version,
    pub flavor: Flavor,
    pub platform: Platform,
    pub source: SourceKind,
}

pub fn matrix(config: &Config, matrix: &Matrix) -> Result<Vec<MatrixEntry>> {
    let mut revision = matrix.changed_since.as_deref().map(Revision::open).transpose()?;
    let store = matrix.pinned.then(|| config.store()).transpose()?;
    let (mut jobs, mut offered) = (Vec::new(), 0);
    for loaded in filter::recipes_on(&matrix.filters, matrix.recipe.as_deref())? {
        let locks = config.locks(&loaded)?;
        for job in matrix.jobs(&loaded, &locks.preferred_sources(&loaded)) {
            offered += 1;
            for request in ImageRequest::all(&loaded, &job.selection())? {
                let changed = match &mut revision {
                    Some(revision) => revision.has_changed(&request, locks.own_path())?,
                    None => true,
                };
                let pinned = |store| {
                    make_plan(&request, locks.merged(), store)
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

impl MatrixEntry {
    fn selection(&self) -> Selection {
        Selection::of(self.source, self.flavor, self.platform)
    }
}

impl Matrix {
    fn jobs(&self, loaded: &LoadedRecipe, pinned: &[SourceKind]) -> Vec<MatrixEntry> {
        let recipe = &loaded.recipe;
        let allowed = [&self.platforms, &recipe.platforms].into_iter().find(|allowed| !allowed.is_empty());
        let platforms = Platform::ALL
            .into_iter()
            .filter(|platform| allowed.is_none_or(|allowed| allowed.contains(platform)));
        let named = if self.flavors.is_empty() { recipe.flavor.as_slice() } else { &self.flavors[..] };
        let flavors = Flavor::ALL.into_iter().filter(|flavor| named.is_empty() || named.contains(flavor));
        let jobs = iproduct!(flavors, platforms).map(|(flavor, platform)| MatrixEntry {
            name: format!("{}-{}-{}", stem(loaded), flavor.name(), platform.oci_arch()),
            recipe: loaded.name.clone(),
            version: loaded.version.clone(),
            flavor,
            platform,
            source: self.source.unwrap_or(recipe.source_for(flavor, platform, pinned)),
        });
        // A recipe that names nvcc has only its fullest flavour.
        let has_flavor = |job: &MatrixEntry| {
            !named.is_empty()
                || job.flavor == recipe.fullest_flavor(job.source)
                || ImageRequest::all(loaded, &job.selection()).is_ok()
        };
        jobs.filter(|job| recipe.platforms_of(job.source).contains(&job.platform) && has_flavor(job))
            .collect()
    }
}

/// The version, or a recipe file's path in the characters that a tag may have.
pub(super) fn stem(loaded: &LoadedRecipe) -> String {
    if loaded.path.is_none() {
        return loaded.name.clone();
    }
    let (file, version) = split_version(&loaded.name);
    let name = format!("{} {}", Path::new(file).with_extension("").display(), version.unwrap_or_default());
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '_');
    parts.map(|part| part.trim_matches('.')).filter(|part| !part.is_empty()).join("-")
}
