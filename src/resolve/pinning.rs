//! Pins a request. The system goes first, so that its faults are reported before the toolkit is downloaded.

use anyhow::Result;

use super::base;
use super::pins::Need;
use super::pins::added_packages::pin_added_packages;
use super::pins::first_use::{pin_on_first_use, warn_of_stale_lock};
use super::planner::make_plan;
use super::steps::as_builder;
use crate::model::{ImageRequest, Lock, Locks, Plan};
use crate::net::{BuildCache, Missing, Network};
use crate::util::report;

/// Makes the pins that `request` lacks. Offline, the result lists what was missing for them.
pub fn pin(locks: &mut Locks, request: &mut ImageRequest, network: Network) -> Result<Missing> {
    let mut missing = Missing::default();
    *request = request.with_python_builders(request.python_pins(locks.merged()))?;
    for builder in request.builders.values_mut() {
        missing.0.extend(pin(locks, builder, network)?.0);
    }
    if request.base.is_undescribed() {
        missing
            .0
            .extend(pin_on_first_use(locks, request, |need| matches!(need, Need::Image(..)), network)?.0);
        let (undescribed, lock) = (request.clone(), locks.merged());
        missing.note(base::describe(request, lock, network))?;
        // Pins outlast this build, so they must not rely on the base's files from `--cache-from`.
        let is_unpinned = |need: &Need| need.is_system_packages() && !matches!(need.missing(lock), Ok(None));
        if network.cache.has_used_remote() && Need::all([&*request]).iter().any(is_unpinned) {
            *request = undescribed;
            base::describe(request, lock, Network { cache: &BuildCache::new(network.store), ..network })?;
        }
    }
    pin_added_packages(locks, request, network)?;
    missing.0.extend(pin_on_first_use(locks, request, |need| !matches!(need, Need::Toolkit(..)), network)?.0);
    let lock = locks.merged();
    *request = request.with_python_components(lock)?;
    warn_of_stale_lock(locks, request);
    if missing.0.is_empty() {
        base::warnings(request, lock).into_iter().for_each(report::warn);
    }
    missing.0.extend(pin_on_first_use(locks, request, |need| matches!(need, Need::Toolkit(..)), network)?.0);
    Ok(missing)
}

/// Plans a builder that is needed while a lock is being made, and adds the pins that `lock` lacks for it.
pub fn plan_builder(mut request: ImageRequest, lock: &mut Lock, network: Network) -> Result<Plan> {
    if request.base.is_undescribed() {
        base::describe(&mut request, lock, network)?;
    }
    for need in Need::all([&request]) {
        if need.missing(lock)?.is_some() {
            need.resolve(lock, network, false)?;
        }
    }
    make_plan(&request, lock, network.store).map(as_builder)
}
