//! The cache and the network clients that one command uses.

use std::sync::Arc;

use anyhow::Result;

use super::config::Config;
use crate::assemble::{BuiltImage, assemble};
use crate::cache::{Check, Store};
use crate::model::{ImageName, LoadedRecipe, Plan, Selection};
use crate::net::{BuildCache, Fetcher, Network, registry};
use crate::oci::{self, DamagedBlob, Image};
use crate::resolve::{Resolved, resolve};
use crate::runner::{Engine, LoadedImage, Runner};
use crate::util::report;

pub struct Session {
    pub config: Config,
    pub store: Arc<Store>,
    pub cache: BuildCache,
    pub fetcher: Fetcher,
    pub registry: registry::Client,
}

impl Session {
    pub fn open(config: &Config) -> Result<Self> {
        let store = Arc::new(config.store()?);
        Ok(Self {
            fetcher: Fetcher::new(store.clone(), config.offline, &config.mirrors)?,
            registry: registry::Client::new(&config.registry, config.offline),
            cache: BuildCache::new(&store),
            config: config.clone(),
            store,
        })
    }

    pub fn resolve(&self, recipe: &LoadedRecipe, selection: &Selection) -> Result<Resolved> {
        resolve(recipe, selection, self.config.locks(recipe)?, self.network())
    }

    pub fn assemble(&self, plans: &[Plan], check: Check) -> Result<BuiltImage> {
        assemble(plans, self.network(), check, &|_, _| {})
    }

    pub fn network(&self) -> Network<'_> {
        Network { store: &self.store, cache: &self.cache, fetcher: &self.fetcher, registry: &self.registry }
    }

    /// Loads the image of `plan`. Only the layers that are read are hashed, and a damaged one is made again.
    pub fn load(
        &self,
        runner: &dyn Runner,
        image: &Image,
        plan: &Plan,
        names: &[String],
    ) -> Result<LoadedImage> {
        match runner.load(image, plan.platform, names) {
            Err(error) if error.is::<DamagedBlob>() => {
                report::note("A layer in the cache is damaged, and is made again.");
                runner.load(
                    &self.assemble(std::slice::from_ref(plan), Check::Hash)?.image,
                    plan.platform,
                    names,
                )
            }
            loaded => loaded,
        }
    }

    pub fn open_image(&self, name: &ImageName) -> Result<Image> {
        match name {
            ImageName::Layout(place) => oci::open_local(place),
            ImageName::Engine(name) => Engine::connect()?.save(name, &self.store),
            ImageName::Registry { reference, .. } => self.registry.open(reference),
        }
    }
}
