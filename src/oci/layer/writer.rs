//! Decides each entry's real path in a layer, and refuses the entries that an image must not have.

use anyhow::{Context, Result, bail, ensure};

use super::description::{Encoding, Layer};
use super::encoder::Encoder;
use super::tree::{self, Node, Tree, WHITEOUT};
use super::tree_encoder::TreeEncoder;
use crate::cache::Store;
use crate::model::{ImagePath, LayerForm, Sha256};
use crate::oci::driver_guard;
use crate::oci::entry::{Body, Entry, Kind, Meta};

/// Streams entries into one layer that stacks safely on `lower`: paths follow the links
/// that are there already, and parent folders keep their owner and mode.
pub struct LayerWriter<'a> {
    lower: &'a Tree,
    own: Tree,
    order: Vec<ImagePath>,
    left_out: Vec<ImagePath>,
    output: Output<'a>,
}

enum Output<'a> {
    Tar(Encoder<'a>),
    Tree(TreeEncoder<'a>),
}

impl<'a> LayerWriter<'a> {
    pub fn new(store: &'a Store, encoding: Encoding, lower: &'a Tree) -> Result<Self> {
        Self::of_wheels(store, encoding, lower, None)
    }

    /// With `key`, the hash of all that decides the layer, a tree is written sooner but has no true diff ID.
    pub fn of_wheels(
        store: &'a Store,
        encoding: Encoding,
        lower: &'a Tree,
        key: Option<Sha256>,
    ) -> Result<Self> {
        let output = match key.filter(|_| encoding.form == LayerForm::Tree) {
            Some(key) => Output::Tree(TreeEncoder::new(store, encoding.epoch, key)?),
            None => Output::Tar(Encoder::new(store, encoding)?),
        };
        Ok(Self { lower, own: Tree::default(), order: Vec::new(), left_out: Vec::new(), output })
    }

    /// Leaves out driver parts. Of two entries for one path, the first stays. A hard link's file must be in
    /// this layer.
    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let Entry { path, mut meta, body } = entry;
        // A folder entry would replace a lower link, such as `/lib` on a merged `/usr`.
        let path = if meta.kind == Kind::Dir { self.resolve(&path)? } else { self.real_path(&path)? };
        if path.is_root() || self.holds(&path) || self.leaves_out(&path, &meta) {
            return Ok(());
        }
        ensure!(
            !path.parts().any(|part| part.starts_with(WHITEOUT)),
            "/{path} cannot be in an image: a name that starts with `.wh.` deletes files"
        );
        match &mut meta.kind {
            Kind::Hardlink(first) => {
                *first = self.real_path(first)?;
                ensure!(
                    self.holds(first),
                    "the hard link /{path} names /{first}, which does not come before it"
                );
            }
            Kind::File { .. } if self.lower.get(&path).is_some_and(|below| below.meta.kind == Kind::Dir) => {
                bail!("the file /{path} would replace a folder of a lower layer")
            }
            Kind::Dir => meta = self.folder_meta(&path, meta)?,
            _ => {}
        }
        self.write_with_parents(path, meta, body)
    }

    /// Adds one of a step's changes as it is: a whiteout, a folder's own attributes, or one kind of entry in
    /// place of another. The path is a real one. Driver parts are left out.
    pub fn add_change(&mut self, Entry { path, meta, body }: Entry) -> Result<()> {
        if self.holds(&path) || !tree::is_whiteout(&path) && self.leaves_out(&path, &meta) {
            return Ok(());
        }
        if let Kind::Hardlink(first) = &meta.kind {
            ensure!(self.holds(first), "the hard link /{path} names /{first}, which does not come before it");
        }
        self.write_with_parents(path, meta, body)
    }

    fn leaves_out(&mut self, path: &ImagePath, meta: &Meta) -> bool {
        let is_driver =
            driver_guard::driver_part(path).is_some() && !driver_guard::is_stub_soname(path, &meta.kind);
        self.left_out.extend(is_driver.then(|| path.clone()));
        is_driver
    }

    fn write_with_parents(&mut self, path: ImagePath, meta: Meta, body: Body) -> Result<()> {
        let has_parent = self.own.get(&path.parent()).is_some_and(|parent| parent.meta.kind == Kind::Dir);
        for parent in path.parent().prefixes().take_while(|_| !has_parent) {
            let meta = self.folder_meta(&parent, Meta::dir())?;
            if !self.holds(&parent) {
                self.write(parent, meta, Body::Empty)?;
            }
        }
        self.write(path, meta, body)
    }

    /// Adds a file from memory, owned by root.
    pub fn add_file(&mut self, path: ImagePath, mut content: &[u8], executable: bool) -> Result<()> {
        let meta = Meta::file(content.len() as u64, executable);
        self.add(Entry { path, meta, body: Body::Plain(&mut content) })
    }

    /// Adds a folder or a link.
    pub fn add_bodiless(&mut self, path: ImagePath, meta: Meta) -> Result<()> {
        self.add(Entry { path, meta, body: Body::Empty })
    }

    /// Adds a folder, by its real path, with these attributes even if a lower layer has it.
    pub fn set_folder(&mut self, path: ImagePath, meta: Meta) -> Result<()> {
        self.add_bodiless(path.parent(), Meta::dir())?;
        if self.holds(&path) { Ok(()) } else { self.write(path, meta, Body::Empty) }
    }

    /// The path at which an entry of this name would be written.
    pub fn real_path(&self, path: &ImagePath) -> Result<ImagePath> {
        tree::resolve_parent(path, |path| self.node(path))
    }

    /// The entries of this layer so far.
    pub fn own(&self) -> &Tree {
        &self.own
    }

    pub fn finish(self) -> Result<Layer> {
        let node = |path| self.own.get(&path).cloned().map(|node| (path, node));
        let nodes = self.order.into_iter().filter_map(node).collect();
        let layer = match self.output {
            Output::Tar(encoder) => encoder.finish()?,
            Output::Tree(encoder) => encoder.finish()?,
        };
        Ok(Layer { nodes, left_out: self.left_out, ..layer })
    }

    fn holds(&self, path: &ImagePath) -> bool {
        self.own.get(path).is_some()
    }

    fn node(&self, path: &ImagePath) -> Option<&Node> {
        self.own.get(path).or_else(|| self.lower.get(path))
    }

    fn resolve(&self, path: &ImagePath) -> Result<ImagePath> {
        tree::resolve(path, |path| self.node(path))
    }

    /// An existing folder keeps its attributes, which a new entry would otherwise replace.
    fn folder_meta(&self, path: &ImagePath, if_new: Meta) -> Result<Meta> {
        let meta = self.node(path).map_or(if_new, |node| node.meta.clone());
        ensure!(meta.kind == Kind::Dir, "/{path} is needed as a folder, but is a file");
        Ok(meta)
    }

    fn write(&mut self, path: ImagePath, meta: Meta, body: Body) -> Result<()> {
        let elf = match &mut self.output {
            Output::Tar(encoder) => encoder.add(&path, &meta, body),
            Output::Tree(encoder) => encoder.add(&path, &meta, body),
        };
        let elf = elf.with_context(|| format!("packing /{path}"))?;
        if elf.as_ref().is_some_and(|elf| driver_guard::is_renamed_driver(&path, elf)) {
            bail!(
                "/{path} is a library of NVIDIA's driver under another name; leave it out, since the host's own is mounted at run time"
            );
        }

        self.order.push(path.clone());
        self.own.insert(path, Node { meta, elf: elf.map(Box::new) });
        Ok(())
    }
}
