//! Writes the layers of many components while one input is read.

use std::collections::btree_map::Entry as Slot;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::edits::Edits;
use super::links::folder_links;
use super::owner::{Owners, Part};
use super::rules::{Placement, Rules};
use crate::assemble::notes::Notes;
use crate::cache::Store;
use crate::model::{Edit, ImagePath, Layout, Plan, Sha256};
use crate::oci::{Body, Encoding, Entry, Kind, Layer, LayerWriter, Meta, Tree, driver_guard};

/// The folder below the toolkit's root for paths that no rule covers.
pub const UNPLACED: &str = "unplaced";
/// Even NVIDIA's largest runfiles have under 100,000 entries.
const MAX_ENTRIES: usize = 1_000_000;

/// Sorts a download's entries into layers. Of two entries for one path, the first wins.
/// Parts that are not written are tracked too, so that a layer never depends on what is built beside it.
pub struct Packer<'a> {
    pub(super) plan: &'a Plan,
    pub(super) layout: &'a Layout,
    store: &'a Store,
    lower: &'a Tree,
    to_write: &'a BTreeSet<Part>,
    rules: Rules<'a>,
    owners: Owners<'a>,
    edits: Edits<'a>,
    /// The toolkit's root in the image. All paths in the fields below are relative to the image's root.
    pub(super) root: ImagePath,
    /// The tree of all entries so far, including those of parts that are not written.
    pub(super) seen: Tree,
    pub(super) parts: BTreeMap<ImagePath, Part>,
    /// Links and folders are written last, when their targets and contents are known.
    pub(super) deferred: BTreeMap<ImagePath, (Part, Kind)>,
    /// The headers that stubs are made from, with their content once it has been read.
    pub(super) headers: BTreeMap<ImagePath, Option<Vec<u8>>>,
    pub(super) writers: BTreeMap<Part, LayerWriter<'a>>,
    /// The cache keys of the parts that come from wheels.
    pub(super) wheel_keys: BTreeMap<Part, Sha256>,
    pub(super) notes: Notes,
    /// The wheel or SDK being read, and the component that gets all its files.
    pub(super) package: Option<(&'a str, &'a str)>,
    /// The folder in which that package is installed for Python or conda. The toolkit then gets links to it.
    pub(super) installed_in: Option<ImagePath>,
}

impl<'a> Packer<'a> {
    pub fn new(
        plan: &'a Plan,
        layout: &'a Layout,
        store: &'a Store,
        lower: &'a Tree,
        to_write: &'a BTreeSet<Part>,
    ) -> Result<Self> {
        let mut seen = lower.clone();
        seen.apply(&folder_links(plan, lower)?);
        let mut packer = Self {
            plan,
            layout,
            store,
            lower,
            to_write,
            rules: Rules::new(layout)?,
            owners: Owners::new(&plan.toolkit.claims, plan.toolkit.links())?,
            edits: Edits::new(&layout.edits)?,
            root: lower.resolve(&ImagePath::new(plan.root())?)?,
            seen,
            parts: BTreeMap::new(),
            deferred: BTreeMap::new(),
            headers: BTreeMap::new(),
            writers: BTreeMap::new(),
            wheel_keys: BTreeMap::new(),
            notes: Notes::default(),
            package: None,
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
        let path = self.locate(path.as_bytes())?;
        let Some(inside) = path.strip_prefix(&self.root).filter(|inside| !inside.is_root()) else {
            return Ok(());
        };
        if self.is_driver(&path) || self.is_taken(&path) {
            return Ok(());
        }
        if self.parts.len() + self.deferred.len() >= MAX_ENTRIES {
            bail!("it has more entries than the limit of {MAX_ENTRIES}");
        }
        let component = self.package.map(|(_, component)| component).or(component);
        let component = component.unwrap_or_else(|| self.owners.component(&inside));
        let meta = entry.meta.normalized();
        let part = Part::of(self.plan, component, &inside, &meta.kind);
        if !matches!(meta.kind, Kind::File { .. }) {
            self.deferred.entry(path).or_insert((part, meta.kind));
            return Ok(());
        }
        if self.deferred.get(&path).is_some_and(|(_, kind)| *kind != Kind::Dir) {
            return Ok(());
        }
        let entry = Entry { path, meta, body: entry.body };
        if let Some(installed) = installed {
            return self.write_link(part, entry, &installed);
        }
        let edits = self.edits.of(self.owners.aliases(&inside));
        if edits.is_empty() && !self.headers.contains_key(&entry.path) {
            return self.write(part, entry);
        }
        let (path, executable) = (entry.path.clone(), entry.meta.mode & 0o111 != 0);
        let content = self.edits.apply(&edits, entry.read_all()?);
        self.write_file(part, path.clone(), &content, executable)?;
        self.headers.entry(path).and_modify(|header| *header = Some(content));
        Ok(())
    }

    /// Returns each part's notes, and its layer if the part has any entry.
    pub fn finish(mut self) -> Result<BTreeMap<Part, (Option<Layer>, Notes)>> {
        self.add_derived()?;
        let mut finished = BTreeMap::new();
        for part in self.to_write {
            let layer = self.writers.remove(part).map(LayerWriter::finish).transpose()?;
            let mut notes = self.notes.clone();
            // A user's own runfiles may leave out the SDK, and then there is nothing to fix.
            for edit in self.edits.unapplied().filter(|_| layer.is_some()) {
                if self.owners.component(&ImagePath::new(&edit.path)?) == part.component {
                    notes.warnings.insert(self.unapplied_warning(edit));
                }
            }
            finished.insert(part.clone(), (layer, notes));
        }
        Ok(finished)
    }

    fn unapplied_warning(&self, Edit { path, find, .. }: &Edit) -> String {
        // Only the recipe has the reason for an edit; the record does not.
        let recipes = self.plan.locations.recipe.iter();
        let mut edits = recipes.flat_map(|loaded| &loaded.recipe.layout(self.plan.toolkit.source).edits);
        let why = edits.find(|edit| edit.find == *find).map(|edit| format!("; it is for this: {}", edit.why));
        let why = why.unwrap_or_default();
        format!("the recipe's edit of {path} does not apply, since no such file has `{find}` in it{why}")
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

    /// Writes a link in place of `file`. The link is tracked as a file, so that it gets soname links and stubs.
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
        if !self.to_write.contains(&part) {
            return Ok(());
        }
        let writer = match self.writers.entry(part) {
            Slot::Occupied(slot) => slot.into_mut(),
            Slot::Vacant(slot) => {
                let key = self.wheel_keys.get(slot.key()).copied();
                slot.insert(LayerWriter::of_wheels(self.store, Encoding::of(self.plan), self.lower, key)?)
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
        Ok(match self.rules.place(path, self.package.map_or("", |(wheel, _)| wheel))? {
            Placement::Placed(to, component) => Some((to, component)),
            _ if self.is_driver(path) => None,
            Placement::NoRule if *kind != Kind::Dir => {
                self.notes.unplaced.extend(path.prefixes().take(2).last().map(|start| start.to_string()));
                Some((ImagePath::new(UNPLACED)?.join(path.as_bytes())?, None))
            }
            Placement::NoRule | Placement::Dropped { .. } => None,
        })
    }

    /// Whether `path` belongs to the driver. The outermost folder or file that does is noted.
    fn is_driver(&mut self, path: &ImagePath) -> bool {
        let Some(what) = driver_guard::driver_part(path) else { return false };
        let outermost =
            path.prefixes().find(|prefix| driver_guard::driver_part(prefix).is_some()).unwrap_or_default();
        let shown = outermost.strip_prefix(&self.root).unwrap_or(outermost);
        self.notes.driver.insert(format!("{shown} ({what})"));
        true
    }
}
