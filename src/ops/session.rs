//! The steps that many commands share: from names on the command line to plans and images.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use super::compute::compute;
use super::config::Config;
use super::default_name::DefaultName;
use super::pins::first_use;
use super::{advice, pinning};
use crate::build::{BuildReport, Builder, BuiltImage, make_plan, read_program};
use crate::model::text;
use crate::model::{ImageName, ImageRequest, Lock, Plan, Platform, Selection, recipe, report};
use crate::net::{BuildCache, Checked, Download, Fetcher, Missing, Network, registry};
use crate::oci::{self, DamagedBlob, Image, Layer};
use crate::runtime::{Engine, LoadedImage, Runner};
use crate::sources::{all_downloads, base_image};
use crate::store::{Check, Store};

pub struct Session {
    pub config: Config,
    pub store: Arc<Store>,
    pub cache: BuildCache,
    pub fetcher: Fetcher,
    pub registry: registry::Client,
}

/// A recipe with a selection, pinned.
pub struct Planned {
    /// `9.1`, or the path of a user's file.
    pub recipe: String,
    /// What the image is called unless `-t` says otherwise: `cudaimg:9.1-devel`.
    pub name: DefaultName,
    /// One for each platform; never empty.
    pub plans: Vec<Plan>,
    /// What another machine would need as `--lock`, if any pin came from this user's own lock.
    pub private_pins: Option<Lock>,
    /// What the image lacks that users may expect, a sentence each.
    pub lacking: Vec<String>,
}

impl Planned {
    /// The plan that an engine gets: this machine's, or else the first.
    pub fn native(&self) -> &Plan {
        self.plans.iter().find(|plan| plan.platform == Platform::host()).unwrap_or(&self.plans[0])
    }
}

/// What some plans are built from, checked and on disk.
pub struct Fetched {
    pub downloads: Vec<Download>,
    /// One for each download.
    pub files: Vec<Checked>,
    pub bases: Vec<base_image::Pulled>,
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

    pub fn plan(&self, recipe: &str, selection: &Selection) -> Result<Planned> {
        self.plan_loaded(&recipe::load(recipe)?, selection)
    }

    pub fn plan_loaded(&self, loaded: &recipe::LoadedRecipe, selection: &Selection) -> Result<Planned> {
        let program = selection
            .app
            .as_deref()
            .map(|app| read_program(app, selection.output.as_deref(), &self.store))
            .transpose()?;
        let mut locks = self.config.locks(loaded)?;
        let selection =
            &Selection { preferred_sources: locks.preferred_sources(loaded), ..selection.clone() };
        let mut wanted = ImageRequest::for_program(loaded, selection, program.as_ref())?;
        let mut missing = Missing::default();
        for wanted in &mut wanted {
            missing.0.extend(pinning::pin(&mut locks, wanted, self.network())?.0);
        }
        let lock = locks.merged();
        if !missing.0.is_empty() {
            missing.note(self.fetch(&self.plans_of_what_is_pinned(&wanted, lock)?))?;
            return Err(missing.into());
        }
        for narrowing in
            wanted.iter().flat_map(|wanted| wanted.narrowings(lock)).map(|found| found.to_string()).unique()
        {
            report::warn(narrowing);
        }
        Ok(Planned {
            name: DefaultName::of(&wanted[0], selection),
            recipe: loaded.name.clone(),
            plans: wanted.iter().map(|wanted| make_plan(wanted, lock, &self.store)).try_collect()?,
            lacking: Vec::from_iter(
                advice::what_is_lacking(&wanted[0])
                    .into_iter()
                    .chain(advice::missing_security_updates(&wanted[0], &locks)),
            ),
            private_pins: first_use::private_pins(&locks, &wanted),
        })
    }

    /// Offline, with pins that could not be made: all that is known without them.
    fn plans_of_what_is_pinned(&self, wanted: &[ImageRequest], lock: &Lock) -> Result<Vec<Plan>> {
        let plan = |wanted: &ImageRequest| {
            let is_pinned = |image: &ImageName| matches!(base_image::pinned(image, lock), Ok(Some(_)));
            let mut wanted = wanted.clone();
            // Only packages that are added to an image are left to first use.
            if let Some(image) = wanted.base.image.take() {
                wanted.base.package_groups.clear();
                wanted.base.image = Some(image).filter(is_pinned);
            }
            make_plan(&wanted, lock, &self.store).or_else(|_| {
                // The archives of a later release are pinned on first use too.
                wanted.components.clear();
                make_plan(&wanted, lock, &self.store)
            })
        };
        wanted.iter().map(plan).collect()
    }

    pub fn network(&self) -> Network<'_> {
        Network { store: &self.store, cache: &self.cache, fetcher: &self.fetcher, registry: &self.registry }
    }

    pub fn build(&self, plans: &[Plan], check: Check) -> Result<BuiltImage> {
        self.build_telling(plans, check, &|_, _| {})
    }

    /// `on_layer` hears of each layer and its name as soon as it is in the cache.
    pub fn build_telling(
        &self,
        plans: &[Plan],
        check: Check,
        on_layer: &(dyn Fn(&Layer, &str) + Sync),
    ) -> Result<BuiltImage> {
        let form = plans[0].form;
        let compute = &|computation: &_, into: &mut dyn Write| compute(&self.store, computation, into);
        let built = Builder { store: &self.store, network: self.network(), check, form, on_layer, compute }
            .build(plans);
        let mut missing = Missing::default();
        let Some(built) = missing.note(built)? else {
            // A build stops at the first platform, or base image, that lacks something.
            if plans.len() > 1 || plans[0].system.image.is_some() {
                missing.note(self.fetch(plans))?;
            }
            return Err(missing.into());
        };
        plans.iter().zip(&built.reports).for_each(|(plan, report)| warn_of_gaps(plan, report));
        Ok(built)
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
                runner.load(&self.build(std::slice::from_ref(plan), Check::Hash)?.image, plan.platform, names)
            }
            loaded => loaded,
        }
    }

    /// Gets all that `plans` are built from. Offline, the error lists all that is missing.
    pub fn fetch(&self, plans: &[Plan]) -> Result<Fetched> {
        let (mut bases, mut missing) = (Vec::new(), Missing::default());
        for plan in plans {
            bases.extend(missing.note(base_image::of_plan(plan, self.network(), Check::Hash))?.flatten());
        }
        let downloads = plans
            .iter()
            .flat_map(all_downloads)
            .unique_by(|download| download.pin.file.clone())
            .collect_vec();
        let files = missing.note(self.fetcher.obtain(&downloads))?.unwrap_or_default();
        missing.into_result()?;
        Ok(Fetched { downloads, files, bases })
    }

    pub fn open_image(&self, name: &ImageName) -> Result<Image> {
        match name {
            ImageName::Layout(place) => oci::open_local(place),
            ImageName::Engine(name) => Engine::connect()?.save(name, &self.store),
            ImageName::Registry { reference, .. } => self.registry.open(reference),
        }
    }
}

/// Every command that builds says where the image is less than was asked for.
fn warn_of_gaps(plan: &Plan, report: &BuildReport) {
    report.notes.overlaps.iter().for_each(|note| report::note(text::printable(note)));
    report.notes.warnings.iter().for_each(|warning| report::warn(text::printable(warning)));
    if !report.notes.unplaced.is_empty() {
        let (paths, root) = (text::listed(&report.notes.unplaced), plan.root());
        report::warn(format_args!(
            "the recipe has no rule for {paths}; the devel flavour keeps them in {root}/unplaced"
        ));
    }
}
