//! Pins the packages of `--packages`, which are the user's own and so stay out of a project's lock.

use anyhow::Result;

use super::need::Need;
use crate::model::{ImageRequest, Locks, Sha256, Table, user_lock_path};
use crate::net::Network;
use crate::util::report;

/// Extends the request's set of system packages for this build. The user's lock keeps the extended set,
/// under a name that changes with the set that was extended.
pub fn pin_added_packages(locks: &mut Locks, request: &ImageRequest, network: Network) -> Result<()> {
    let (added, name) = (&request.added_packages, request.deb_set());
    if added.is_empty() || locks.locked {
        return Ok(());
    }
    let mut lock = locks.merged().clone();
    let (own, set) = (&request.loaded.recipe.packages, lock.set(Table::Debs, &name));
    // The recipe's own packages are for `cudaimg lock` to pin.
    if added.iter().all(|name| set.has(name))
        || own.iter().any(|name| !set.has(name) && !added.contains(name))
    {
        return Ok(());
    }
    let Some(mut need) = Need::all([request]).into_iter().find(Need::is_system_packages) else {
        return Ok(());
    };
    if let Need::Packages(_, packages) = &mut need {
        packages.is_shared = true;
    }
    let key = Sha256::of_json(&(set.lines(), &request.base.package_groups))?;
    let stored = format!("packages {:.12} {}", key.to_string(), request.platform);

    let _claim = locks.claim_user_lock()?;
    if let Some(extended) = locks.user().debs.get(&stored) {
        need.put(&mut lock, extended.clone());
    }
    if need.missing(&lock)?.is_some() {
        need.resolve(&mut lock, network, false)?;
        locks.user_mut().debs.insert(stored, lock.set(Table::Debs, &name).clone());
        let path = user_lock_path()?;
        locks.user().write(&path)?;
        report::note(format_args!(
            "First use: recorded the packages {} in {}",
            added.join(", "),
            path.display()
        ));
    }
    locks.override_with(&name, lock.set(Table::Debs, &name).clone());
    Ok(())
}
