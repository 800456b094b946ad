//! The layers that come from downloads, which are found in the cache or built in parallel.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;

use super::builder::{Builder, BuiltLayer};
use super::notes::Notes;
use super::schedule::{self, Arrivals, Task};
use super::sizes;
use super::toolkit::{PackJob, Part};
use crate::model::{Plan, Sha256};
use crate::net::Download;
use crate::oci::{Encoding, Layer, LayerWriter, layer};
use crate::sources::conda::CondaPackages;
use crate::sources::{DebianPackages, PackageLayer, PackageSet, PythonPackages, downloads_of};
use crate::util::{locked, report};

/// A package set's layers, by their position among its `layers`.
pub type PackageLayers<S> = BTreeMap<usize, BuiltLayer<<S as PackageSet>::Installed>>;
pub type ToolkitLayers = BTreeMap<Part, BuiltLayer<Notes>>;

pub struct Downloaded {
    pub system: PackageLayers<DebianPackages>,
    pub toolkit: ToolkitLayers,
    pub conda: PackageLayers<CondaPackages>,
    pub wheels: PackageLayers<PythonPackages>,
}

impl Builder<'_> {
    pub(super) fn downloaded_layers(&self, plan: &Plan, base: &[Layer]) -> Result<Downloaded> {
        let (system, toolkit, conda, wheels) = Default::default();
        let mut tasks = self.package_tasks::<DebianPackages>(plan, base, &system)?;
        tasks.extend(self.toolkit_tasks(plan, base, &toolkit)?);
        tasks.extend(self.package_tasks::<PythonPackages>(plan, &[], &wheels)?);
        tasks.extend(self.package_tasks::<CondaPackages>(plan, &[], &conda)?);
        schedule::run(self.network.fetcher, tasks)?;
        Ok(Downloaded {
            system: taken(&system),
            toolkit: taken(&toolkit),
            conda: taken(&conda),
            wheels: taken(&wheels),
        })
    }

    /// Builds one layer on `lower`, outside the schedule.
    pub(super) fn package_layer<S: PackageSet>(
        &self,
        plan: &Plan,
        layer: &PackageLayer,
        lower: &[Layer],
    ) -> Result<BuiltLayer<S::Installed>> {
        if let Some(built) = self.cached_layer(package_key::<S>(plan, layer, lower)?, &layer.name) {
            return Ok(built);
        }
        let files = self.network.fetcher.fetch(&package_downloads::<S>(plan, layer)?)?;
        self.install::<S>(plan, layer, lower, &files)
    }

    /// Puts the cached layers into `done`, and returns the tasks that build the others.
    fn package_tasks<'a, S: PackageSet>(
        &'a self,
        plan: &'a Plan,
        base: &[Layer],
        done: &'a Mutex<PackageLayers<S>>,
    ) -> Result<Vec<Task<'a>>> {
        let layers = S::layers(plan).into_iter().enumerate();
        let chains =
            if S::IS_STACKED { vec![layers.collect()] } else { layers.map(|layer| vec![layer]).collect() };
        let mut tasks = Vec::new();
        for chain in chains {
            let (mut lower, mut to_build) = (base.to_vec(), Vec::new());
            for (position, layer) in chain {
                // A layer's key covers the layers below, so the key is unknown until they are built.
                if to_build.is_empty()
                    && let Some(built) =
                        self.cached_layer(package_key::<S>(plan, &layer, &lower)?, &layer.name)
                {
                    lower.extend(built.layer.clone());
                    locked(done).insert(position, built);
                } else {
                    to_build.push((position, package_downloads::<S>(plan, &layer)?, layer));
                }
            }
            let Some((_, first, _)) = to_build.first() else { continue };
            let needed_first = first.len();
            let downloads = to_build.iter().flat_map(|(_, downloads, _)| downloads.clone()).collect();
            let work = move |arrivals: &Arrivals| {
                for (position, downloads, layer) in to_build {
                    let Some(files) = arrivals.wait_for(&downloads) else { break };
                    let built = self.install::<S>(plan, &layer, &lower, &files)?;
                    lower.extend(built.layer.clone());
                    locked(done).insert(position, built);
                }
                Ok(())
            };
            tasks.push(Task { downloads, needed_first, cost_per_byte: S::COST, work: Box::new(work) });
        }
        Ok(tasks)
    }

    fn install<S: PackageSet>(
        &self,
        plan: &Plan,
        layer: &PackageLayer,
        lower: &[Layer],
        files: &[PathBuf],
    ) -> Result<BuiltLayer<S::Installed>> {
        let _busy = report::busy(format!("installing {}", layer.name));
        let tree = layer::stack(lower);
        let key = package_key::<S>(plan, layer, lower)?;
        let mut writer =
            LayerWriter::of_wheels(self.store, Encoding::of(plan), &tree, (!S::IS_STACKED).then_some(key))?;
        let installed = S::install(plan, layer, files, &mut writer)?;
        self.store_layer(key, &layer.name, Some(writer.finish()?), installed)
    }

    /// Puts the cached layers into `done`, and returns a task for each input that must be read.
    fn toolkit_tasks<'a>(
        &'a self,
        plan: &'a Plan,
        base: &[Layer],
        done: &'a Mutex<ToolkitLayers>,
    ) -> Result<Vec<Task<'a>>> {
        let mut tasks = Vec::new();
        for mut job in PackJob::all(plan, &layer::stack(base))? {
            let keys: Vec<_> =
                job.parts.iter().map(|part| anyhow::Ok((part.clone(), job.key(part)?))).try_collect()?;
            let cached = ToolkitLayers::from_par_iter(keys.into_par_iter().filter_map(|(part, key)| {
                self.cached_layer(key, &part.to_string()).map(|built| (part, built))
            }));
            job.parts.retain(|part| !cached.contains_key(part));
            locked(done).extend(cached);
            if job.parts.is_empty() {
                continue;
            }
            let own = downloads_of(plan, job.input);
            let (needed_first, downloads) = (own.len(), own.clone());
            let work = move |arrivals: &Arrivals| {
                let Some(files) = arrivals.wait_for(&own) else { return Ok(()) };
                let _busy = report::busy(format!("packing {}", job.label()));
                for (part, (layer, notes)) in job.run(self.store, &files)? {
                    // With Python or conda packages, a component's layer may hold only links to them.
                    if plan.python.is_none() && plan.conda.is_none() {
                        sizes::record(self.store, plan, &part, layer.as_ref().map_or(0, |layer| layer.size))?;
                    }
                    let built = self.store_layer(job.key(&part)?, &part.to_string(), layer, notes)?;
                    locked(done).insert(part, built);
                }
                Ok(())
            };
            tasks.push(Task { downloads, needed_first, cost_per_byte: 1, work: Box::new(work) });
        }
        Ok(tasks)
    }
}

fn package_downloads<S: PackageSet>(plan: &Plan, layer: &PackageLayer) -> Result<Vec<Download>> {
    layer.pins.iter().map(|pin| S::download(plan, pin)).collect()
}

fn package_key<S: PackageSet>(plan: &Plan, layer: &PackageLayer, lower: &[Layer]) -> Result<Sha256> {
    let pins = layer.pins.iter().map(|pin| (&pin.name, pin.sha256)).collect_vec();
    let lower = lower.iter().map(|layer| layer.diff_id).collect_vec();
    Encoding::of(plan).key(&(S::cache_key(plan), pins, &layer.only, lower))
}

fn taken<T: Default>(results: &Mutex<T>) -> T {
    std::mem::take(&mut locked(results))
}
