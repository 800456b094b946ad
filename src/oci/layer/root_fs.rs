//! Reads and writes an image's files while its last layer is being written.

use std::collections::BTreeMap;

use anyhow::Result;
use bstr::ByteSlice;

use super::description::Layer;
use super::read::{self, LayerFiles};
use super::tree::Tree;
use super::writer::LayerWriter;
use crate::model::{ImagePath, LinkTarget};
use crate::oci::entry::{Body, Entry, Kind, Meta};

/// The image's file system so far.
pub struct RootFs<'a> {
    pub tree: Tree,
    files: &'a dyn LayerFiles,
    layers: &'a [Layer],
    /// Files whose text is known without opening a layer.
    texts: BTreeMap<ImagePath, String>,
}

impl<'a> RootFs<'a> {
    pub fn new(files: &'a dyn LayerFiles, layers: &'a [Layer], texts: BTreeMap<ImagePath, String>) -> Self {
        Self { tree: read::stack(layers), files, layers, texts }
    }

    /// Whether the path can be opened. `..` is resolved lexically.
    pub fn exists(&self, path: &str) -> bool {
        self.tree.open(&ImagePath::lexical(path)).is_some()
    }

    /// The text of a file; empty if there is none.
    pub fn read(&self, path: &str) -> Result<String> {
        self.read_path(&ImagePath::new(path)?)
    }

    pub fn read_path(&self, path: &ImagePath) -> Result<String> {
        let Some((real, node)) = self.tree.open(path) else { return Ok(String::new()) };
        Ok(match (self.texts.get(real), &node.meta.kind) {
            (Some(text), _) => text.clone(),
            (None, Kind::File { size: 1.. }) => {
                let content = read::read_file(self.files, self.layers, real)?;
                content.unwrap_or_default().to_str_lossy().into_owned()
            }
            _ => String::new(),
        })
    }

    pub fn write(&mut self, writer: &mut LayerWriter, path: &str, text: String) -> Result<()> {
        self.write_as(writer, path, text, Meta::file(0, false))
    }

    /// Writes a file with the mode and owner of `like`.
    pub fn write_as(&mut self, writer: &mut LayerWriter, path: &str, text: String, like: Meta) -> Result<()> {
        let path = writer.real_path(&ImagePath::new(path)?)?;
        let meta = Meta { kind: Kind::File { size: text.len() as u64 }, ..like };
        writer.add(Entry { path: path.clone(), meta, body: Body::Plain(&mut text.as_bytes()) })?;
        self.copy_nodes(writer, &path);
        self.texts.insert(path, text);
        Ok(())
    }

    pub fn link(&mut self, writer: &mut LayerWriter, path: &str, target: &str) -> Result<()> {
        let path = writer.real_path(&ImagePath::new(path)?)?;
        writer.add_bodiless(path.clone(), Meta::symlink(LinkTarget::new(target)))?;
        self.copy_nodes(writer, &path);
        Ok(())
    }

    /// Copies the nodes of `path` and its parents from the layer being written into `tree`.
    pub fn copy_nodes(&mut self, writer: &LayerWriter, path: &ImagePath) {
        for prefix in path.prefixes() {
            if let Some(node) = writer.own().get(&prefix) {
                self.tree.insert(prefix, node.clone());
            }
        }
    }
}
