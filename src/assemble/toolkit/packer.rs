//! One pass over an input feeds the layers of many components.

use std::collections::btree_map::Entry as Slot;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::edits::Edits;
use super::links::folder_links;
use super::owner::{Owners, Part};
use super::rules::{Placement, Rules};
use crate::cache::Store;
use crate::model::{ImagePath, Layout, Plan};
use crate::oci::{Body, Encoding, Entry, Kind, Layer, LayerWriter, Meta, Tree, driver_guard};

/// Where paths that no rule covers are kept, below the toolkit's root.
pub const UNPLACED: &str = "unplaced";
/// Even NVIDIA's largest runfiles have under 100,000.
const MAX_ENTRIES: usize = 1_000_000;

/// What a user should hear about an input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Driver parts that were left out.
    pub driver: BTreeSet<String>,
    /// Paths that no rule covers.
    pub unplaced: BTreeSet<String>,
    /// Links that were left out because they lead nowhere in the toolkit.
    pub dangling: BTreeSet<String>,
    /// The libraries that patches hold, as `libcublas`.
    pub patched_libraries: BTreeSet<String>,
    /// The system's libraries that an image with no base needs from wherever its files are put.
    pub left_to_system: BTreeSet<String>,
    /// For each pair of wheels that have different files at one path, whose the image has.
    pub overlaps: BTreeSet<String>,
    /// Where the image is less than was asked for.
    pub warnings: BTreeSet<String>,
}

impl Notes {
    pub fn absorb(&mut self, other: &Self) {
        self.driver.extend(other.driver.iter().cloned());
        self.unplaced.extend(other.unplaced.iter().cloned());
        self.dangling.extend(other.dangling.iter().cloned());
        self.patched_libraries.extend(other.patched_libraries.iter().cloned());
        self.warnings.extend(other.warnings.iter().cloned());
    }
}

/// Takes a download's entries; of two for one path, the first wins. It keeps track of the
/// parts that are not wanted too, so that a layer is the same whatever is made beside it.
pub struct Packer<'a> {
    pub(super) plan: &'a Plan,
    pub(super) layout: &'a Layout,
    store: &'a Store,
    lower: &'a Tree,
    wanted: &'a BTreeSet<Part>,
    rules: Rules<'a>,
    owners: Owners<'a>,
    edits: Edits<'a>,
    /// The toolkit's root in the image. The paths in the fields below are the image's too.
    pub(super) root: ImagePath,
    pub(super) seen: Tree,
    pub(super) parts: BTreeMap<ImagePath, Part>,
    /// Links and folders wait for the end, when it is known where they lead and whether they are empty.
    pub(super) held: BTreeMap<ImagePath, (Part, Kind)>,
    /// The content of the headers that stubs are made from, once they have passed.
    pub(super) headers: BTreeMap<ImagePath, Option<Vec<u8>>>,
    pub(super) writers: BTreeMap<Part, LayerWriter<'a>>,
    pub(super) notes: Notes,
    /// The wheel or SDK being read, and the component that gets all of it.
    pub(super) whole: Option<(&'a str, &'a str)>,
    /// The folder in which that wheel is installed as a Python package. Its files then become links.
    pub(super) installed_in: Option<ImagePath>,
}

impl<'a> Packer<'a> {
    pub fn new(
        plan: &'a Plan,
        layout: &'a Layout,
        store: &'a Store,
        lower: &'a Tree,
        wanted: &'a BTreeSet<Part>,
    ) -> Result<Self> {
        let mut seen = lower.clone();
        seen.apply(&folder_links(plan, lower)?);
        let mut packer = Self {
            plan,
            layout,
            store,
            lower,
            wanted,
            rules: Rules::new(layout)?,
            owners: Owners::new(&plan.toolkit.claims, plan.toolkit.links())?,
            edits: Edits::new(&layout.edits)?,
            root: lower.resolve(&ImagePath::new(plan.root())?)?,
            seen,
            parts: BTreeMap::new(),
            held: BTreeMap::new(),
            headers: BTreeMap::new(),
            writers: BTreeMap::new(),
            notes: Notes::default(),
            whole: None,
            installed_in: None,
        };
        for header in layout.stubs.iter().flat_map(|stub| &stub.headers) {
            packer.headers.insert(packer.locate(header)?, None);
        }
        Ok(packer)
    }

    /// Takes an entry under the name that the download gives it.
    pub fn add(&mut self, mut entry: Entry) -> Result<()> {
        let Some((path, component)) = self.place(&entry.path, &entry.meta.kind)? else { return Ok(()) };
        if let Kind::Hardlink(first) = &mut entry.meta.kind {
            // A link to a dropped file is given a path that nothing has, and so is dropped later.
            *first = self.place(first, &Kind::Dir)?.map(|(path, _)| path).unwrap_or_default();
        }
        let installed =
            self.installed_in.as_ref().map(|folder| folder.join(entry.path.as_bytes())).transpose()?;
        self.add_placed(Entry { path, ..entry }, component, installed)
    }

    /// Takes an entry whose path is below the toolkit's root already.
    /// `installed` is where the image has its content, if anywhere.
    fn add_placed(
        &mut self,
        entry: Entry,
        component: Option<&str>,
        installed: Option<ImagePath>,
    ) -> Result<()> {
        let path = self.locate(entry.path.as_bytes())?;
        let Some(inside) = path.strip_prefix(&self.root).filter(|inside| !inside.is_root()) else {
            return Ok(());
        };
        if self.is_driver(&path) || self.is_taken(&path) {
            return Ok(());
        }
        if self.parts.len() + self.held.len() >= MAX_ENTRIES {
            bail!("it has more entries than the limit of {MAX_ENTRIES}");
        }
        let component = self.whole.map(|(_, component)| component).or(component);
        let component = component.unwrap_or_else(|| self.owners.component(&inside));
        let meta = entry.meta.normalized();
        let part = Part::of(self.plan, component, &inside, &meta.kind);
        if !matches!(meta.kind, Kind::File { .. }) {
            self.held.entry(path).or_insert((part, meta.kind));
            return Ok(());
        }
        if self.held.get(&path).is_some_and(|(_, kind)| *kind != Kind::Dir) {
            return Ok(());
        }
        let entry = Entry { path, meta, body: entry.body };
        if let Some(installed) = installed {
            return self.write_link(part, entry, &installed);
        }
        let edits = self.edits.of(self.owners.spellings(&inside));
        if edits.is_empty() && !self.headers.contains_key(&entry.path) {
            return self.write(part, entry);
        }
        let (path, executable) = (entry.path.clone(), entry.meta.mode & 0o111 != 0);
        let content = self.edits.apply(&edits, entry.read_all()?);
        self.write_file(part, path.clone(), &content, executable)?;
        self.headers.entry(path).and_modify(|header| *header = Some(content));
        Ok(())
    }

    /// For each wanted part, its layer if it got any entry, and what to tell of it.
    pub fn finish(mut self) -> Result<BTreeMap<Part, (Option<Layer>, Notes)>> {
        self.add_derived()?;
        let mut finished = BTreeMap::new();
        for part in self.wanted {
            let layer = self.writers.remove(part).map(LayerWriter::finish).transpose()?;
            let mut notes = self.notes.clone();
            // A user's own runfiles may leave out the SDK, and then there is nothing to fix.
            for edit in self.edits.unapplied().filter(|_| layer.is_some()) {
                if self.owners.component(&ImagePath::new(&edit.path)?) == part.component {
                    // The record keeps no reasons.
                    let recipes = self.plan.locations.recipe.iter();
                    let mut written =
                        recipes.flat_map(|loaded| &loaded.recipe.layout(self.plan.toolkit.source).edits);
                    let why = written
                        .find(|it| it.find == edit.find)
                        .map(|it| format!("; it is for this: {}", it.why));
                    notes.warnings.insert(format!(
                        "the recipe's edit of {} does not apply, since no such file has `{}` in it{}",
                        edit.path,
                        edit.find,
                        why.unwrap_or_default()
                    ));
                }
            }
            finished.insert(part.clone(), (layer, notes));
        }
        Ok(finished)
    }

    pub(super) fn warn(&mut self, message: String) {
        self.notes.warnings.insert(message);
    }

    /// The real path in the image that a rule gives to a download's path.
    pub(super) fn destination(&self, path: &ImagePath) -> Result<Option<ImagePath>> {
        match self.rules.place(path, "")? {
            Placement::Placed(to, _) if driver_guard::driver_part(&to).is_none() => {
                self.locate(to.as_bytes()).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The real path in the image of a path below the toolkit's root.
    pub(super) fn locate(&self, inside: impl AsRef<[u8]>) -> Result<ImagePath> {
        self.seen.resolve_parent(&self.root.join(inside)?)
    }

    /// Whether the path has an entry of this input, or one of the layout's links.
    pub(super) fn is_taken(&self, path: &ImagePath) -> bool {
        self.parts.contains_key(path) || self.seen.get(path) != self.lower.get(path)
    }

    pub(super) fn write_file(
        &mut self,
        part: Part,
        path: ImagePath,
        mut content: &[u8],
        executable: bool,
    ) -> Result<()> {
        let meta = Meta::file(content.len() as u64, executable);
        self.write(part, Entry { path, meta, body: Body::Plain(&mut content) })
    }

    /// It counts as the file that it leads to, so that it gets the same other names and stubs.
    fn write_link(&mut self, part: Part, file: Entry, target: &ImagePath) -> Result<()> {
        let (path, meta) = (file.path.clone(), file.meta.clone());
        if let Some(header) = self.headers.get_mut(&path) {
            *header = Some(file.read_all()?);
        }
        let link = Entry { path: path.clone(), meta: Meta::symlink(path.link_to(target)), body: Body::Empty };
        self.write(part.clone(), link)?;
        self.remember(&part, &path, &meta);
        Ok(())
    }

    pub(super) fn write(&mut self, part: Part, entry: Entry) -> Result<()> {
        self.remember(&part, &entry.path, &entry.meta);
        if !self.wanted.contains(&part) {
            return Ok(());
        }
        let writer = match self.writers.entry(part) {
            Slot::Occupied(slot) => slot.into_mut(),
            Slot::Vacant(slot) => {
                slot.insert(LayerWriter::new(self.store, Encoding::of(self.plan), self.lower)?)
            }
        };
        writer.add(entry)
    }

    pub(super) fn remember(&mut self, part: &Part, path: &ImagePath, meta: &Meta) {
        for folder in path.parent().prefixes() {
            if self.seen.get(&folder).is_none() {
                self.seen.insert(folder, Meta::dir().into());
            }
        }
        self.seen.insert(path.clone(), meta.clone().into());
        self.parts.insert(path.clone(), part.clone());
    }

    fn place(&mut self, path: &ImagePath, kind: &Kind) -> Result<Option<(ImagePath, Option<&'a str>)>> {
        Ok(match self.rules.place(path, self.whole.map_or("", |(wheel, _)| wheel))? {
            Placement::Placed(to, component) => Some((to, component)),
            _ if self.is_driver(path) => None,
            Placement::NoRule if *kind != Kind::Dir => {
                self.notes.unplaced.extend(path.prefixes().take(2).last().map(|start| start.to_string()));
                Some((ImagePath::new(UNPLACED)?.join(path.as_bytes())?, None))
            }
            Placement::NoRule | Placement::Dropped { .. } => None,
        })
    }

    /// Notes the outermost folder or file that makes `path` a driver part, if it is one.
    fn is_driver(&mut self, path: &ImagePath) -> bool {
        let Some(what) = driver_guard::driver_part(path) else { return false };
        let outermost =
            path.prefixes().find(|prefix| driver_guard::driver_part(prefix).is_some()).unwrap_or_default();
        let shown = outermost.strip_prefix(&self.root).unwrap_or(outermost);
        self.notes.driver.insert(format!("{shown} ({what})"));
        true
    }
}
