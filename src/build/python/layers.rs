//! A layer of installed wheels. It depends on nothing below it, so it is the same in every image of that Python.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::claims::Claims;
use super::groups::WheelGroup;
use crate::model::python::PackageFacts;
use crate::model::{Plan, Python, Sha256};
use crate::oci::{Encoding, Kind, Layer, LayerWriter, Tree};
use crate::sources::python;
use crate::store::Store;

#[derive(Clone, Serialize, Deserialize)]
pub struct InstalledWheel {
    pub name: String,
    pub facts: PackageFacts,
    /// The CRC-32 of each file that it added to the layer, in the layer's order.
    checksums: Vec<u32>,
    warnings: BTreeSet<String>,
}

impl WheelGroup {
    pub fn key(&self, plan: &Plan, python: &Python) -> Result<Sha256> {
        let wheels = Vec::from_iter(self.pins.iter().map(|pin| (&pin.name, pin.sha256)));
        Encoding::of(plan).key(&(python.site_packages(), wheels))
    }

    /// `files` are the downloads of its pins.
    pub fn install(
        &self,
        plan: &Plan,
        python: &Python,
        store: &Store,
        files: &[PathBuf],
    ) -> Result<(Layer, Vec<InstalledWheel>)> {
        let (lower, mut installed) = (Tree::default(), Vec::new());
        let mut writer = LayerWriter::new(store, Encoding::of(plan), &lower)?;
        let mut claims = Claims::new(python.site_packages());
        for (pin, file) in self.pins.iter().zip(files) {
            let mut checksums = Vec::new();
            let facts = python::install(file, pin, python, &mut |entry, crc32| {
                let path = entry.path.clone();
                if claims.add(&pin.name, &path, (entry.meta.size(), crc32))? {
                    writer.add(entry)?;
                    // A part of the driver is left out.
                    checksums.extend(writer.own().get(&path).map(|_| crc32));
                }
                Ok(())
            });
            let facts = facts.with_context(|| format!("cannot install {}", pin.file))?;
            let warnings = std::mem::take(&mut claims.warnings);
            installed.push(InstalledWheel { name: pin.name.clone(), facts, checksums, warnings });
        }
        Ok((writer.finish()?, installed))
    }
}

/// Fails if wheels of different layers claim one path, and gives what there is to warn of.
pub fn check_claims<'a>(
    python: &Python,
    layers: impl Iterator<Item = (&'a Layer, &'a Vec<InstalledWheel>)>,
) -> Result<BTreeSet<String>> {
    let mut claims = Claims::new(python.site_packages());
    for (layer, wheels) in layers {
        let mut files = layer.nodes.iter().filter(|(_, node)| node.meta.kind != Kind::Dir);
        for wheel in wheels {
            for (&crc32, (path, node)) in wheel.checksums.iter().zip(&mut files) {
                claims.add(&wheel.name, path, (node.meta.size(), crc32))?;
            }
            claims.warnings.extend(wheel.warnings.clone());
        }
    }
    Ok(claims.warnings)
}
