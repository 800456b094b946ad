//! Decides which packages dpkg may treat as configured though no script has run, and in which order dpkg
//! installs the others.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use itertools::Itertools;

use super::dpkg::{self, UnpackedPackage};
use super::index::{Index, Relation};
use crate::model::{ImagePath, Plan};
use crate::oci::{Layer, RootFs};

/// These packages' scripts only handle upgrades, or make the alternatives, linker cache and TLS roots that a
/// build makes too.
const DONE_ON_ANY_BASE: &str = "ca-certificates cpp g++ gcc libc-bin libc6 libcrypt-dev libgcrypt20 \
    libgssapi-krb5-2 libselinux1 libssl1.1 libssl3 libssl3t64 mawk openssl";
/// `bootstrap` does the work of these packages' scripts. An end-to-end test compares the result with
/// debootstrap's.
const DONE_IN_A_NEW_SYSTEM: &str = "apt base-files base-passwd bash coreutils dash debconf debian-archive-keyring \
    debianutils dpkg gzip init-system-helpers libpam-modules libpam-modules-bin libpam-runtime libpam0g login \
    login.defs passwd perl-base tar tzdata usr-is-merged util-linux util-linux-extra";
/// These packages' scripts only handle upgrades, or register a service that no container starts.
const IDLE_WHEN_NEW: &str = "git perl pkg-config pkgconf procps";

/// Marks packages as installed, except those whose script has work left and all that depend on them.
/// The last `own` packages are the recipe's.
pub fn mark_configured(packages: &mut [UnpackedPackage], own: usize, plan: &Plan) -> Result<()> {
    let pending = pending(packages, own, plan)?;
    packages
        .iter_mut()
        .filter(|package| !pending.contains(&package.name))
        .for_each(UnpackedPackage::mark_installed);
    Ok(())
}

/// Whether any of the last `own` packages, which `layer` holds, has work for a script or a trigger.
pub fn have_work(
    packages: &[UnpackedPackage],
    own: usize,
    layer: &Layer,
    below: &RootFs,
    plan: &Plan,
) -> Result<bool> {
    let (pending, added) = (pending(packages, own, plan)?, &packages[packages.len() - own..]);
    let of_base = below.read("var/lib/dpkg/triggers/File")?;
    let interests = of_base.lines().chain(packages.iter().flat_map(UnpackedPackage::file_interests));
    let watched: BTreeSet<_> =
        interests.filter_map(|line| line.split(' ').next()).map(ImagePath::lexical).collect();
    // An older version in the base image must have its files removed.
    let status = below.read(dpkg::STATUS)?;
    let in_base: BTreeSet<_> = status.lines().filter_map(|line| line.strip_prefix("Package: ")).collect();
    Ok(added.iter().any(|package| pending.contains(&package.name) || in_base.contains(&*package.name))
        || layer.nodes.iter().any(|(path, _)| watched.contains(path)))
}

fn pending(packages: &[UnpackedPackage], own: usize, plan: &Plan) -> Result<BTreeSet<String>> {
    let also_done = if plan.system.image.is_none() { DONE_IN_A_NEW_SYSTEM } else { "" };
    let done: BTreeSet<_> = DONE_ON_ANY_BASE.split(' ').chain(also_done.split(' ')).collect();
    let index = dpkg::index_of(packages.iter(), plan.platform)?;
    let mut dependencies = Vec::new();
    for package in index.all() {
        dependencies
            .extend(meeting(&index, package.depends()?).into_iter().map(|other| (other, &package.pin.name)));
    }
    let needed_by = dependencies.into_iter().into_group_map();

    let (lower, added) = packages.split_at(packages.len() - if plan.system.scripts { own } else { 0 });
    let is_idle =
        |package: &UnpackedPackage| package.is_idle || IDLE_WHEN_NEW.split(' ').contains(&&*package.name);
    let with_work =
        lower.iter().filter(|package| package.has_script).chain(added.iter().filter(|new| !is_idle(new)));
    let mut waiting =
        with_work.map(|package| &package.name).filter(|name| !done.contains(name.as_str())).collect_vec();
    let mut pending = BTreeSet::new();
    while let Some(name) = waiting.pop() {
        if pending.insert(name.clone()) {
            waiting.extend(needed_by.get(name).into_iter().flatten());
        }
    }
    Ok(pending)
}

/// Orders packages after their dependencies. A new round starts where a package needs one of the current
/// round configured before it is unpacked.
pub fn rounds(packages: &[UnpackedPackage], plan: &Plan) -> Result<Vec<Vec<String>>> {
    let index = dpkg::index_of(packages.iter(), plan.platform)?;
    let mut unvisited = BTreeMap::from_iter(index.all().map(|package| (&package.pin.name, package)));
    let mut rounds = vec![Vec::new()];
    // Each name comes up twice: first to visit its dependencies, and then with its entry, to be placed.
    let mut waiting = unvisited.keys().rev().map(|&name| (name, None)).collect_vec();
    while let Some((name, visited)) = waiting.pop() {
        if let Some(package) = unvisited.remove(name) {
            waiting.push((name, Some(package)));
            waiting.extend(meeting(&index, package.depends()?).into_iter().rev().map(|other| (other, None)));
        } else if let Some(package) = visited {
            let first = meeting(&index, package.pre_depends()?);
            if rounds.last().is_some_and(|round| first.iter().any(|&other| round.contains(other))) {
                rounds.push(Vec::new());
            }
            rounds.last_mut().into_iter().for_each(|round| round.push(name.clone()));
        }
    }
    Ok(rounds)
}

/// The names of the packages that meet any of the relations.
fn meeting(index: &Index, relations: Vec<Vec<Relation>>) -> Vec<&String> {
    let met_by = |relation| index.best(&relation).into_iter().chain(index.providers(&relation));
    relations.into_iter().flatten().flat_map(met_by).map(|package| &package.pin.name).collect()
}
