//! The cache and the network clients that one command uses.

use std::sync::Arc;

use anyhow::Result;

use super::config::Config;
use crate::assemble::{BuiltImage, assemble, run_network_step};
use crate::cache::{Check, Store};
use crate::model::{ImageName, LoadedRecipe, Pin, Plan, Selection, recipe};
use crate::net::{BuildCache, Fetcher, Network, registry};
use crate::oci::{self, Image};
use crate::resolve::{Resolved, resolve};
use crate::runner::{ChosenRunner, Engine, Runner, RunnerKind};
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
        resolve(recipe, selection, self.config.locks(recipe)?, self.network(), &|plan, position| {
            self.run_step(plan, position)
        })
    }

    pub fn run_step(&self, plan: &Plan, position: usize) -> Result<Pin> {
        run_network_step(plan, position, self.network(), self.config.steps)
    }

    pub fn load_and_resolve(&self, recipe: &str, selection: &Selection) -> Result<Resolved> {
        self.resolve(&recipe::load(recipe)?, selection)
    }

    pub fn assemble(&self, plans: &[Plan], check: Check) -> Result<BuiltImage> {
        assemble(plans, self.network(), check, self.config.steps, &|_, _| {})
    }

    pub fn network(&self) -> Network<'_> {
        Network { store: &self.store, cache: &self.cache, fetcher: &self.fetcher, registry: &self.registry }
    }

    /// With no `kind`, opens the first runner that works here.
    pub fn open_runner(&self, kind: Option<RunnerKind>) -> Result<Box<dyn Runner>> {
        let ChosenRunner { runner, fallback } = ChosenRunner::open(kind, &|| Ok(self.store.clone()))?;
        fallback.iter().for_each(|fallback| report::note(fallback.note));
        Ok(runner)
    }

    pub fn open_image(&self, name: &ImageName) -> Result<Image> {
        match name {
            ImageName::Layout(place) => oci::open_local(place),
            ImageName::Engine(name) => Engine::connect()?.save(name, &self.store),
            ImageName::Registry { reference, .. } => self.registry.open(reference),
        }
    }
}
