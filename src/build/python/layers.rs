//! A layer of installed wheels. Nothing below it matters, so it is the same in every image of that Python.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::groups::WheelGroup;
use crate::build::builder::{Builder, CachedLayer};
use crate::model::python::PackageFacts;
use crate::model::{ImagePath, Plan, Python, Sha256, report};
use crate::oci::{Encoding, Kind, LayerWriter, Tree};
use crate::sources::python;

/// A file's size and CRC-32.
pub type Content = (u64, u32);

#[derive(Clone, Serialize, Deserialize)]
pub struct InstalledWheel {
    pub name: String,
    pub facts: PackageFacts,
    pub(super) requires_dist: Vec<String>,
    pub(super) has_requires_python: bool,
    /// The CRC-32 of each file that the wheel added to the layer, in the layer's order.
    pub(super) checksums: Vec<u32>,
    /// The wheel's files whose place in the layer was taken already.
    pub(super) hidden: Vec<(ImagePath, Content)>,
}

impl WheelGroup {
    pub fn key(&self, plan: &Plan, python: &Python) -> Result<Sha256> {
        let wheels = Vec::from_iter(self.pins.iter().map(|pin| (&pin.name, pin.sha256)));
        Encoding::of(plan).key(&(python.site_packages(), wheels, &self.only))
    }

    /// Makes the group's layer and caches it. `files` are the downloads of the pins.
    pub fn install(
        &self,
        builder: &Builder,
        plan: &Plan,
        python: &Python,
        files: &[PathBuf],
    ) -> Result<CachedLayer<Vec<InstalledWheel>>> {
        let _busy = report::busy(format!("installing {}", self.name));
        let (lower, mut installed) = (Tree::default(), Vec::new());
        let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &lower)?;
        for (pin, file) in self.pins.iter().zip(files) {
            let (mut checksums, mut hidden) = (Vec::new(), Vec::new());
            let metadata = python::install(file, pin, python, &mut |entry, crc32| {
                let path = entry.path.clone();
                if !is_free(writer.own(), &path) {
                    hidden.push((path, (entry.meta.size(), crc32)));
                } else if self.only.as_ref().is_none_or(|only| only.contains(&path)) {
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
        builder.keep(self.key(plan, python)?, &self.name, Some(writer.finish()?), installed)
    }
}

fn is_free(tree: &Tree, path: &ImagePath) -> bool {
    let nearest_above = path.parent().prefixes().map_while(|above| tree.get(&above)).last();
    tree.get(path).is_none() && nearest_above.is_none_or(|node| node.meta.kind == Kind::Dir)
}
