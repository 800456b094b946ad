//! Which components an image holds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::program::Program;
use super::recipe::{Component, Flavor, LoadedRecipe};
use super::source_kind::SourceKind;

pub struct ComponentRequest<'a> {
    pub loaded: &'a LoadedRecipe,
    pub flavor: Flavor,
    pub source: SourceKind,
    /// The components that were asked for by name.
    pub named: &'a BTreeSet<String>,
    /// Whether the image also gets every component of the flavour.
    pub is_whole: bool,
    pub app: Option<&'a Program>,
}

pub struct ComponentSet {
    /// The components and add-ons, with their dependencies.
    pub components: BTreeSet<String>,
    /// The components whose headers are read at run time.
    pub headers: BTreeSet<String>,
}

impl ComponentRequest<'_> {
    pub fn resolve(&self) -> Result<ComponentSet> {
        let known = self.loaded.components();
        let read_at_run_time: BTreeSet<_> = known.values().flat_map(|component| &component.headers).collect();
        let is_offered = |name: &str| known.get(name).is_some_and(|component| component.is_in(self.source));
        let is_devel_only =
            |name: &str| self.flavor != Flavor::Devel && known[name].flavor == Some(Flavor::Devel);
        for name in self.named {
            if !is_offered(name) {
                bail!(self.not_offered(name, &known[name]));
            }
            ensure!(
                !is_devel_only(name) || read_at_run_time.contains(name) && self.app.is_none(),
                "`{name}` is only in the devel flavour; add --flavor devel"
            );
        }

        let (mut pending, mut components) = (self.roots(&known)?, BTreeSet::new());
        let redist_needs =
            Some(&self.loaded.recipe.redist.needs).filter(|_| self.source == SourceKind::Redist);
        while let Some(name) = pending.pop() {
            if is_offered(&name) && !is_devel_only(&name) && components.insert(name.clone()) {
                pending.extend(known[&name].needs.clone());
                pending.extend(redist_needs.and_then(|needs| needs.get(&name)).cloned().unwrap_or_default());
            }
        }
        let needed_headers =
            components.iter().filter(|_| self.app.is_none()).flat_map(|name| &known[name].headers);
        let named_headers = self.named.iter().filter(|name| is_devel_only(name));
        let headers: BTreeSet<_> =
            needed_headers.chain(named_headers).filter(|name| is_offered(name)).cloned().collect();
        components.extend(headers.clone());
        Ok(ComponentSet { components, headers })
    }

    fn roots(&self, known: &BTreeMap<String, Component>) -> Result<Vec<String>> {
        let mut names = self.named.iter().cloned().collect_vec();
        if let Some(app) = self.app {
            names.extend(app.components(known)?);
        } else if self.is_whole {
            let in_flavor = known
                .iter()
                .filter(|(_, component)| component.flavor.is_some_and(|least| least <= self.flavor));
            names.extend(in_flavor.map(|(name, _)| name.clone()));
        }
        Ok(names)
    }

    fn not_offered(&self, name: &str, component: &Component) -> String {
        let others = other_sources(self.loaded, self.source, |source| component.is_in(source));
        format!(
            "--source {} has no `{name}` for CUDA {}; add {others}",
            self.source.name(),
            self.loaded.version.series()
        )
    }
}

/// Lists the recipe's suitable sources other than `source`, as in "--source redist or --source runfile".
pub fn other_sources(
    loaded: &LoadedRecipe,
    source: SourceKind,
    is_suitable: impl Fn(SourceKind) -> bool,
) -> String {
    let others = [SourceKind::Redist, SourceKind::Wheels, SourceKind::Runfile, SourceKind::Conda].into_iter();
    let others = others.filter(|&other| {
        other != source
            && !loaded.recipe.platforms_of(other).is_empty()
            && is_suitable(other)
            && (other != SourceKind::Conda || loaded.recipe.fullest_flavor(other) == Flavor::Devel)
    });
    others.map(|other| format!("--source {}", other.name())).join(" or ")
}
