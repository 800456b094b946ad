//! The file system that a step starts from.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use anyhow::Result;
use itertools::Itertools;

use crate::assemble::builder::Builder;
use crate::model::{HashingReader, ImagePath, Sha256};
use crate::oci::{Kind, Layer, Meta, Node, Tree};

pub struct Lower<'a> {
    /// Each hard link appears as the file that it names.
    pub tree: Tree,
    layers: Vec<&'a Layer>,
}

impl<'a> Lower<'a> {
    pub fn of(layers: impl Iterator<Item = &'a Layer>) -> Self {
        let (mut tree, layers) = (Tree::default(), layers.collect_vec());
        for layer in &layers {
            tree.apply(&layer.nodes);
            for (path, node) in &layer.nodes {
                if let Kind::Hardlink(first) = &node.meta.kind
                    && let Some(file) = tree.get(first)
                {
                    tree.insert(path.clone(), Node::from(file.meta.clone()));
                }
            }
        }
        Self { tree, layers }
    }

    /// The entries whose owner or mode differs from that of their unpacked copy.
    pub fn lost_in_unpacking(&self) -> Vec<(ImagePath, Meta)> {
        let is_lost = |meta: &Meta| {
            let needed = if meta.kind == Kind::Dir { 0o700 } else { 0o400 };
            let kept = if meta.kind == Kind::Dir { 0o1777 } else { 0o777 };
            (meta.uid, meta.gid) != (0, 0) || meta.mode != meta.mode & kept | needed
        };
        let lost = self.tree.iter().filter(|(_, node)| is_lost(&node.meta));
        lost.map(|(path, node)| (path.clone(), node.meta.clone())).collect()
    }

    /// Hashes these files, and reads only the layers that have them.
    pub fn hashes<'p>(
        &self,
        builder: &Builder,
        files: impl Iterator<Item = &'p ImagePath>,
    ) -> Result<HashMap<ImagePath, Sha256>> {
        let (mut wanted, mut hashes) = (files.collect::<HashSet<_>>(), HashMap::new());
        for layer in self.layers.iter().rev() {
            let own = layer.nodes.iter().filter(|(path, _)| wanted.remove(path));
            let first_name = |(path, node): &'a (ImagePath, Node)| match &node.meta.kind {
                Kind::Hardlink(first) => (first, path),
                _ => (path, path),
            };
            let names = own.map(first_name).into_group_map();
            let mut add = |first: &ImagePath, body: &mut dyn Read| -> Result<()> {
                if let Some(names) = names.get(first) {
                    let hash = hash(body)?;
                    hashes.extend(names.iter().map(|&name| (name.clone(), hash)));
                }
                Ok(())
            };
            if names.is_empty() {
                continue;
            }
            match builder.store.intact_tree(layer.diff_id)? {
                Some(tree) => names.keys().try_for_each(|first| {
                    add(first, &mut fs_err::File::open(tree.files.join(first.as_path()))?)
                })?,
                None => {
                    builder.visit_layer(layer, &mut |entry| add(&entry.path, &mut entry.body.reader()))?
                }
            }
        }
        Ok(hashes)
    }
}

pub fn hash(body: impl Read) -> Result<Sha256> {
    let mut reader = HashingReader::new(body);
    std::io::copy(&mut reader, &mut std::io::sink())?;
    Ok(reader.finish()?.0)
}
