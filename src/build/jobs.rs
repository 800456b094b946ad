//! The layers that come from downloads: found in the cache, or made on all cores.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;

use super::builder::{Builder, CachedLayer};
use super::python::{InstalledWheel, WheelGroup};
use super::role::LayerRole;
use super::schedule::{self, Arrivals, Task};
use super::sizes;
use super::toolkit::{Notes, Part, Pass};
use crate::model::{Plan, Python, Sha256, report};
use crate::oci::{Encoding, Layer, LayerWriter, layer};
use crate::sources::debian::unpack;
use crate::sources::{UnpackedGroup, downloads_of, package_download, python_download};

/// xz takes about this many times as long for each byte as a wheel does.
const PACKAGE_COST: u64 = 10;

#[derive(Default)]
pub struct Downloaded {
    /// In the order of the plan's groups.
    pub packages: Vec<CachedLayer<UnpackedGroup>>,
    pub parts: BTreeMap<Part, CachedLayer<Notes>>,
    /// By the place of their group among all.
    pub wheels: BTreeMap<usize, (WheelGroup, CachedLayer<Vec<InstalledWheel>>)>,
}

enum LayerJob<'a> {
    /// The groups from this one on, in turn: each is unpacked onto the ones before it.
    Packages {
        first: usize,
        lower: Vec<Layer>,
    },
    Toolkit(Pass<'a>),
    Wheels {
        python: &'a Python,
        place: usize,
        group: WheelGroup,
    },
}

impl Builder<'_> {
    pub(super) fn downloaded_layers(&self, plan: &Plan, base: &[Layer]) -> Result<Downloaded> {
        let mut done = Downloaded::default();
        let mut jobs = Vec::new();

        let mut lower = base.to_vec();
        for group in 0..plan.system.package_groups.len() {
            let key = package_key(plan, group, &lower)?;
            let Some(made) = self.cached_layer::<UnpackedGroup>(key, &group_name(plan, group)) else {
                jobs.push(LayerJob::Packages { first: group, lower });
                break;
            };
            lower.extend(made.layer.clone());
            done.packages.push(made);
        }
        for mut pass in Pass::all(plan, &layer::stack(base))? {
            let keys: Vec<_> =
                pass.parts.iter().map(|part| anyhow::Ok((part.clone(), pass.key(part)?))).try_collect()?;
            done.parts.par_extend(keys.into_par_iter().filter_map(|(part, key)| {
                self.cached_layer(key, &part.to_string()).map(|made| (part, made))
            }));
            pass.parts.retain(|part| !done.parts.contains_key(part));
            jobs.extend((!pass.parts.is_empty()).then_some(LayerJob::Toolkit(pass)));
        }

        if let Some(python) = &plan.python {
            for (place, group) in WheelGroup::all(python).into_iter().enumerate() {
                match self.cached_layer(group.key(plan, python)?, &group.name) {
                    Some(made) => drop(done.wheels.insert(place, (group, made))),
                    None => jobs.push(LayerJob::Wheels { python, place, group }),
                }
            }
        }

        // The longest job starts first, since it alone bounds the time on a large machine.
        let tasks = jobs.into_iter().map(|job| job.task(plan)).sorted_by_key(|task| Reverse(cost(task)));
        let run = |task, arrivals: &Arrivals| self.run(plan, task, arrivals);
        for result in schedule::run(self.network.fetcher, tasks.collect(), run)? {
            done.packages.extend(result.packages);
            done.parts.extend(result.parts);
            done.wheels.extend(result.wheels);
        }
        Ok(done)
    }

    fn run(&self, plan: &Plan, task: Task<LayerJob>, arrivals: &Arrivals) -> Result<Downloaded> {
        let mut done = Downloaded::default();
        let mut downloads = &task.downloads[..];
        match task.job {
            LayerJob::Packages { first, mut lower } => {
                for (index, group) in plan.system.package_groups.iter().enumerate().skip(first) {
                    let debs = downloads.split_off(..group.pins.len()).unwrap_or_default();
                    let Some(debs) = arrivals.wait_for(debs) else { break };
                    let _busy = report::busy(format!(
                        "packing the system's packages ({}: {})",
                        group.name,
                        group.pins.len()
                    ));
                    let tree = layer::stack(&lower);
                    let mut writer = LayerWriter::new(self.store, Encoding::of(plan), &tree)?;
                    let installed = unpack::unpack_group(&mut writer, plan, index, &debs)?;
                    let (key, name) = (package_key(plan, index, &lower)?, group_name(plan, index));
                    let made = self.keep(key, &name, Some(writer.finish()?), installed)?;
                    lower.extend(made.layer.clone());
                    done.packages.push(made);
                }
            }
            LayerJob::Wheels { python, place, group } => {
                let Some(files) = arrivals.wait_for(downloads) else { return Ok(done) };
                let made = group.install(self, plan, python, &files)?;
                done.wheels.insert(place, (group, made));
            }
            LayerJob::Toolkit(pass) => {
                let Some(files) = arrivals.wait_for(downloads) else { return Ok(done) };
                let _busy = report::busy(format!("packing {}", pass.label()));
                for (part, (layer, notes)) in pass.run(self.store, &files)? {
                    // Links to Python packages say nothing of a component's size.
                    if plan.python.is_none() {
                        sizes::note(self.store, plan, &part, layer.as_ref().map_or(0, |layer| layer.size))?;
                    }
                    let made = self.keep(pass.key(&part)?, &part.to_string(), layer, notes)?;
                    done.parts.insert(part, made);
                }
            }
        }
        Ok(done)
    }
}

impl LayerJob<'_> {
    fn task(self, plan: &Plan) -> Task<Self> {
        match &self {
            Self::Toolkit(pass) => {
                let downloads = downloads_of(plan, pass.input);
                Task { job: self, needed_first: downloads.len(), downloads }
            }
            Self::Wheels { python, group, .. } => {
                let downloads = group.pins.iter().map(|pin| python_download(plan, python, pin)).collect_vec();
                Task { job: self, needed_first: downloads.len(), downloads }
            }
            Self::Packages { first, .. } => {
                let groups = &plan.system.package_groups[*first..];
                let pins = groups.iter().flat_map(|group| &group.pins);
                let downloads = pins.map(|pin| package_download(pin, &plan.locations.archive)).collect();
                Task { job: self, needed_first: groups[0].pins.len(), downloads }
            }
        }
    }
}

fn cost(task: &Task<LayerJob>) -> u64 {
    // An installed toolkit has no download, and a runfile may have no size: they are the largest inputs there are.
    let sizes = task.downloads.iter().map(|download| download.pin.size.unwrap_or(u64::MAX));
    let bytes = sizes.reduce(u64::saturating_add).unwrap_or(u64::MAX);
    if matches!(task.job, LayerJob::Packages { .. }) { bytes.saturating_mul(PACKAGE_COST) } else { bytes }
}

fn group_name(plan: &Plan, group: usize) -> String {
    LayerRole::Packages(plan.system.name.clone(), plan.system.package_groups[group].clone()).name()
}

fn package_key(plan: &Plan, group: usize, lower: &[Layer]) -> Result<Sha256> {
    let lower = lower.iter().map(|layer| layer.diff_id).collect_vec();
    Encoding::of(plan).key(&(&plan.system.package_groups[group].pins, plan.platform, lower))
}
