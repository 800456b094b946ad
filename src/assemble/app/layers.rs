//! The layers of an `--app` image: the app itself, and parts of a whole image's layers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use crate::assemble::builder::{Builder, CachedLayer};
use crate::assemble::role::LayerRole;
use crate::model::{App, ImagePath, Plan};
use crate::oci::{
    Blobs, Body, ElfInfo, Encoding, Entry, Kind, Layer, LayerWriter, Meta, Tree, Versions, layer,
};
use crate::sources::{Listing, OwnFiles};
use crate::util::report;

/// glibc and libstdc++ are well below this; larger libraries are not read for their versions.
const MAX_VERSIONED_LIBRARY: u64 = 16 << 20;

/// The symbol versions that each library defines.
pub type Defined = Vec<(ImagePath, Vec<String>)>;

impl Builder<'_> {
    pub(super) fn app_layer(&self, plan: &Plan, app: &App) -> Result<CachedLayer<()>> {
        let key = Encoding::of(plan).key(&("app", &app.from, &app.to, &app.libraries))?;
        let name = LayerRole::Copy(app.to.clone()).name();
        if let Some(made) = self.cached_layer(key, &name) {
            return Ok(made);
        }
        let from = plan.path_of(app.from)?;
        let mut listings = vec![(&app.to, OwnFiles::again(plan, app.from, self.store)?)];
        for (to, library) in &app.libraries {
            listings.push((to, Listing::again(plan, *library, Listing::of, self.store)?));
        }
        let nothing = Tree::default();
        let mut writer = LayerWriter::new(self.store, Encoding::of(plan), &nothing)?;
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
        // The writer sees a file pass only once, and can miss the names in a very large one.
        layer.nodes.iter_mut().for_each(|(path, node)| node.elf = binaries.remove(path).map(Box::new));
        if let Some(part) = layer.left_out.first() {
            bail!(
                "/{part}, from {}, is part of NVIDIA's driver; take it out, since the host's own is mounted at run time",
                from.display()
            );
        }
        self.keep(key, &name, Some(layer), ())
    }

    /// A layer of only these files of `whole`. Apps that need the same files share it.
    pub(super) fn part_of(
        &self,
        plan: &Plan,
        whole: &Layer,
        name: &str,
        files: &BTreeSet<&ImagePath>,
    ) -> Result<CachedLayer<Defined>> {
        let key = Encoding::of(plan).key(&("part", whole.diff_id, files))?;
        if let Some(made) = self.cached_layer(key, name) {
            return Ok(made);
        }
        self.network.cache.pull_into_cache(&whole.descriptor())?;
        let _busy = report::busy(format!("picking {} files", files.len()));
        layer::ensure_intact(self.store, whole)?;
        let mut wanted = files.clone();
        let mut libraries = BTreeSet::new();
        for (path, node) in whole.nodes.iter().filter(|(path, _)| files.contains(path)) {
            if let Kind::Hardlink(first) = &node.meta.kind {
                wanted.insert(first);
            } else if node.elf.is_some() && node.meta.size() <= MAX_VERSIONED_LIBRARY {
                libraries.insert(path);
            }
        }
        let nothing = Tree::default();
        let mut writer = LayerWriter::new(self.store, Encoding::of(plan), &nothing)?;
        let mut defined = Defined::new();
        layer::visit(self.store, whole, &mut |entry| {
            if !libraries.contains(&entry.path) {
                return if wanted.contains(&entry.path) { writer.add(entry) } else { Ok(()) };
            }
            let (path, meta) = (entry.path.clone(), entry.meta.clone());
            let content = entry.read_all()?;
            defined.push((path.clone(), Versions::of(&content[..]).defined));
            writer.add(Entry { path, meta, body: Body::Plain(&mut &content[..]) })
        })?;
        self.keep(key, name, Some(writer.finish()?), defined)
    }
}
