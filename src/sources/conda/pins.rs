//! The lock's set of conda packages.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::origin::download;
use super::package::Package;
use super::solver;
use crate::model::conda::{Channel, check_fit};
use crate::model::{Conda, ImageRequest, Lock, Pin, PinSet, Table, Version};
use crate::net::{Fetcher, Network};
use crate::sources::base_versions::glibc_of;
use crate::sources::package_set::{PackageNeed, PackageResolver};
use crate::sources::source::Reason;

/// The line of a set that holds the glibc that it was solved for.
const GLIBC: &str = "?glibc";

/// The pinned environment; `None` if the recipe has no conda packages.
pub fn pinned(request: &ImageRequest, lock: &Lock) -> Result<Option<Conda>> {
    let Some(set) = request.conda_set() else { return Ok(None) };
    let pins = &lock.set(Table::Conda, &set).pins;
    ensure!(!pins.is_empty(), request.not_pinned("the conda packages"));
    Ok(Some(Conda { packages: pins.iter().cloned().sorted_by(|a, b| a.name.cmp(&b.name)).collect() }))
}

pub struct CondaPackages;

impl PackageResolver for CondaPackages {
    fn table(&self) -> Table {
        Table::Conda
    }

    fn set_name(&self, request: &ImageRequest) -> Option<String> {
        request.conda_set()
    }

    fn missing(&self, need: &PackageNeed, set: &PinSet, _: &Lock) -> Option<(String, Reason)> {
        let solved_for = set.without_file.get(GLIBC).and_then(|line| line.first()?.parse::<Version>().ok());
        let change = match solved_for.zip(need.requests[0].base.spec.glibc.as_ref()) {
            Some((pinned, own)) if *own < pinned => format!(" (the base has glibc {own}, not {pinned})"),
            _ if set.pins.is_empty() => String::new(),
            _ => return None,
        };
        Some((format!("these conda packages{change}"), Reason::Missing))
    }

    /// The base's packages must be pinned first, because they decide the glibc.
    fn resolve(
        &self,
        need: &PackageNeed,
        _: &PinSet,
        lock: &Lock,
        network: Network,
        update: bool,
    ) -> Result<PinSet> {
        let request = &need.requests[0];
        let conda = request.conda.as_deref().context("the recipe has no `[conda]`")?;
        let (cuda, platform, glibc) =
            (&request.loaded.version, request.platform, glibc_of(request, lock, network)?);
        let mut pins = conda.pins.clone();
        if pins.is_empty() {
            let (start, end) = (format!("{} ", request.base.name), format!(" {platform}"));
            let earlier = lock
                .conda
                .iter()
                .filter(|(name, _)| !update && name.starts_with(&start) && name.ends_with(&end));
            let preferred = earlier.flat_map(|(_, set)| set.pins.clone()).collect_vec();
            pins = solver::solve(conda, platform, (&glibc, cuda), &preferred, network.fetcher)?;
        }
        check_fit(&pins, cuda)?;
        let mut set = PinSet::of(completed(pins, &conda.channels, network.fetcher)?);
        set.without_file.insert(GLIBC.into(), vec![glibc.to_string()]);
        Ok(set)
    }
}

/// Sorts the pins, and downloads those whose size or SHA-256 is unknown.
pub fn completed(mut pins: Vec<Pin>, channels: &[Channel], fetcher: &Fetcher) -> Result<Vec<Pin>> {
    pins.sort_by(|a, b| a.name.cmp(&b.name));
    let incomplete = pins.iter_mut().filter(|pin| pin.size.and(pin.sha256).is_none()).collect_vec();
    let files =
        fetcher.fetch_unpinned(&incomplete.iter().map(|pin| download(pin, channels)).collect_vec())?;
    for (pin, file) in incomplete.into_iter().zip(files) {
        let needs = Package::open(&file.path, pin)?.needs();
        *pin = Pin { md5: None, needs, ..file.complete_pin(pin) };
    }
    Ok(pins)
}
