//! Turns a recipe into plans: makes the requests, pins them, and looks the pins up.

use anyhow::Result;
use itertools::Itertools;

use super::default_name::DefaultName;
use super::pins::first_use;
use super::pins::step_outputs::{RunStep, use_pins};
use super::planner::make_plan;
use super::program::read_program;
use super::{advice, pinning};
use crate::cache::Store;
use crate::model::{ImageName, ImageRequest, LoadedRecipe, Lock, Locks, Plan, Platform, Selection};
use crate::net::{Missing, Network};
use crate::sources::{base_image, fetch_inputs};
use crate::util::report;

/// A recipe with a selection, pinned.
pub struct Resolved {
    /// `9.1`, or the path of a user's file.
    pub recipe: String,
    /// The image's name unless `-t` gives one.
    pub name: DefaultName,
    /// A plan for each platform; never empty.
    pub plans: Vec<Plan>,
    /// The pins that another machine needs as `--lock`, if any came from this user's own lock.
    pub private_pins: Option<Lock>,
    /// A sentence for each thing that the image lacks and users may expect.
    pub lacking: Vec<String>,
}

impl Resolved {
    /// The plan that an engine gets: this machine's, or else the first.
    pub fn native(&self) -> &Plan {
        self.plans.iter().find(|plan| plan.platform == Platform::host()).unwrap_or(&self.plans[0])
    }
}

pub fn resolve(
    recipe: &LoadedRecipe,
    selection: &Selection,
    mut locks: Locks,
    network: Network,
    run_step: RunStep,
) -> Result<Resolved> {
    let read = |app| read_program(app, selection.output.as_deref(), network.store);
    let on_disk = selection.app.as_deref().filter(|_| selection.built_app(&recipe.recipe).is_none());
    let program = on_disk.map(read).transpose()?;
    let selection = &Selection { preferred_sources: locks.preferred_sources(recipe), ..selection.clone() };
    let mut requests = ImageRequest::for_program(recipe, selection, program.as_ref())?;
    let mut missing = Missing::default();
    for request in &mut requests {
        missing.0.extend(pinning::pin(&mut locks, request, network)?.0);
    }
    let lock = locks.merged();
    if !missing.0.is_empty() {
        // Offline, the error lists the missing files beside the missing pins.
        let plans: Vec<_> =
            requests.iter().map(|request| partial_plan(request, lock, network.store)).try_collect()?;
        missing.note(fetch_inputs(&plans, network))?;
        return Err(missing.into());
    }
    let narrowings = requests.iter().flat_map(|request| request.narrowings(lock));
    narrowings.map(|narrowing| narrowing.to_string()).unique().for_each(report::warn);
    let mut plans: Vec<_> =
        requests.iter().map(|request| make_plan(request, lock, network.store)).try_collect()?;
    let mut step_sets = Vec::new();
    for (plan, request) in plans.iter_mut().zip(&requests) {
        step_sets.extend(use_pins(plan, request, &mut locks, run_step)?);
    }
    let first = &requests[0];
    let lacking = [
        first.with_builders().into_iter().find_map(advice::what_is_lacking),
        advice::missing_security_updates(first, &locks),
    ];
    Ok(Resolved {
        name: DefaultName::of(first, selection),
        recipe: recipe.name.clone(),
        plans,
        lacking: lacking.into_iter().flatten().collect(),
        private_pins: first_use::private_pins(&locks, &requests, &step_sets),
    })
}

/// The plan of a request, without the parts whose first-use pins could not be made.
fn partial_plan(request: &ImageRequest, lock: &Lock, store: &Store) -> Result<Plan> {
    let is_pinned = |image: &ImageName| matches!(base_image::pinned(image, lock), Ok(Some(_)));
    let mut request = request.clone();
    request.builders.retain(|_, builder| make_plan(builder, lock, store).is_ok());
    // Only packages that are added to an image are left to first use.
    if let Some(image) = request.base.image.take() {
        request.base.package_groups.clear();
        request.base.image = Some(image).filter(is_pinned);
    }
    make_plan(&request, lock, store).or_else(|_| {
        // The archives of a later release and the files at an address are pinned on first use too.
        request.components.clear();
        let mut loaded = LoadedRecipe::clone(&request.loaded);
        loaded.recipe.files.retain(|file| file.origin.remote().is_none_or(|url| url.pin_in(lock).is_some()));
        loaded.recipe.steps.clear();
        request.loaded = loaded.into();
        make_plan(&request, lock, store)
    })
}
