//! Pins a recipe's inputs, or checks that recipes and lock agree.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Serialize;

use super::config::Config;
use super::session::Session;
use crate::assemble::ask_backend;
use crate::model::lock::changes;
use crate::model::recipe::filter;
use crate::model::{Lock, Locks, PinChange, Plan, Selection, recipe};
use crate::resolve::{MissingPins, Relock, plan_builder};
use crate::util::Exit;

#[derive(Serialize)]
pub struct Locked {
    /// The lock's path. The shipped lock has none.
    pub lock: Option<String>,
    pub agrees: bool,
    pub changes: Vec<PinChange>,
    pub unpinned: Vec<MissingPins>,
    #[serde(skip)]
    pub new: Lock,
    #[serde(skip)]
    pub moved: bool,
    /// Whether the lock can override shipped pins.
    #[serde(skip)]
    pub is_own: bool,
}

/// Locks `recipe`, or else every shipped recipe. `versions` are filters for the versions that it is also used on.
pub fn lock(
    config: &Config,
    recipe: Option<&str>,
    versions: &[String],
    selection: &Selection,
    only_check: bool,
    update: bool,
) -> Result<Locked> {
    let Selection { from, platforms, .. } = selection;
    if recipe.is_none() && config.lock.is_none() && !only_check {
        bail!(Exit::Usage("name a recipe, or give --lock FILE to pin every shipped one there".into()));
    }
    if from.iter().any(|path| path.is_dir()) {
        bail!(Exit::Usage("--from takes runfiles here; a folder needs no pin".into()));
    }
    if !from.is_empty() && platforms.len() > 1 {
        bail!(Exit::Usage("runfiles are for one platform; name only that one".into()));
    }

    let across = recipe.filter(|_| !versions.is_empty());
    let across =
        across.map(|name| filter::recipes_on(versions, Some(recipe::split_version(name).0))).transpose()?;
    // A recipe that is only used across versions need not extend one.
    let loaded = recipe
        .map(|name| recipe::load(name).or_else(|error| across.iter().flatten().next().cloned().ok_or(error)));
    let loaded = loaded.transpose()?;
    let is_own = config.lock.is_some() || loaded.as_ref().is_some_and(|loaded| loaded.path.is_some());
    let overrides_shipped = !from.is_empty() || !selection.packages.is_empty();
    if overrides_shipped && !is_own {
        let remedy = "add `--lock my.lock`, here and to each build";
        bail!(Exit::Usage(format!("only a lock of your own overrides shipped pins; {remedy}")));
    }
    let open_locks = || Locks::for_writing(loaded.as_ref(), config.lock.as_deref(), config.locked);
    let locks = open_locks()?;
    let mut relock = match &loaded {
        Some(loaded) => Relock::recipe(loaded, across, selection, locks, !only_check)?,
        None => Relock::shipped(locks)?,
    };
    let steps = config.steps;
    relock.call_backend = Some(Arc::new(move |builder, lock, call, network| {
        ask_backend(&plan_builder(builder, lock, network)?, call, network, steps)
    }));
    let (mut new, mut unpinned) = if !from.is_empty() {
        (relock.with_own_runfiles()?, Vec::new())
    } else if only_check && !update {
        match relock.run(None, false)? {
            (_, gaps) if gaps.is_empty() && relock.is_dynamic() => {
                relock.run(Some(Session::open(config)?.network()), false)?
            }
            checked => checked,
        }
    } else {
        relock.run(Some(Session::open(config)?.network()), update)?
    };
    let with_steps = relock.with_network_steps(platforms);
    if from.is_empty() && unpinned.is_empty() && !with_steps.is_empty() {
        let session = Session::open(config)?;
        let run = |plan: &Plan, position| session.run_step(plan, position);
        let run = (!only_check).then_some(&run as _);
        unpinned = relock.pin_steps(with_steps, (open_locks()?, &mut new), session.network(), run, update)?;
    }

    let changes = changes::changes(&relock.old, &new);
    let moved = (&new.images, new.tables()) != (&relock.old.images, relock.old.tables());
    let agrees = !(only_check && moved) && unpinned.iter().all(|gap| relock.allows(gap));
    if let Some(path) = relock.path.as_ref().filter(|_| moved && !only_check) {
        new.write(path)?;
    }
    let lock = relock.path.map(|path| path.display().to_string());
    Ok(Locked { lock, agrees, changes, unpinned, new, moved, is_own })
}
