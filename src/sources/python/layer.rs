//! Installs wheels into a layer. The layer does not depend on those below it, so images of one Python share
//! it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::install::install;
use crate::model::python::PackageFacts;
use crate::model::{ImagePath, Python};
use crate::oci::{Kind, LayerWriter, Tree};
use crate::sources::package_set::PackageLayer;

/// A file's size and CRC-32.
pub type Content = (u64, u32);

#[derive(Clone, Serialize, Deserialize)]
pub struct InstalledWheel {
    pub name: String,
    pub facts: PackageFacts,
    pub requires_dist: Vec<String>,
    pub has_requires_python: bool,
    /// The CRC-32 of each file that the wheel added to the layer, in the layer's order.
    pub checksums: Vec<u32>,
    /// The wheel's files whose paths were taken already in the layer.
    pub hidden: Vec<(ImagePath, Content)>,
}

/// `files` are the downloads of the layer's pins.
pub fn install_wheels(
    writer: &mut LayerWriter,
    python: &Python,
    layer: &PackageLayer,
    files: &[PathBuf],
) -> Result<Vec<InstalledWheel>> {
    let mut installed = Vec::new();
    for (pin, file) in layer.pins.iter().zip(files) {
        let (mut checksums, mut hidden) = (Vec::new(), Vec::new());
        let metadata = install(file, pin, python, &mut |entry, crc32| {
            let path = entry.path.clone();
            if !is_free(writer.own(), &path) {
                hidden.push((path, (entry.meta.size(), crc32)));
            } else if layer.only.as_ref().is_none_or(|only| only.contains(&path)) {
                writer.add(entry)?;
                // The writer leaves out parts of the driver.
                checksums.extend(writer.own().get(&path).map(|_| crc32));
            }
            Ok(())
        });
        let metadata = metadata.with_context(|| format!("cannot install {}", pin.file))?;
        installed.push(InstalledWheel {
            name: pin.name.clone(),
            facts: metadata.facts(),
            requires_dist: metadata.all("Requires-Dist").map(str::to_owned).collect(),
            has_requires_python: metadata.all("Requires-Python").next().is_some(),
            checksums,
            hidden,
        });
    }
    Ok(installed)
}

fn is_free(tree: &Tree, path: &ImagePath) -> bool {
    let nearest_above = path.parent().prefixes().map_while(|above| tree.get(&above)).last();
    tree.get(path).is_none() && nearest_above.is_none_or(|node| node.meta.kind == Kind::Dir)
}
