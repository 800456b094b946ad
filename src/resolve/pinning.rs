//! From a request to its pins: the system first, so that what is wrong with it is said before the toolkit is downloaded.

use anyhow::Result;

use super::base;
use super::pins::Need;
use super::pins::first_use::{self, first_use};
use crate::model::{ImageRequest, Locks};
use crate::net::{BuildCache, Missing, Network};
use crate::util::report;

/// Makes the pins that `wanted` lacks. Offline, the result lists what was missing for them.
pub fn pin(locks: &mut Locks, wanted: &mut ImageRequest, network: Network) -> Result<Missing> {
    let mut missing = Missing::default();
    if wanted.base.is_undescribed() {
        missing = first_use(locks, wanted, |need| matches!(need, Need::Image(..)), network)?;
        let (undescribed, lock) = (wanted.clone(), locks.merged());
        missing.note(base::describe(wanted, lock, network))?;
        // Pins outlast this build, so none may rest on what `--cache-from` says of the base.
        let is_open = |need: &Need| need.is_system_packages() && !matches!(need.missing(lock), Ok(None));
        if network.cache.has_used_remote() && Need::all([&*wanted]).iter().any(is_open) {
            *wanted = undescribed;
            base::describe(wanted, lock, Network { cache: &BuildCache::new(network.store), ..network })?;
        }
    }
    missing.0.extend(first_use(locks, wanted, |need| !matches!(need, Need::Toolkit(..)), network)?.0);
    let lock = locks.merged();
    *wanted = wanted.with_python_components(lock)?;
    first_use::warn_of_stale_lock(locks, wanted);
    if missing.0.is_empty() {
        base::warnings(wanted, lock).into_iter().for_each(report::warn);
    }
    missing.0.extend(first_use(locks, wanted, |need| matches!(need, Need::Toolkit(..)), network)?.0);
    Ok(missing)
}
