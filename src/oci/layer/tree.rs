use std::collections::BTreeMap;
use std::ops::Bound;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::model::ImagePath;
use crate::oci::elf::ElfInfo;
use crate::oci::entry::{Kind, Meta};

/// Linux has the same limit.
const MAX_LINKS_FOLLOWED: usize = 40;
pub const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub meta: Meta,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elf: Option<Box<ElfInfo>>,
}

impl From<Meta> for Node {
    fn from(meta: Meta) -> Self {
        Self { meta, elf: None }
    }
}

/// The file system that a stack of layers makes, without the files' contents.
#[derive(Clone, Debug, Default)]
pub struct Tree(BTreeMap<ImagePath, Node>);

impl Tree {
    /// Puts a layer's entries on top, whiteouts included.
    pub fn apply(&mut self, nodes: &[(ImagePath, Node)]) {
        self.apply_whiteouts(nodes.iter().map(|(path, _)| path));
        for (path, node) in nodes.iter().filter(|(path, _)| !is_whiteout(path)) {
            self.insert(path.clone(), node.clone());
        }
    }

    /// Applies the whiteouts among a layer's paths. Call this first: whiteouts affect only lower layers.
    pub fn apply_whiteouts<'a>(&mut self, paths: impl Iterator<Item = &'a ImagePath>) {
        for whiteout in paths.filter_map(Whiteout::of) {
            match whiteout {
                Whiteout::Delete(path) => self.remove(&path),
                Whiteout::Opaque(folder) => self.remove_below(&folder),
            }
        }
    }

    /// Removes a path and all inside it.
    pub fn remove(&mut self, path: &ImagePath) {
        self.0.remove(path);
        self.remove_below(path);
    }

    /// Anything but a folder replaces all that was inside the path.
    pub fn insert(&mut self, path: ImagePath, node: Node) {
        if node.meta.kind != Kind::Dir {
            self.remove_below(&path);
        }
        self.0.insert(path, node);
    }

    /// The node at exactly this path; no link is followed.
    pub fn get(&self, path: &ImagePath) -> Option<&Node> {
        self.0.get(path)
    }

    /// The real path and the node that opening `path` would reach, through symbolic and hard links.
    pub fn open(&self, path: &ImagePath) -> Option<(&ImagePath, &Node)> {
        let (real, node) = self.0.get_key_value(&self.resolve(path).ok()?)?;
        match &node.meta.kind {
            Kind::Hardlink(first) => Some((real, self.get(first)?)),
            _ => Some((real, node)),
        }
    }

    /// Follows every symbolic link in `path`, as if the tree were the root. The path need not exist.
    pub fn resolve(&self, path: &ImagePath) -> Result<ImagePath> {
        resolve(path, |path| self.get(path))
    }

    /// Every path that resolving `path` looks up, including links.
    pub fn visited_paths(&self, path: &ImagePath) -> Result<Vec<ImagePath>> {
        let mut visited = Vec::new();
        resolve(path, |step| {
            visited.push(step.clone());
            self.get(step)
        })?;
        Ok(visited)
    }

    /// The real path of an entry named `path`: links are followed in all but the last part.
    pub fn resolve_parent(&self, path: &ImagePath) -> Result<ImagePath> {
        resolve_parent(path, |path| self.get(path))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ImagePath, &Node)> {
        self.0.iter()
    }

    /// The links and folders. Only these decide where a layer's entries land, so they are all that its key needs.
    pub fn shape(&self) -> Vec<(&ImagePath, &Node)> {
        self.iter().filter(|(_, node)| matches!(node.meta.kind, Kind::Dir | Kind::Symlink(_))).collect()
    }

    /// Everything inside `folder`, at any depth, sorted.
    pub fn below(&self, folder: &ImagePath) -> impl Iterator<Item = (&ImagePath, &Node)> {
        // The empty part leaves a final `/`, which sorts right before the folder's content.
        let mut start = folder.clone();
        start.push(b"");
        let range = self.0.range((Bound::Excluded(start.clone()), Bound::Unbounded));
        range.take_while(move |(path, _)| path.as_bytes().starts_with(start.as_bytes()))
    }

    /// The entries directly inside `folder`, sorted.
    pub fn children(&self, folder: &ImagePath) -> impl Iterator<Item = (&ImagePath, &Node)> {
        self.below(folder).filter(move |(path, _)| path.parent() == *folder)
    }

    fn remove_below(&mut self, folder: &ImagePath) {
        let inside: Vec<_> = self.below(folder).map(|(path, _)| path.clone()).collect();
        for path in inside {
            self.0.remove(&path);
        }
    }
}

/// An entry that hides something in the lower layers.
pub enum Whiteout {
    /// Hides this path and everything inside it.
    Delete(ImagePath),
    /// Hides the content of this folder.
    Opaque(ImagePath),
}

impl Whiteout {
    /// The path of the entry that deletes `path`.
    pub fn deleting(path: &ImagePath) -> ImagePath {
        let mut whiteout = path.parent();
        whiteout.push(&[WHITEOUT, path.name()].concat());
        whiteout
    }

    pub fn of(path: &ImagePath) -> Option<Self> {
        let (name, mut hidden) = (path.name().strip_prefix(WHITEOUT)?, path.parent());
        if path.name() == OPAQUE {
            return Some(Self::Opaque(hidden));
        }
        hidden.push(name);
        Some(Self::Delete(hidden))
    }
}

pub fn is_whiteout(path: &ImagePath) -> bool {
    path.name().starts_with(WHITEOUT)
}

pub fn resolve_parent<'a>(
    path: &ImagePath,
    node_at: impl FnMut(&ImagePath) -> Option<&'a Node>,
) -> Result<ImagePath> {
    let parent = path.parent();
    let real = resolve(&parent, node_at)?;
    // A clone shares the path's bytes, which saves memory because several trees hold each path.
    if real == parent { Ok(path.clone()) } else { real.join(path.name()) }
}

pub fn resolve<'a>(
    path: &ImagePath,
    mut node_at: impl FnMut(&ImagePath) -> Option<&'a Node>,
) -> Result<ImagePath> {
    let mut remaining: Vec<&[u8]> = path.parts().rev().collect();
    let mut real = ImagePath::default();
    let mut followed = 0;
    while let Some(part) = remaining.pop() {
        match part {
            b"" | b"." => continue,
            b".." => real = real.parent(),
            name => real.push(name),
        }
        if let Some(Kind::Symlink(target)) = node_at(&real).map(|node| &node.meta.kind) {
            followed += 1;
            ensure!(followed <= MAX_LINKS_FOLLOWED, "the links on the way to /{path} form a loop");
            real = if target.0.starts_with(b"/") { ImagePath::default() } else { real.parent() };
            remaining.extend(target.0.rsplit(|&byte| byte == b'/'));
        }
    }
    Ok(real)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LinkTarget;

    fn path(name: &str) -> ImagePath {
        ImagePath::new(name).unwrap()
    }

    /// `a -> b` is a link, `a/` a folder, anything else a file.
    fn layer(lines: &[&str]) -> Vec<(ImagePath, Node)> {
        let node = |line: &&str| match line.split_once(" -> ") {
            Some((name, target)) => (path(name), Meta::symlink(LinkTarget::new(target)).into()),
            None if line.ends_with('/') => (path(line), Meta::dir().into()),
            None => (path(line), Meta::file(0, false).into()),
        };
        lines.iter().map(node).collect()
    }

    #[test]
    fn links_never_lead_out_of_the_root() {
        let mut tree = Tree::default();
        tree.apply(&layer(&["lib -> usr/lib", "up -> ../../../lib", "abs -> /lib", "loop -> loop"]));
        for name in ["lib/x", "up/x", "abs/x"] {
            assert_eq!(tree.resolve(&path(name)).unwrap(), path("usr/lib/x"));
        }
        assert!(tree.resolve(&path("loop/x")).is_err());
    }

    #[test]
    fn whiteouts_hide_only_lower_layers() {
        let mut tree = Tree::default();
        tree.apply(&layer(&["a/", "a/old", "a.txt", "b/", "b/old", "c/", "c/old"]));
        tree.apply(&layer(&["a/new", "a/.wh..wh..opq", ".wh.b", "c -> a"]));
        let left: Vec<_> = tree.iter().map(|(path, _)| path.to_string()).collect();
        assert_eq!(left, ["a", "a.txt", "a/new", "c"]);
    }
}
