//! `cudaimg lock`: makes the lock that some recipes need from the lock that they have.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use itertools::{Itertools, iproduct};

use super::first_use::is_caused_by_offline;
use super::need::{MissingPins, Need};
use crate::model::{
    ImageRequest, LoadedRecipe, Lock, Locks, PinSet, Platform, STEP_PACKAGES, Selection, SourceKind, Table,
    Version, recipe, user_lock_path,
};
use crate::net::Network;
use crate::sources::python::earlier_sets;
use crate::sources::{CallBackend, PackageNeed, Packages, Reason, has_own_runfiles, pin_own_runfiles};
use crate::util::report;

pub struct Relock {
    /// The lock's file; the shipped lock has none.
    pub path: Option<PathBuf>,
    pub old: Lock,
    /// Without this, no Python package that needs its build backend can be locked.
    pub call_backend: Option<CallBackend>,
    scope: Scope,
    pub requests: Vec<ImageRequest>,
    /// All the pins that a build would see.
    merged: Lock,
    _claim: Option<File>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// The lock pins every shipped recipe, except what is left to first use.
    Shipped,
    /// The lock pins one recipe, and nothing else.
    BesideRecipe,
    /// The lock pins one recipe, and keeps its pins for other recipes.
    GivenFile,
    /// The lock pins what the shipped lock lacks for one recipe.
    User,
}

impl Relock {
    /// Covers every source, platform and add-on of every shipped recipe.
    pub fn shipped(locks: Locks) -> Result<Self> {
        let mut requests = Vec::new();
        for loaded in recipe::shipped()? {
            let addons = loaded.components().into_iter().filter(|(_, component)| component.is_addon());
            let mut choices = vec![Vec::new()];
            for (name, addon) in addons {
                choices.extend(addon.older_releases.iter().map(|release| vec![format!("{name}={release}")]));
                choices[0].push(name);
            }
            for &source in SourceKind::SELECTABLE.iter().rev() {
                let flavor = loaded.recipe.fullest_flavor(source);
                for (with, platform) in iproduct!(choices.clone(), loaded.recipe.platforms_of(source)) {
                    let selection = Selection { with, ..Selection::of(source, flavor, platform) };
                    requests.extend(ImageRequest::all(&loaded, &selection)?);
                }
            }
        }
        // The bases that no version uses by default are pinned too, except for images.
        let mut newest = recipe::load("current")?;
        newest.recipe.extra_groups = vec![STEP_PACKAGES];
        for (base, &platform) in iproduct!(recipe::shipped_base_names(), &newest.recipe.wheels.platforms) {
            if newest.base_named(base)?.is_some_and(|base| base.images.is_empty()) {
                let (base, with) = (Some(base.to_owned()), vec!["gl".to_owned()]);
                let selection = Selection { base, with, platforms: vec![platform], ..Selection::default() };
                requests.extend(ImageRequest::all(&newest, &selection)?);
            }
        }
        let merged = locks.merged().clone();
        let (path, old) = locks.own.map_or((None, Lock::shipped()), |own| (Some(own.path), own.lock));
        Ok(Self { path, old, scope: Scope::Shipped, requests, merged, call_backend: None, _claim: None })
    }

    /// `across` is the recipe on other versions. `will_write` keeps other processes from changing the user's lock meanwhile.
    pub fn recipe(
        loaded: &LoadedRecipe,
        across: Option<Vec<LoadedRecipe>>,
        selection: &Selection,
        mut locks: Locks,
        will_write: bool,
    ) -> Result<Self> {
        let claim = (will_write && locks.own.is_none()).then(|| locks.claim_user_lock()).transpose()?;
        let others = across.map_or_else(|| other_versions(loaded, &locks), Ok)?;
        let recipes = std::iter::once(loaded).chain(&others).unique_by(|loaded| loaded.version.series());
        let select =
            |loaded| Selection { preferred_sources: locks.preferred_sources(loaded), ..selection.clone() };
        let selections = recipes.map(|loaded| (loaded, select(loaded))).collect_vec();
        let merged = locks.merged().clone();
        let (scope, path, old) = match locks.own {
            Some(own) if own.is_beside_recipe => (Scope::BesideRecipe, own.path, own.lock),
            Some(own) => (Scope::GivenFile, own.path, own.lock),
            None => (Scope::User, user_lock_path()?, locks.user().clone()),
        };
        let mut requests = Vec::new();
        for (loaded, selection) in &selections {
            requests.extend(ImageRequest::all(loaded, selection)?);
        }
        if scope == Scope::BesideRecipe && selection.from.is_empty() && loaded.recipe.platforms.is_empty() {
            // A platform that a colleague has added is kept up to date, not dropped.
            let tables = old.tables();
            for (platform, (loaded, selection)) in iproduct!(Platform::ALL, &selections) {
                if tables
                    .iter()
                    .flat_map(|(_, sets)| sets.keys())
                    .any(|set| set.ends_with(&platform.to_string()))
                {
                    let selection = Selection { platforms: vec![platform], ..selection.clone() };
                    requests.extend(ImageRequest::all(loaded, &selection).unwrap_or_default());
                }
            }
        }
        Ok(Self { path: Some(path), old, scope, requests, merged, call_backend: None, _claim: claim })
    }

    /// The old lock, with the files of `--from` in place of the recipe's runfiles.
    pub fn with_own_runfiles(&self) -> Result<Lock> {
        let mut new = self.old.clone();
        for need in &Need::all(&self.requests) {
            if let Need::Toolkit(pinner, runfiles) = need
                && pinner.table() == Table::Runfiles
            {
                need.put(&mut new, pin_own_runfiles(&runfiles.request)?);
            }
        }
        Ok(new)
    }

    /// Returns the new lock, and what it leaves unpinned. Without `network`, nothing is resolved.
    pub fn run(&self, network: Option<Network>, update: bool) -> Result<(Lock, Vec<MissingPins>)> {
        let mut new = if self.is_shared() { self.old.clone() } else { Lock::default() };
        if self.scope == Scope::BesideRecipe {
            // The pins of a user's own runfiles are kept, since only `--from` can make them.
            new.runfiles = self.old.runfiles.clone();
            new.runfiles.retain(|_, set| has_own_runfiles(set));
            // The outputs of steps are pinned last, since they depend on every other pin.
            let steps = self.requests.iter().flat_map(|request| &request.loaded.recipe.steps);
            let names = steps.filter(|step| step.network).map(|step| &step.name).collect_vec();
            new.steps = self.old.steps.clone();
            new.steps.retain(|_, set| set.pins.iter().any(|pin| names.contains(&&pin.name)));
        }
        // The builders of the earlier Python packages keep their pins, since they are likely to be needed again.
        let with_earlier_builders = |request: &ImageRequest| {
            let earlier = earlier_sets(request, &self.old).into_iter().next();
            let earlier = earlier.filter(|_| request.python.is_some() && !self.is_shared());
            request.with_python_builders(earlier.unwrap_or(request.python_pins(&self.merged)))
        };
        let requests: Vec<_> = self.requests.iter().map(with_earlier_builders).try_collect()?;
        let (mut work, needs) = (self.merged.clone(), Need::all(&requests));
        let mut gaps = self.pin(needs.clone(), network, &|_| update, &mut work, &mut new)?;
        // Only the pinned Python packages tell which builders and further components they need.
        if self.requests.iter().any(|request| request.python.is_some()) {
            let fuller: Vec<_> =
                self.requests.iter().map(|request| request.with_python_components(&work)).try_collect()?;
            let should_update = |need: &Need| update && needs.iter().all(|done| done.name() != need.name());
            let builders = |requests: &[ImageRequest]| {
                let all = requests.iter().flat_map(ImageRequest::with_builders);
                all.flat_map(|request| request.builders.keys().cloned()).collect_vec()
            };
            let (mut later, has_other_builders) =
                (Need::all(&fuller), builders(&fuller) != builders(&requests));
            later.retain(|need| {
                matches!(need, Need::Toolkit(..)) || has_other_builders && need.table() != Some(Table::Python)
            });
            gaps.extend(self.pin(later, network, &should_update, &mut work, &mut new)?);
        }
        Ok((new, gaps.into_iter().unique().collect()))
    }

    /// Pins `needs` in `work`, copies them to `new`, and returns what stays unpinned.
    fn pin(
        &self,
        needs: Vec<Need>,
        network: Option<Network>,
        should_update: &dyn Fn(&Need) -> bool,
        work: &mut Lock,
        new: &mut Lock,
    ) -> Result<Vec<MissingPins>> {
        let mut gaps = Vec::new();
        for mut need in needs {
            let mut update = should_update(&need) && self.prepare_update(&need, work);
            self.tidy(&mut need, work)?;
            if let Some(network) = network.filter(|_| update || !need.is_in(&self.old)) {
                update &= !self.add_security_updates(&mut need, work, network)?;
            }
            let gap = need.missing(work)?;
            let is_for_later =
                self.scope == Scope::Shipped && gap.as_ref().is_some_and(|gap| gap.why != Reason::Missing);
            let network =
                network.filter(|_| (gap.is_some() || update || need.is_dynamic(work)) && !is_for_later);
            match network {
                Some(network) => need.resolve(work, network, update)?,
                None => gaps.extend(gap),
            }
            if network.is_some() || self.scope != Scope::User {
                need.copy(work, new);
            }
        }
        Ok(gaps)
    }

    /// Resolves a set of packages again if it lacks security updates, and returns whether it did.
    /// The shipped lock never has the updates, and the user's lock cannot override the shipped one.
    fn add_security_updates(&self, need: &mut Need, work: &mut Lock, network: Network) -> Result<bool> {
        let set = need.pins(work)?;
        let lacks_updates =
            |packages: &PackageNeed| Packages::of(&packages.requests[0]).lacks_security_updates(set);
        if !matches!(&*need, Need::Packages(_, packages) if need.is_system_packages() && lacks_updates(packages))
        {
            return Ok(false);
        }
        if matches!(self.scope, Scope::BesideRecipe | Scope::GivenFile) {
            match need.resolve(work, network, true) {
                Err(error) if network.fetcher.is_offline() && is_caused_by_offline(&error) => {
                    report::warn(format_args!(
                        "--offline, and no --mirror has their index, so {} gets no security updates; \
                         `cudaimg lock --update` adds them where there is a network",
                        need.name()
                    ));
                }
                resolved => return resolved.map(|()| true),
            }
        }
        if let Need::Packages(_, packages) = need {
            packages.skips_security_updates = true;
        }
        Ok(false)
    }

    /// Whether the lock also holds the pins of other recipes.
    pub fn is_shared(&self) -> bool {
        matches!(self.scope, Scope::GivenFile | Scope::User)
    }

    /// Whether the old lock has pins that cannot be checked without resolving them again.
    pub fn is_dynamic(&self) -> bool {
        Need::all(&self.requests).iter().any(|need| need.is_dynamic(&self.merged))
    }

    /// Whether the lock is complete in spite of this gap. A recipe's own lock leaves nothing to first use.
    pub fn allows(&self, gap: &MissingPins) -> bool {
        gap.why != Reason::Missing && matches!(self.scope, Scope::Shipped | Scope::User)
    }

    /// Whether `--update` resolves this need again. A recipe's wheels move to the shipped pins instead,
    /// which saves downloading them all. The user's lock cannot override shipped pins.
    fn prepare_update(&self, need: &Need, work: &mut Lock) -> bool {
        let shipped = Lock::shipped();
        match need {
            Need::Toolkit(pinner, _) if !pinner.can_update() => false,
            _ if self.scope == Scope::User => !need.is_in(&shipped),
            Need::Toolkit(..) if self.scope != Scope::Shipped && need.is_in(&shipped) => {
                need.copy(&shipped, work);
                false
            }
            _ => true,
        }
    }

    /// Brings a set in line with the recipe, as far as that is possible without the network.
    fn tidy(&self, need: &mut Need, work: &mut Lock) -> Result<()> {
        let set = need.pins(work)?;
        let tidied = match need {
            Need::Packages(resolver, packages) => {
                (packages.is_shared, packages.call_backend) = (self.is_shared(), self.call_backend.clone());
                resolver.pruned(packages, set)
            }
            // The shipped lock serves only the shipped recipes, so a pin that none of them names is dropped.
            Need::Toolkit(pinner, need) if self.scope == Scope::Shipped => {
                pinner.tidy(need, &set.filtered(|name| need.names.contains(name)))
            }
            Need::Toolkit(pinner, need) => pinner.tidy(need, set),
            Need::Image(..) | Need::Address(..) => return Ok(()),
        };
        if tidied != *PinSet::EMPTY {
            need.put(work, tidied);
        }
        Ok(())
    }
}

/// The recipe on the versions that its lock keeps. A lock of one version follows the recipe when that moves on.
fn other_versions(loaded: &LoadedRecipe, locks: &Locks) -> Result<Vec<LoadedRecipe>> {
    let Some(own) = locks.own.as_ref().filter(|own| own.is_beside_recipe) else { return Ok(Vec::new()) };
    let (file, named) = recipe::split_version(&loaded.name);
    let sets =
        [&own.lock.runfiles, &own.lock.wheels, &own.lock.redist].into_iter().flat_map(|sets| sets.keys());
    let pinned = sets.filter_map(|set| Some(set.split(' ').next()?.parse::<Version>().ok()?.series()));
    let pinned = pinned.unique().collect_vec();
    if pinned.len() < 2 && named.is_none() {
        return Ok(Vec::new());
    }
    let own_version = recipe::load(file).ok().map(Ok);
    own_version
        .into_iter()
        .chain(pinned.iter().map(|series| recipe::load(&format!("{file}@{series}"))))
        .collect()
}
