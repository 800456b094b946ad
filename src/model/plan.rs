//! All that a build of one platform needs: the record, and beside it where the inputs are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::digest::Sha256;
use super::image_name::Local;
use super::python::PythonRequest;
use super::recipe;
use super::recipe::{Component, LoadedRecipe, PackageArchive};
use super::record::{RECORD_FORMAT, Record};

#[derive(Clone, Debug)]
pub struct Plan {
    pub record: Record,
    pub locations: Locations,
    /// All the recipe's components, by which the result is checked. A plan from an image has none.
    pub components: BTreeMap<String, Component>,
    /// The components, and parts of components, that were asked for by name.
    pub named: BTreeSet<String>,
    /// The record as an image of an earlier format has it. A rebuild must write the same.
    pub old_record: Option<Value>,
    /// What planning found to warn of. It comes from this disk, so no cache keeps it.
    pub warnings: Vec<String>,
    pub form: LayerForm,
}

/// How the cache gets the layers that a build makes. The files and the diff IDs are the same in both.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LayerForm {
    #[default]
    Blob,
    /// Unpacked and never compressed, for an image that is only run. Its digest is then not the image's own.
    Tree,
}

#[derive(Clone, Debug, Default)]
pub struct Locations {
    /// The recipe that has the addresses of the toolkit's downloads.
    pub recipe: Option<Arc<LoadedRecipe>>,
    pub archive: PackageArchive,
    /// What says where the Python packages are.
    pub python: Option<Arc<PythonRequest>>,
    /// The inputs on the user's disk, by their hashes.
    pub local: BTreeMap<Sha256, PathBuf>,
    pub output: Option<PathBuf>,
}

impl Deref for Plan {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl Plan {
    /// The plan of the record that an image carries. Only shipped recipes give it addresses,
    /// so a stranger's image cannot aim a request.
    pub fn of_record(json: Value) -> Result<Self> {
        let record = Record::read(&json)?;
        let suites = record.system.suites.clone();
        // One pool serves all of a distribution's releases, and only Ubuntu's versions name it.
        let is_ubuntu = record.system.pins().any(|pin| pin.version.contains("ubuntu"));
        let of_distribution = recipe::shipped_archive(&[if is_ubuntu { "noble" } else { "bookworm" }.into()]);
        let archive = recipe::shipped_archive(&suites)?.or(of_distribution?).unwrap_or_default();
        let locations = Locations {
            recipe: recipe::load(&record.version.series()).ok().map(Arc::new),
            archive: PackageArchive { suites, ..archive },
            ..Locations::default()
        };
        let old_record = (json["format"] != RECORD_FORMAT).then_some(json);
        Ok(Self {
            record,
            locations,
            components: BTreeMap::new(),
            named: BTreeSet::new(),
            old_record,
            warnings: Vec::new(),
            form: LayerForm::Blob,
        })
    }

    /// The record as the image carries it.
    pub fn record_json(&self) -> Result<Value> {
        self.old_record.clone().map_or_else(|| Ok(serde_json::to_value(&self.record)?), Ok)
    }

    /// Whether it comes from a recipe. A rebuild from an image's record must give that image, faults and all.
    pub fn is_checked(&self) -> bool {
        !self.components.is_empty()
    }

    pub fn path_of(&self, Local { sha256 }: Local) -> Result<&Path> {
        let path = self.locations.local.get(&sha256).map(PathBuf::as_path);
        path.with_context(|| format!("the local input with SHA-256 {sha256} must be supplied again"))
    }
}
