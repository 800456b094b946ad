//! Installs wheels into layers. No layer depends on those below it, so images of one Python share them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::install::install;
use super::origin::python_download;
use super::pins::PythonPackages;
use crate::model::python::PackageFacts;
use crate::model::{ImagePath, Pin, Plan, Python};
use crate::net::Download;
use crate::oci::{Kind, LayerWriter, Tree};
use crate::sources::package_set::{PackageLayer, PackageSet};

/// More layers, added to the toolkit's, would pass the limit on an image's layers.
const MAX_LARGE: usize = 40;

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

impl PackageSet for PythonPackages {
    type Installed = Vec<InstalledWheel>;

    const IS_STACKED: bool = false;
    const COST: u64 = 1;

    fn layers(plan: &Plan) -> Vec<PackageLayer> {
        PackageLayer::by_size(plan.python_pins(), MAX_LARGE, "wheels")
    }

    fn download(plan: &Plan, pin: &Pin) -> Result<Download> {
        Ok(python_download(plan, python_of(plan)?, pin))
    }

    fn cache_key(plan: &Plan) -> impl Serialize {
        plan.python.as_ref().map(Python::site_packages)
    }

    fn install(
        plan: &Plan,
        layer: &PackageLayer,
        files: &[PathBuf],
        writer: &mut LayerWriter,
    ) -> Result<Vec<InstalledWheel>> {
        let python = python_of(plan)?;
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
}

fn python_of(plan: &Plan) -> Result<&Python> {
    plan.python.as_ref().context("the recipe has no `[python]`")
}

fn is_free(tree: &Tree, path: &ImagePath) -> bool {
    let nearest_above = path.parent().prefixes().map_while(|above| tree.get(&above)).last();
    tree.get(path).is_none() && nearest_above.is_none_or(|node| node.meta.kind == Kind::Dir)
}
