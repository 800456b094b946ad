//! The layers of an `--app` image: the app itself, and excerpts of the full image's layers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::assemble::builder::{Builder, BuiltLayer};
use crate::assemble::files::refuse_driver_files;
use crate::assemble::role::LayerRole;
use crate::model::{App, ImagePath, Local, Plan};
use crate::oci::{Body, ElfInfo, Encoding, Entry, Kind, Layer, LayerWriter, Meta, Tree, Versions};
use crate::sources::{Listing, OwnFiles};
use crate::util::report;

/// Larger libraries are not read for their symbol versions. glibc and libstdc++ are well below this size.
const MAX_VERSIONED_LIBRARY: u64 = 16 << 20;

/// The symbol versions that each library defines.
pub type SymbolVersions = Vec<(ImagePath, Vec<String>)>;

impl Builder<'_> {
    pub(super) fn app_layer(&self, plan: &Plan, app: &App, input: Local) -> Result<BuiltLayer<()>> {
        let key = Encoding::of(plan).key(&("app", input, &app.to, &app.libraries))?;
        let name = LayerRole::Copy(app.to.clone()).name();
        if let Some(built) = self.cached_layer(key, &name) {
            return Ok(built);
        }
        let from = plan.path_of(input)?;
        let mut listings = vec![(&app.to, OwnFiles::list_planned(plan, input, self.store)?)];
        for (to, library) in &app.libraries {
            listings.push((to, Listing::list_planned(plan, *library, Listing::of, self.store)?));
        }
        let empty = Tree::default();
        let mut writer = LayerWriter::new(self.store, Encoding::of(plan), &empty)?;
        let mut binaries = BTreeMap::new();
        for (to, listing) in listings {
            listing.read(&mut |mut entry| {
                let path = to.join(entry.path.as_bytes())?;
                if let Kind::File { size } = entry.meta.kind
                    && let Some(elf) = ElfInfo::of_file(&listing.on_disk(&entry.path))?
                {
                    // Programs lose their execute bit on the way through zip files and CI artifacts.
                    entry.meta = Meta::file(size, elf.is_program || entry.meta.mode & 0o111 != 0);
                    binaries.insert(path.clone(), elf);
                }
                writer.add(Entry { path, ..entry })
            })?;
        }
        let mut layer = writer.finish()?;
        // The writer sees each file only once, so it can miss the ELF names of a very large one.
        layer.nodes.iter_mut().for_each(|(path, node)| node.elf = binaries.remove(path).map(Box::new));
        refuse_driver_files(&layer, &from.display().to_string(), "take it out")?;
        self.store_layer(key, &name, Some(layer), ())
    }

    /// Builds a layer of only these files of `whole`. Apps that need the same files share the layer.
    pub(super) fn excerpt(
        &self,
        plan: &Plan,
        whole: &Layer,
        name: &str,
        files: &BTreeSet<&ImagePath>,
    ) -> Result<BuiltLayer<SymbolVersions>> {
        let key = Encoding::of(plan).key(&("part", whole.diff_id, files))?;
        if let Some(built) = self.cached_layer(key, name) {
            return Ok(built);
        }
        let _busy = report::busy(format!("picking {} files", files.len()));
        let mut kept = files.clone();
        let mut libraries = BTreeSet::new();
        for (path, node) in whole.nodes.iter().filter(|(path, _)| files.contains(path)) {
            if let Kind::Hardlink(first) = &node.meta.kind {
                kept.insert(first);
            } else if node.elf.is_some() && node.meta.size() <= MAX_VERSIONED_LIBRARY {
                libraries.insert(path);
            }
        }
        let empty = Tree::default();
        let mut writer = LayerWriter::new(self.store, Encoding::of(plan), &empty)?;
        let mut defined = SymbolVersions::new();
        self.visit_layer(whole, &mut |entry| {
            if !libraries.contains(&entry.path) {
                return if kept.contains(&entry.path) { writer.add(entry) } else { Ok(()) };
            }
            let (path, meta) = (entry.path.clone(), entry.meta.clone());
            let content = entry.read_all()?;
            defined.push((path.clone(), Versions::of(&content[..]).defined));
            writer.add(Entry { path, meta, body: Body::Plain(&mut &content[..]) })
        })?;
        self.store_layer(key, name, Some(writer.finish()?), defined)
    }
}
