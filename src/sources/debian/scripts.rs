//! Decides which packages dpkg may treat as configured, though no script has run.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;

use super::dpkg::{self, UnpackedPackage};
use crate::model::Plan;

/// These packages' scripts only handle upgrades, or make the alternatives, linker cache and TLS roots that a
/// build makes too.
const DONE_ON_ANY_BASE: &str = "ca-certificates cpp g++ gcc libc-bin libc6 libcrypt-dev libgcrypt20 \
    libgssapi-krb5-2 libselinux1 libssl1.1 libssl3 libssl3t64 mawk openssl";
/// `bootstrap` does the work of these packages' scripts. An end-to-end test compares the result with
/// debootstrap's.
const DONE_IN_A_NEW_SYSTEM: &str = "apt base-files base-passwd bash coreutils dash debconf debian-archive-keyring \
    debianutils dpkg gzip init-system-helpers libpam-modules libpam-modules-bin libpam-runtime libpam0g login \
    login.defs passwd perl-base tar tzdata usr-is-merged util-linux util-linux-extra";

/// Marks packages as installed, except those whose script has work left and all that depend on them.
pub fn mark_configured(packages: &mut [UnpackedPackage], plan: &Plan) -> Result<()> {
    let also_done = if plan.system.image.is_none() { DONE_IN_A_NEW_SYSTEM } else { "" };
    let done: BTreeSet<_> = DONE_ON_ANY_BASE.split(' ').chain(also_done.split(' ')).collect();
    let index = dpkg::index_of(packages.iter(), plan.platform)?;
    let mut dependencies = Vec::new();
    for package in index.all() {
        for relation in package.depends()?.concat() {
            let met_by = index.best(&relation).into_iter().chain(index.providers(&relation));
            dependencies.extend(met_by.map(|other| (&other.pin.name, &package.pin.name)));
        }
    }
    let needed_by = dependencies.into_iter().into_group_map();

    let unconfigured = packages.iter().filter(|package| package.has_script && !done.contains(&*package.name));
    let mut waiting = unconfigured.map(|package| package.name.clone()).collect_vec();
    let mut pending = BTreeSet::new();
    while let Some(name) = waiting.pop() {
        if pending.insert(name.clone()) {
            waiting.extend(needed_by.get(&name).into_iter().flatten().map(|&other| other.clone()));
        }
    }
    for package in packages.iter_mut().filter(|package| !pending.contains(&package.name)) {
        package.mark_installed();
    }
    Ok(())
}
