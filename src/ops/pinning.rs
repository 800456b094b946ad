//! From a request to its pins: the system first, so that what is wrong with it is said before the toolkit is downloaded.

use anyhow::Result;
use itertools::Itertools;

use super::pins::Need;
use super::pins::first_use::{self, Unpinned, first_use};
use super::{advice, base};
use crate::build::make_plan;
use crate::model::{ImageRequest, Lock, Locks, Plan, report};
use crate::net::{BuildCache, Download, Missing, Network};
use crate::sources::all_downloads;

/// Offline, it gives what kept it from making a pin.
pub fn pin(locks: &mut Locks, wanted: &mut ImageRequest, network: Network) -> Result<Missing> {
    let mut missing = Missing::default();
    if wanted.base.is_undescribed() {
        missing = first_use(locks, wanted, |need| matches!(need, Need::Image(..)), network)?;
        let (undescribed, lock) = (wanted.clone(), locks.merged());
        missing.note(base::describe(wanted, lock, network))?;
        // Pins outlast this build, so none may rest on what `--cache-from` says of the base.
        let is_open =
            |need: &Need| matches!(need, Need::Packages(..)) && !matches!(need.missing(lock), Ok(None));
        if network.cache.has_borrowed() && Need::all([&*wanted]).iter().any(is_open) {
            *wanted = undescribed;
            base::describe(wanted, lock, Network { cache: &BuildCache::new(network.store), ..network })?;
        }
    }
    first_use::warn_of_stale_lock(locks, wanted);
    missing.0.extend(pin_or_do_without(locks, wanted, |need| !matches!(need, Need::Toolkit(..)), network)?.0);
    let lock = locks.merged();
    if missing.0.is_empty() {
        base::warnings(wanted, lock).into_iter().for_each(report::warn);
    }
    advice::smaller_download(wanted, lock, network).into_iter().for_each(report::note);
    missing.0.extend(pin_or_do_without(locks, wanted, |need| matches!(need, Need::Toolkit(..)), network)?.0);
    Ok(missing)
}

/// A lock that an earlier release made still serves, without what the recipes have gained since.
fn pin_or_do_without(
    locks: &mut Locks,
    wanted: &mut ImageRequest,
    due: fn(&Need) -> bool,
    network: Network,
) -> Result<Missing> {
    let outcome = first_use(locks, wanted, due, network);
    let is_lacking =
        outcome.as_ref().map_or_else(|error| error.is::<Unpinned>(), |missing| !missing.0.is_empty());
    if let Some((earlier, added)) = wanted.without_additions().filter(|_| is_lacking)
        && first_use(locks, &earlier, due, network).is_ok_and(|missing| missing.0.is_empty())
    {
        let (added, command) = (added.join(", "), first_use::lock_command(locks, wanted));
        report::warn(format_args!(
            "the image is built without {added}, since the lock predates them; `{command}` adds them"
        ));
        *wanted = earlier;
        return Ok(Missing::default());
    }
    outcome
}

/// Offline, a mirror folder or cache that an earlier release filled still serves, in the same way.
pub fn plan(wanted: &ImageRequest, lock: &Lock, network: Network) -> Result<Plan> {
    let Network { store, fetcher, .. } = network;
    let whole = make_plan(wanted, lock, store)?;
    let absent =
        |plan: &Plan| all_downloads(plan).into_iter().filter(|it| !fetcher.is_on_disk(it)).collect_vec();
    let lacking = if fetcher.is_offline() { absent(&whole) } else { Vec::new() };
    let Some((earlier, added)) = wanted.without_additions().filter(|_| !lacking.is_empty()) else {
        return Ok(whole);
    };
    let earlier = make_plan(&earlier, lock, store)?;
    let is_addition = |download: &Download| earlier.pins().all(|pin| pin.file != download.pin.file);
    let (additions, rest): (Vec<_>, Vec<_>) = lacking.into_iter().partition(is_addition);
    if fetcher.fetch(&additions).is_ok() || fetcher.fetch(&rest).is_err() {
        return Ok(whole);
    }
    report::warn(format_args!(
        "the image is built without {}, since the cache or --mirror predates them; `cudaimg fetch` adds them",
        added.join(", ")
    ));
    Ok(earlier)
}
