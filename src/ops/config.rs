use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cache::Store;
use crate::model::{LoadedRecipe, Lock, Locks, recipe};
use crate::net::registry;
use crate::runner::StepOptions;
use crate::util::Address;

/// The settings of every operation: the cache, the lock and network access.
#[derive(Clone)]
pub struct Config {
    pub cache_dir: Option<PathBuf>,
    pub lock: Option<PathBuf>,
    pub locked: bool,
    pub offline: bool,
    pub mirrors: Vec<Address>,
    pub registry: registry::Options,
    pub steps: StepOptions,
}

impl Config {
    pub fn cache_dir(&self) -> Result<PathBuf> {
        let folder = self.cache_dir.clone().or_else(|| Some(dirs::cache_dir()?.join("cudaimg")));
        folder.context("there is no home folder for the cache; give --cache-dir")
    }

    pub fn locks(&self, loaded: &LoadedRecipe) -> Result<Locks> {
        Locks::open(loaded, self.lock.as_deref(), self.locked)
    }

    /// The pins that every shipped recipe sees.
    pub fn merged_lock(&self) -> Result<Lock> {
        Ok(self.locks(&recipe::load("current")?)?.merged().clone())
    }

    pub fn store(&self) -> Result<Store> {
        Store::open(&self.cache_dir()?)
    }
}
