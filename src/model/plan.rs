//! A plan is the input of one platform's build: the record, and the locations of the files that it pins.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::conda::CondaRequest;
use super::digest::Sha256;
use super::image_name::Local;
use super::lock::Pin;
use super::origin::OwnPath;
use super::python::PythonRequest;
use super::recipe::{self, Component, LoadedRecipe, PackageArchive, Repository};
use super::record::Record;
use super::remote::Remote;

#[derive(Clone, Debug)]
pub struct Plan {
    pub record: Record,
    pub locations: Locations,
    /// All the recipe's components, for checking the built image. Empty in a plan that was read from an image.
    pub components: BTreeMap<String, Component>,
    /// The components, and parts of components, that were asked for by name.
    pub named: BTreeSet<String>,
    /// Warnings about local files. The cache does not store these warnings.
    pub warnings: Vec<String>,
    pub form: LayerForm,
    /// The plan of each of the record's builders.
    pub builders: BTreeMap<String, Self>,
    /// Whether steps run again though their output is cached, to show that they give the same files.
    pub reruns_steps: bool,
}

/// How the cache stores a build's layers. Both forms have the same files and diff IDs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LayerForm {
    #[default]
    Blob,
    /// An unpacked folder, for an image that is only run. The image's digest then differs from a normal build's.
    Tree,
}

#[derive(Clone, Debug, Default)]
pub struct Locations {
    /// The recipe that has the addresses of the toolkit's downloads.
    pub recipe: Option<Arc<LoadedRecipe>>,
    pub archive: PackageArchive,
    pub repositories: Vec<Repository>,
    /// The request that names the indexes and addresses of the Python packages.
    pub python: Option<Arc<PythonRequest>>,
    /// The request that names the addresses of conda's channels.
    pub conda: Option<Arc<CondaRequest>>,
    /// The inputs on the user's disk, by their hashes.
    pub local: BTreeMap<Sha256, PathBuf>,
    pub origins: Origins,
    pub output: Option<PathBuf>,
}

/// The places that a record's origins came from.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// The user's files and folders, by their hashes.
    pub paths: BTreeMap<Sha256, OwnPath>,
    /// The addresses, by the files that their pins name.
    pub remotes: BTreeMap<String, Remote>,
}

impl Deref for Plan {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl Plan {
    /// Reads an image's record, and adds the shipped recipe's addresses. Such a plan is never built.
    pub fn of_record(json: Value) -> Result<Self> {
        Record::read(&json).map(Self::describing)
    }

    fn describing(record: Record) -> Self {
        let builders =
            record.builders.iter().map(|(name, own)| (name.clone(), Self::describing(own.clone())));
        let recipe = recipe::load(&record.version.series()).ok().map(Arc::new);
        Self {
            builders: builders.collect(),
            reruns_steps: false,
            record,
            locations: Locations { recipe, ..Locations::default() },
            components: BTreeMap::new(),
            named: BTreeSet::new(),
            warnings: Vec::new(),
            form: LayerForm::Blob,
        }
    }

    /// This plan and those of its builders, at any depth.
    pub fn with_builders(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.builders.values().flat_map(Self::with_builders)).collect()
    }

    /// The local copy of a pinned file, if `--from` gave one.
    pub fn given_copy(&self, pin: &Pin) -> Option<PathBuf> {
        self.locations.local.get(&pin.sha256?).cloned()
    }

    /// The address of a remote input. A plan that was read from an image has none.
    pub fn remote_of(&self, pin: &Pin) -> Option<&Remote> {
        self.locations.origins.remotes.get(&pin.file)
    }

    /// The third party's repository that a package comes from.
    pub fn repository_of(&self, pin: &Pin) -> Option<&Repository> {
        self.locations.repositories.get(pin.repository?.checked_sub(1)?)
    }

    pub fn path_of(&self, Local { sha256 }: Local) -> Result<&Path> {
        let own = self.locations.origins.paths.get(&sha256).map(|own| Path::new(&own.from));
        let path = self.locations.local.get(&sha256).map(PathBuf::as_path).or(own);
        path.with_context(|| format!("the local input with SHA-256 {sha256} must be supplied again"))
    }
}
