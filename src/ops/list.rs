//! The shipped versions, and the components of one.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::config::Config;
use crate::assemble::last_size;
use crate::model::{
    Flavor, ImageRequest, Input, LoadedRecipe, Lock, Narrowing, Platform, Recipe, Selection, SourceKind,
    Strength, Support, Version, recipe,
};
use crate::resolve::{Need, advice};
use crate::sources::source_of;

#[derive(Serialize)]
pub struct VersionRow {
    pub recipe: String,
    pub version: Version,
    pub aliases: Vec<String>,
    /// The default source comes first.
    pub sources: Vec<SourceRow>,
    pub base: Option<String>,
    pub gcc: Option<Version>,
    #[serde(flatten)]
    pub support: Support,
}

impl VersionRow {
    /// The platforms of all sources. A platform may appear more than once.
    pub fn platforms(&self) -> impl Iterator<Item = Platform> {
        self.sources.iter().flat_map(|source| &source.platforms).copied()
    }
}

#[derive(Serialize)]
pub struct SourceRow {
    pub source: SourceKind,
    pub platforms: Vec<Platform>,
    pub pin: Strength,
    pub fullest_flavor: Flavor,
    /// Whether this source has been built from NVIDIA's real files.
    pub tried: bool,
    pub evidence: Evidence,
}

/// The kind of files that a source has been tested with.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    OwnFiles,
    Repacked,
    Fixtures,
}

impl Evidence {
    fn of(recipe: &Recipe, source: SourceKind) -> Self {
        match (recipe.tried.contains(&source), recipe.tried_repacked.contains(&source)) {
            (true, _) => Self::OwnFiles,
            (_, true) => Self::Repacked,
            _ => Self::Fixtures,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::OwnFiles => "real",
            Self::Repacked => "repacked",
            Self::Fixtures => "fixtures",
        }
    }
}

#[derive(Serialize)]
pub struct ComponentRow {
    pub name: String,
    /// `None` for an add-on.
    pub flavor: Option<Flavor>,
    /// The compressed size, which is unknown for a runfile's component until it has been built.
    pub size: Option<u64>,
    pub needs: Vec<String>,
    pub includes: Vec<String>,
    pub about: String,
    /// The pinned release of an add-on.
    pub release: Option<String>,
    /// The oldest compute capability that an image with this component supports.
    pub cc_min: Version,
}

pub struct Components {
    pub rows: Vec<ComponentRow>,
    pub source: SourceKind,
    pub cc_max: Version,
    pub narrowings: Vec<Narrowing>,
    pub lacking: Option<String>,
}

pub fn versions(config: &Config) -> Result<Vec<VersionRow>> {
    let lock = config.merged_lock()?;
    Ok(recipe::shipped()?.iter().map(|loaded| version_row(loaded, &lock)).collect())
}

fn source_row(loaded: &LoadedRecipe, source: SourceKind, lock: &Lock) -> Option<SourceRow> {
    let (platforms, fullest_flavor) =
        (loaded.recipe.platforms_of(source), loaded.recipe.fullest_flavor(source));
    let table = source_of(source).pinner()?.table();
    let strength = |&platform: &Platform| {
        let selection = Selection::of(source, fullest_flavor, platform);
        let needs = Need::all(&ImageRequest::all(loaded, &selection).unwrap_or_default());
        let needs = needs.iter().filter(|need| need.table() == Some(table));
        Strength::of(needs.flat_map(|need| &lock.set(table, need.name()).pins))
    };
    let pin = platforms.iter().map(strength).min()?;
    let evidence = Evidence::of(&loaded.recipe, source);
    Some(SourceRow {
        source,
        platforms,
        pin,
        fullest_flavor,
        tried: evidence == Evidence::OwnFiles,
        evidence,
    })
}

fn version_row(loaded: &LoadedRecipe, lock: &Lock) -> VersionRow {
    let recipe = &loaded.recipe;
    let sources = SourceKind::SELECTABLE.iter().sorted_by_key(|&&source| source != recipe.default_source());
    VersionRow {
        recipe: loaded.name.clone(),
        version: loaded.version.clone(),
        aliases: recipe.aliases.clone(),
        sources: sources.filter_map(|&source| source_row(loaded, source, lock)).collect(),
        base: recipe.base.clone(),
        gcc: recipe.base.as_ref().and_then(|base| recipe.bases.get(base)?.gcc.clone()),
        support: loaded.support.clone(),
    }
}

pub fn components(config: &Config, recipe: &str, selection: &Selection) -> Result<Components> {
    let loaded = &recipe::load(recipe)?;
    let fullest = selection.source.map(|source| loaded.recipe.fullest_flavor(source));
    let flavor = fullest.filter(|&flavor| flavor < Flavor::Devel);
    let locks = config.locks(loaded)?;
    let selection =
        Selection { flavor, preferred_sources: locks.preferred_sources(loaded), ..selection.clone() };
    let request = ImageRequest::all(loaded, &selection)?.remove(0);
    let (lock, store) = (locks.merged(), config.store()?);
    let known = loaded.components();
    let offered = known.clone().into_iter().filter(|(_, component)| component.is_in(request.source));
    let mut narrowings = Vec::new();
    let rows = offered.map(|(name, component)| {
        let pin = component.is_addon().then(|| request.addon_pin(&name, &component, lock)).flatten();
        let narrowing = request.narrowing(&name, &component, lock);
        narrowings.extend(narrowing.clone());
        let source = source_of(component.own_source().unwrap_or(request.source));
        let found = source.inputs(&request, &[(name.clone(), component.clone())], lock, &store);
        let size = match found.unwrap_or_default().inputs.first() {
            Some(Input { component: Some(_), pins, .. }) => pins.iter().filter_map(|pin| pin.size).sum1(),
            Some(_) if !component.is_addon() => last_size(&store, &loaded.version, request.platform, &name),
            _ => None,
        };
        let needs = component.needs.into_iter().filter(|need| known.contains_key(need)).collect();
        ComponentRow {
            name,
            flavor: component.flavor,
            size,
            needs,
            includes: component.includes,
            about: component.about,
            release: pin.map(|pin| pin.version.clone()),
            cc_min: narrowing.map_or(loaded.support.cc_min.clone(), |narrowing| narrowing.cc_min),
        }
    });
    let rows = rows.sorted_by_key(|row| (row.flavor.is_none(), row.flavor)).collect_vec();
    let (cc_max, lacking) = (loaded.support.cc_max.clone(), advice::what_is_lacking(&request));
    Ok(Components { rows, source: request.source, cc_max, narrowings, lacking })
}
