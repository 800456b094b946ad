//! All that a build of one platform needs: the record, and beside it where the inputs are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::digest::Sha256;
use super::image_name::Local;
use super::lock::Pin;
use super::python::PythonRequest;
use super::recipe;
use super::recipe::{Component, LoadedRecipe, PackageArchive};
use super::record::Record;

#[derive(Clone, Debug)]
pub struct Plan {
    pub record: Record,
    pub locations: Locations,
    /// All the recipe's components, by which the result is checked. A plan from an image has none.
    pub components: BTreeMap<String, Component>,
    /// The components, and parts of components, that were asked for by name.
    pub named: BTreeSet<String>,
    /// Warnings about the files on this disk, which no cache keeps.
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
    /// The request that names the indexes and addresses of the Python packages.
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
    /// The record that an image carries, with the shipped recipe's addresses. It is described and never built.
    pub fn of_record(json: Value) -> Result<Self> {
        let record = Record::read(&json)?;
        let recipe = recipe::load(&record.version.series()).ok().map(Arc::new);
        Ok(Self {
            record,
            locations: Locations { recipe, ..Locations::default() },
            components: BTreeMap::new(),
            named: BTreeSet::new(),
            warnings: Vec::new(),
            form: LayerForm::Blob,
        })
    }

    /// The local copy of a pinned file, if `--from` gave one.
    pub fn given_copy(&self, pin: &Pin) -> Option<PathBuf> {
        self.locations.local.get(&pin.sha256?).cloned()
    }

    pub fn path_of(&self, Local { sha256 }: Local) -> Result<&Path> {
        let path = self.locations.local.get(&sha256).map(PathBuf::as_path);
        path.with_context(|| format!("the local input with SHA-256 {sha256} must be supplied again"))
    }
}
