//! The file system that an image's layers produce, and the entries that make it ambiguous.
//!
//! The model is overlayfs: each layer is unpacked alone and then laid over the others. Other storage drivers
//! unpack onto the lower layers, and where the results can differ, that is an ambiguity.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::scan::{File, Scan};
use crate::model::ImagePath;
use crate::oci::layer::{Whiteout, is_whiteout};
use crate::oci::{Kind, Tree};

/// Hard links are resolved to the file that they named when they were made.
#[derive(Default)]
pub struct FileSystem {
    tree: Tree,
    /// The last entry for each path; `tree` says which are still there.
    files: HashMap<ImagePath, File>,
    pub ambiguities: Vec<String>,
}

impl FileSystem {
    pub fn of<'a>(layers: impl IntoIterator<Item = &'a Scan>) -> Result<Self> {
        let mut system = Self::default();
        layers.into_iter().try_for_each(|layer| system.apply(layer))?;
        Ok(system)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ImagePath, &File)> {
        self.tree.iter().filter_map(|(path, _)| self.files.get_key_value(path))
    }

    /// Follows the links in the path's parent folders.
    pub fn real_path(&self, path: ImagePath) -> ImagePath {
        self.tree.resolve_parent(&path).unwrap_or(path)
    }

    fn apply(&mut self, layer: &Scan) -> Result<()> {
        self.ambiguities.extend(layer.ambiguities.iter().cloned());
        self.tree.apply_whiteouts(layer.entries.iter().map(|(path, _)| path));
        let folders = layer.entries.iter().filter(|(_, file)| file.meta.kind == Kind::Dir);
        let listed: HashSet<_> = folders.map(|(path, _)| path).collect();
        let mut in_layer = HashSet::new();
        for (path, file) in &layer.entries {
            let mut path = path.clone();
            if path.parent().prefixes().any(|parent| in_layer.contains(&parent) && !self.is_folder(&parent)) {
                self.ambiguous(&path, "lies behind a link or a file of its own layer");
                path = self.tree.resolve_parent(&path)?;
            }
            for parent in path.parent().prefixes() {
                if in_layer.insert(parent.clone()) {
                    self.add_implicit_folder(&parent, listed.contains(&parent));
                }
            }
            let is_folder_again = self.is_folder(&path) && file.meta.kind == Kind::Dir;
            if !in_layer.insert(path.clone()) && !is_folder_again {
                self.ambiguous(&path, "comes twice in one layer");
            }
            if !is_whiteout(&path) {
                let file = self.resolve_hard_link(&path, file, &in_layer);
                self.put(path, file);
            }
        }
        for (path, file) in &layer.entries {
            let is_plain = match Whiteout::of(path) {
                None => continue,
                Some(Whiteout::Opaque(folder)) => !folder.is_root(),
                Some(Whiteout::Delete(deleted)) => {
                    !matches!(path.name(), b".wh." | b".wh.." | b".wh...")
                        && !is_whiteout(&deleted)
                        && !in_layer.contains(&deleted)
                }
            };
            if !is_plain || file.meta.kind != (Kind::File { size: 0 }) {
                self.ambiguous(path, "is a whiteout that engines apply differently");
            }
        }
        Ok(())
    }

    /// Docker creates a default folder where a layer lists none, whatever the lower layers have there.
    fn add_implicit_folder(&mut self, folder: &ImagePath, is_listed_later: bool) {
        let below = self.get(folder);
        if below.is_some_and(File::is_plain_folder) {
            return;
        }
        if below.is_some() && !(is_listed_later && self.is_folder(folder)) || is_whiteout(folder) {
            self.ambiguous(folder, "is written into by a layer that does not list it as a folder");
        }
        self.put(folder.clone(), File::plain_folder());
    }

    fn resolve_hard_link(&mut self, path: &ImagePath, file: &File, in_layer: &HashSet<ImagePath>) -> File {
        let Kind::Hardlink(first) = &file.meta.kind else { return file.clone() };
        let Some(shared) = self.get(first).cloned() else {
            self.ambiguous(path, "is a hard link to no file");
            return file.clone();
        };
        // Unpackers give the shared inode the attributes of the link's own header.
        let attributes = |file: &File| (file.meta.mode, file.meta.uid, file.meta.gid, file.mtime);
        if !in_layer.contains(first) || !matches!(shared.meta.kind, Kind::File { .. }) {
            self.ambiguous(path, "is a hard link to no file of its own layer");
        } else if attributes(file) != attributes(&shared)
            || file.xattrs.is_some() && file.xattrs != shared.xattrs
        {
            self.ambiguous(path, "is a hard link that changes its file's attributes");
        }
        let mut linked = File { mtime: file.mtime, xattrs: file.xattrs.or(shared.xattrs), ..shared };
        (linked.meta.mode, linked.meta.uid, linked.meta.gid, _) = attributes(file);
        linked
    }

    fn put(&mut self, path: ImagePath, file: File) {
        if file.meta.kind == Kind::Dir
            && self.is_folder(&path)
            && self.get(&path).is_some_and(|old| old.xattrs.is_some() && old.xattrs != file.xattrs)
        {
            self.ambiguous(&path, "is listed again without its extended attributes");
        }
        self.tree.insert(path.clone(), file.meta.clone().into());
        self.files.insert(path, file);
    }

    fn get(&self, path: &ImagePath) -> Option<&File> {
        self.tree.get(path).and(self.files.get(path))
    }

    fn is_folder(&self, path: &ImagePath) -> bool {
        self.get(path).is_some_and(|file| file.meta.kind == Kind::Dir)
    }

    fn ambiguous(&mut self, path: &ImagePath, why: &str) {
        self.ambiguities.push(format!("/{path} {why}"));
    }
}

/// Whether two stacks can be compared without their common base layers: both write the same paths, and no
/// entry depends on a lower layer.
pub fn are_independent_of_base(old: &[&Scan], new: &[&Scan]) -> bool {
    fn shape(layer: &Scan) -> impl Iterator<Item = (&ImagePath, bool)> {
        layer.entries.iter().map(|(path, file)| (path, file.meta.kind == Kind::Dir))
    }
    let alike = |(old, new): (&&Scan, &&Scan)| {
        shape(old).eq(shape(new)) && is_self_contained(old) && is_self_contained(new)
    };
    old.len() == new.len() && old.iter().zip(new).all(alike)
}

/// Whether every entry's folder, and every hard link's file, comes earlier in the same layer.
fn is_self_contained(layer: &Scan) -> bool {
    let root = ImagePath::default();
    let (mut folders, mut others) = (HashSet::from([&root]), HashSet::new());
    layer.entries.iter().all(|(path, file)| {
        let linked = !matches!(&file.meta.kind, Kind::Hardlink(first) if !others.contains(first));
        let is_new = !folders.contains(path) && !others.contains(path);
        let seen = if file.meta.kind == Kind::Dir { &mut folders } else { &mut others };
        seen.insert(path);
        linked && is_new && folders.contains(&path.parent())
    })
}
