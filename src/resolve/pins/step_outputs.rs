//! A step that may use the network is pinned by its output, under a name that hashes all its inputs.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::first_use::lock_command;
use super::need::MissingPins;
use crate::model::{
    Compression, DEFAULT_EPOCH, Flavor, ImageRequest, Lock, Locks, Pin, PinSet, PinnedRemote, Plan, Record,
    Sha256, Shape, Table, user_lock_path,
};
use crate::sources::Reason;
use crate::util::report;

/// Runs the plan's step at this position, and returns the pin of its output.
pub type RunStep<'a> = &'a dyn Fn(&Plan, usize) -> Result<Pin>;

/// Gives each network step of `plan` its pin, which is made first if the recipe has no lock.
/// Returns the names of the sets.
pub fn use_pins(
    plan: &mut Plan,
    request: &ImageRequest,
    locks: &mut Locks,
    run: RunStep,
) -> Result<Vec<String>> {
    fill(plan, |plan, position, set| {
        let alone = locks.own.as_ref().filter(|own| locks.locked && own.is_beside_recipe);
        if let Some(pin) = pin_in(alone.map_or_else(|| locks.merged(), |own| &own.lock), set) {
            return Ok(Some(pin));
        }
        let name = &plan.steps[position].name;
        if locks.locked || locks.beside_recipe().is_some() {
            bail!(
                "the step `{name}` uses the network, and the lock has no output for its present command and inputs; \
                 run `{}`",
                command_for(plan, position, request, locks)
            );
        }
        let pin = run(plan, position)?;
        let (_claim, path) = (locks.claim_user_lock()?, user_lock_path()?);
        locks.user_mut().steps.insert(set.to_owned(), PinSet::of(vec![pin.clone()]));
        locks.user().write(&path)?;
        report::note(format_args!(
            "First use: recorded the output of the step `{name}` in {}",
            path.display()
        ));
        Ok(Some(pin))
    })
}

/// Brings the step pins of `new` up to date for `plans`. Without `run`, only returns what is missing.
/// `known` has the pins that may be kept. With `prune`, the pins of earlier inputs are dropped.
pub fn relock(
    plans: Vec<Plan>,
    known: &Lock,
    new: &mut Lock,
    run: Option<RunStep>,
    prune: bool,
) -> Result<Vec<MissingPins>> {
    let (mut gaps, mut used, mut selections) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for mut plan in plans {
        used.extend(fill(&mut plan, |plan, position, set| {
            let (name, version) = (&plan.steps[position].name, selection_of(plan, position));
            selections.insert((name.clone(), version.clone()));
            let pin = pin_in(known, set).map(Ok).or_else(|| Some(run?(plan, position))).transpose()?;
            if let Some(pin) = &pin {
                new.steps.insert(set.to_owned(), PinSet::of(vec![Pin { version, ..pin.clone() }]));
            } else {
                let what = format!("the output of the step `{name}`");
                gaps.push(MissingPins {
                    table: Table::Steps.name(),
                    set: set.to_owned(),
                    what,
                    why: Reason::Missing,
                });
            }
            Ok(pin)
        })?);
    }
    let is_replaced = |pin: &Pin| prune && selections.contains(&(pin.name.clone(), pin.version.clone()));
    new.steps.retain(|name, set| used.contains(name) || !set.pins.iter().any(is_replaced));
    Ok(gaps)
}

/// Asks `pin_of` for each network step in turn, since an output is an input of the later steps.
fn fill(
    plan: &mut Plan,
    mut pin_of: impl FnMut(&Plan, usize, &str) -> Result<Option<Pin>>,
) -> Result<Vec<String>> {
    let mut sets = Vec::new();
    for position in plan.steps.iter().positions(|step| step.network).collect_vec() {
        let set = set_name(plan, position)?;
        let Some(pin) = pin_of(plan, position, &set)? else { break };
        let pin = Pin { version: String::new(), ..pin };
        plan.record.steps[position].output =
            Some(PinnedRemote { pin, shape: Shape::Output, exclude: Vec::new() });
        sets.push(set);
    }
    Ok(sets)
}

fn pin_in(lock: &Lock, set: &str) -> Option<Pin> {
    lock.set(Table::Steps, set).pins.iter().find(|pin| pin.sha256.is_some()).cloned()
}

fn set_name(record: &Record, position: usize) -> Result<String> {
    let step = &record.steps[position];
    let in_image = step.builder.is_none();
    // A builder gets the outputs of other builders, but no change that a step made in the image.
    let steps = record.steps[..=position].iter().filter(|step| in_image || step.builder.is_some());
    let steps =
        steps.map(|step| (step, step.builder.as_ref().map(|name| &record.builders[name]))).collect_vec();
    let image = in_image.then(|| Record {
        compression: Compression::default(),
        epoch: DEFAULT_EPOCH,
        ..record.before_steps()
    });
    let inputs = Sha256::of_json(&(steps, image, &record.architectures))?.to_string();
    Ok(format!("{} {inputs:.12} {}", step.name, record.platform))
}

/// A lock keeps one output of a step for each of these selections, and names it in the pin's version.
fn selection_of(record: &Record, position: usize) -> String {
    let flavor = record.steps[position].builder.is_none().then(|| record.flavor.name().to_owned());
    let architectures = record.architectures.iter().map(ToString::to_string);
    [record.version.series(), record.platform.debian_arch().to_owned()]
        .into_iter()
        .chain(flavor)
        .chain(architectures)
        .join("-")
}

fn command_for(plan: &Plan, position: usize, request: &ImageRequest, locks: &Locks) -> String {
    let (mut command, recipe) = (lock_command(locks, request), &request.loaded.recipe);
    let is_smaller = recipe.flavor.unwrap_or(Flavor::Devel) > plan.flavor && !command.contains("--flavor");
    if is_smaller && plan.steps[position].builder.is_none() {
        command += &format!(" --flavor {}", plan.flavor.name());
    }
    if !plan.architectures.iter().eq(recipe.architectures.iter().sorted().dedup()) {
        command += &format!(" --architectures {}", plan.architectures.iter().join(","));
    }
    command
}
