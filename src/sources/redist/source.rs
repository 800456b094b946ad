use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::manifest;
use crate::cache::Store;
use crate::model::{ImageRequest, Input, Lock, Pin, PinSet, Platform, Recipe, SourceKind, Table, lock};
use crate::net::{Download, Fetcher};
use crate::sources::archive::read_archives;
use crate::sources::source::{
    Components, FetchedInput, Inputs, Pinner, Reason, SetNeed, Sink, Source, pins_named,
};
use crate::util::Address;

/// A source in which each component has its own archives.
pub struct Redist;

impl Source for Redist {
    fn pinner(&self) -> Option<&dyn Pinner> {
        Some(self)
    }

    fn inputs(&self, request: &ImageRequest, chosen: &Components, lock: &Lock, _: &Store) -> Result<Inputs> {
        let set = lock.set(Table::Redist, &lock::release_set(&request.loaded.version, request.platform));
        let mut inputs = Vec::new();
        for (name, component) in chosen {
            let pins = pins_named(request, set, "archive", &component.redist)?;
            inputs.extend((!pins.is_empty()).then(|| Input::new(SourceKind::Redist, Some(name), pins)));
        }
        Ok(Inputs { inputs, ..Inputs::default() })
    }

    fn address(&self, pin: &Pin, recipe: &Recipe, _: Platform) -> Option<Address> {
        Some(recipe.redist.url.join(&pin.file))
    }

    fn read<'a>(&self, fetched: FetchedInput<'a>, sink: &mut dyn Sink<'a>) -> Result<()> {
        read_archives(fetched, sink)
    }
}

impl Pinner for Redist {
    fn table(&self) -> Table {
        Table::Redist
    }

    fn needs(&self, request: &ImageRequest, components: &Components) -> Vec<SetNeed> {
        let set = lock::release_set(&request.loaded.version, request.platform);
        let names = components.iter().flat_map(|(_, component)| component.redist.clone()).collect();
        vec![SetNeed { set, names, addon: None, request: request.clone() }]
    }

    fn missing(&self, need: &SetNeed, set: &PinSet) -> Option<(String, Reason)> {
        if set.pins.is_empty() {
            return Reason::FirstUse.of("the archives of", &[&need.set]);
        }
        Reason::Missing.of("the archives", &need.not_in(set))
    }

    /// The manifest lists every checksum, so all components are pinned without downloading an archive.
    fn resolve(&self, need: &SetNeed, set: &PinSet, fetcher: &Fetcher) -> Result<PinSet> {
        let ImageRequest { loaded, platform, .. } = &need.request;
        let keys: BTreeSet<_> =
            loaded.components().into_values().flat_map(|component| component.redist).collect();
        let file = Pin::new("manifest", "", &format!("redistrib_{}.json", loaded.version));
        let download = Download::new(&file, self.address(&file, &loaded.recipe, *platform));
        let listed =
            fetcher.document(download, |text| manifest::pins(text, &loaded.version, *platform, &keys));
        let mut all = listed
            .with_context(|| format!("cannot get a good {}, NVIDIA's list of the archives", file.file))?
            .filtered(|name| !set.has(name));
        all.pins.extend(set.pins.clone());
        all.pins.sort_by(|a, b| a.name.cmp(&b.name));
        all.without_file.extend(set.without_file.clone());
        Ok(all)
    }

    fn pin_origin(&self) -> &'static str {
        " from NVIDIA's manifest"
    }
}
