//! Reads layers from the cache.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use oci_spec::image::Descriptor;

use super::description::Layer;
use super::tree::{Node, Tree};
use crate::cache::{Store, StoredTree};
use crate::model::{HashingReader, ImagePath, Sha256};
use crate::oci::elf::ElfStreamReader;
use crate::oci::entry::{Body, Entry, Kind, Visit};
use crate::oci::image::digest_of;
use crate::oci::tarball;

/// Indexes a layer that another tool made. The index is cached.
pub fn index(store: &Store, blob: &Descriptor) -> Result<Layer> {
    let digest = digest_of(blob)?;
    let key = index_key(blob)?;
    if let Some(layer) = store.record("index", key) {
        return Ok(layer);
    }
    let file = fs_err::File::open(store.blob_path(digest))?;
    let mut tar = HashingReader::new(tarball::decompress(file)?);
    let mut nodes = Vec::new();
    let read = tarball::read(&mut tar, &mut |entry| {
        let mut elf = ElfStreamReader::default();
        io::copy(&mut entry.body.reader(), &mut elf)?;
        nodes.push((entry.path, Node { meta: entry.meta, elf: elf.finish().map(Box::new) }));
        Ok(())
    });
    read.with_context(|| format!("reading the layer sha256:{digest}"))?;
    let (diff_id, unpacked_size) = tar.finish()?;
    let media_type = blob.media_type().clone();
    let layer =
        Layer { media_type, digest, size: blob.size(), diff_id, unpacked_size, nodes, left_out: Vec::new() };
    store.put_record("index", key, &layer)?;
    Ok(layer)
}

pub fn index_key(blob: &Descriptor) -> Result<Sha256> {
    Sha256::of_json(&(env!("CARGO_PKG_VERSION"), digest_of(blob)?, blob.media_type()))
}

/// Visits a layer's entries.
pub fn visit(store: &Store, layer: &Layer, visit: Visit) -> Result<()> {
    let read = match only_tree(store, layer) {
        Some(tree) => layer.nodes.iter().try_for_each(|(path, Node { meta, .. })| {
            let open = || fs_err::File::open(tree.files.join(path.as_path()));
            let mut file = (meta.size() > 0).then(open).transpose()?;
            let body = file.as_mut().map_or(Body::Empty, |file| Body::Plain(file));
            visit(Entry { path: path.clone(), meta: meta.clone(), body })
        }),
        None => tarball::read(fs_err::File::open(store.blob_path(layer.digest))?, visit),
    };
    read.with_context(|| format!("reading the layer sha256:{}", layer.digest))
}

/// Hashes a layer's blob before its files go into another layer. A tree is not hashed, because its files go
/// only into other trees.
pub fn ensure_intact(store: &Store, layer: &Layer) -> Result<()> {
    ensure!(
        only_tree(store, layer).is_some() || store.holds_intact(layer.digest),
        "the cached layer sha256:{} is damaged; run `cudaimg cache check --repair`",
        layer.digest
    );
    Ok(())
}

/// The layer's tree, if the cache has it in no other form.
fn only_tree(store: &Store, layer: &Layer) -> Option<StoredTree> {
    if store.blob_path(layer.digest).exists() { None } else { store.tree(layer.diff_id) }
}

/// The file system that `layers` make, lowest first.
pub fn stack(layers: &[Layer]) -> Tree {
    let mut tree = Tree::default();
    layers.iter().for_each(|layer| tree.apply(&layer.nodes));
    tree
}

/// The content of a small file in the highest layer that has it. `path` is a real path from `Tree::open`.
pub fn read_file(files: &dyn LayerFiles, layers: &[Layer], path: &ImagePath) -> Result<Option<Vec<u8>>> {
    for layer in layers.iter().rev() {
        let Some((_, node)) = layer.nodes.iter().rfind(|(own, _)| own == path) else { continue };
        return match &node.meta.kind {
            Kind::File { .. } => files.file(layer, path).map(Some),
            Kind::Hardlink(first) => files.file(layer, first).map(Some),
            Kind::Dir | Kind::Symlink(_) => Ok(None),
        };
    }
    Ok(None)
}

/// Reads small files from layers.
pub trait LayerFiles: Sync {
    /// The content of a regular file that the layer holds.
    fn file(&self, layer: &Layer, path: &ImagePath) -> Result<Vec<u8>>;
}

pub fn file_key(layer: &Layer, path: &ImagePath) -> Result<Sha256> {
    Sha256::of_json(&(layer.digest, path))
}

impl LayerFiles for Store {
    /// The content of a text file is cached.
    fn file(&self, layer: &Layer, path: &ImagePath) -> Result<Vec<u8>> {
        let key = file_key(layer, path)?;
        if let Some(text) = self.record::<String>("file", key) {
            return Ok(text.into_bytes());
        }
        // A tree is checked only by its stamp, so its files are not cached for other builds.
        if let Some(tree) = only_tree(self, layer) {
            return Ok(fs_err::read(tree.files.join(path.as_path()))?);
        }
        ensure_intact(self, layer)?;
        let mut content = None;
        visit(self, layer, &mut |entry| {
            if entry.path == *path {
                content = Some(entry.read_all()?);
            }
            Ok(())
        })?;
        let Some(content) = content else { bail!("the layer sha256:{} does not hold /{path}", layer.digest) };
        if let Ok(text) = content.to_str() {
            self.put_record("file", key, &text)?;
        }
        Ok(content)
    }
}
