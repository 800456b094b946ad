//! `cudaimg lock`: the lock that some recipes need, made from the one that they have.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use super::first_use::is_for_want_of_network;
use super::need::{MissingPins, Need};
use crate::model::{
    ImageRequest, LoadedRecipe, Lock, Locks, PinSet, Platform, Selection, SourceKind, Table, recipe,
    user_lock_path,
};
use crate::net::Network;
use crate::sources::{PackageNeed, Packages, Reason, has_own_runfiles, pin_own_runfiles};
use crate::util::report;

pub struct Relock {
    /// The lock's file; the shipped lock has none.
    pub path: Option<PathBuf>,
    pub old: Lock,
    scope: Scope,
    wanted: Vec<ImageRequest>,
    /// All the pins that a build would see.
    merged: Lock,
    _claim: Option<File>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// Every shipped recipe, less what is left to first use.
    Shipped,
    /// All that one recipe needs, and nothing else.
    BesideRecipe,
    /// All that one recipe needs, beside what the file has for others.
    GivenFile,
    /// What the shipped lock lacks for one recipe.
    User,
}

impl Relock {
    /// For every source, platform and add-on of every shipped recipe.
    pub fn shipped(locks: Locks) -> Result<Self> {
        let mut requests = Vec::new();
        for loaded in recipe::shipped()? {
            let addons = loaded.components().into_iter().filter(|(_, component)| component.is_addon());
            let mut choices = vec![Vec::new()];
            for (name, addon) in addons {
                choices.extend(addon.older_releases.iter().map(|release| vec![format!("{name}={release}")]));
                choices[0].push(name);
            }
            for (source, with) in SourceKind::SELECTABLE.into_iter().rev().cartesian_product(choices) {
                for platform in loaded.recipe.platforms_of(source) {
                    let (flavor, with) = (Some(loaded.recipe.fullest_flavor(source)), with.clone());
                    let selection = Selection {
                        source: Some(source),
                        flavor,
                        platforms: vec![platform],
                        with,
                        ..Selection::default()
                    };
                    requests.extend(ImageRequest::all(&loaded, &selection)?);
                }
            }
        }
        // A base that is no version's own is pinned too, unless it is an image.
        let newest = recipe::load("current")?;
        for (base, platform) in
            recipe::shipped_base_names().cartesian_product(newest.recipe.wheels.platforms.clone())
        {
            if newest.base_named(base)?.is_some_and(|base| base.images.is_empty()) {
                let (base, with) = (Some(base.to_owned()), vec!["gl".to_owned()]);
                requests.extend(ImageRequest::all(
                    &newest,
                    &Selection { base, with, platforms: vec![platform], ..Selection::default() },
                )?);
            }
        }
        let merged = locks.merged().clone();
        let (path, old) = locks.own.map_or((None, Lock::shipped()), |own| (Some(own.path), own.lock));
        Ok(Self { path, old, scope: Scope::Shipped, wanted: requests, merged, _claim: None })
    }

    /// `will_write` keeps other processes from changing the user's lock meanwhile.
    pub fn recipe(
        loaded: &LoadedRecipe,
        selection: &Selection,
        mut locks: Locks,
        will_write: bool,
    ) -> Result<Self> {
        let claim = (will_write && locks.own.is_none()).then(|| locks.claim_user_lock()).transpose()?;
        let selection =
            &Selection { preferred_sources: locks.preferred_sources(loaded), ..selection.clone() };
        let merged = locks.merged().clone();
        let (scope, path, old) = match locks.own {
            Some(own) if own.is_beside_recipe => (Scope::BesideRecipe, own.path, own.lock),
            Some(own) => (Scope::GivenFile, own.path, own.lock),
            None => (Scope::User, user_lock_path()?, locks.user().clone()),
        };
        let mut wanted = ImageRequest::all(loaded, selection)?;
        if scope == Scope::BesideRecipe && selection.from.is_empty() && loaded.recipe.platforms.is_empty() {
            // A platform that a colleague has added is kept up to date, not dropped.
            let platforms = Platform::ALL.into_iter().filter(|platform| {
                old.tables()
                    .iter()
                    .flat_map(|(_, sets)| sets.keys())
                    .any(|set| set.ends_with(&platform.to_string()))
            });
            let also = platforms.map(|platform| Selection { platforms: vec![platform], ..selection.clone() });
            wanted.extend(also.filter_map(|selection| ImageRequest::all(loaded, &selection).ok()).flatten());
        }
        Ok(Self { path: Some(path), old, scope, wanted, merged, _claim: claim })
    }

    /// The old lock, with the files of `--from` in place of the recipe's runfiles.
    pub fn with_own_runfiles(&self) -> Result<Lock> {
        let mut new = self.old.clone();
        for need in &Need::all(&self.wanted) {
            if let Need::Toolkit(pinner, runfiles) = need
                && pinner.table() == Table::Runfiles
            {
                need.put(&mut new, pin_own_runfiles(&runfiles.request)?);
            }
        }
        Ok(new)
    }

    /// The new lock, and what it leaves open. With no network, nothing leaves this machine.
    pub fn run(&self, network: Option<Network>, update: bool) -> Result<(Lock, Vec<MissingPins>)> {
        let keeps_others = matches!(self.scope, Scope::GivenFile | Scope::User);
        let mut new = if keeps_others { self.old.clone() } else { Lock::default() };
        if self.scope == Scope::BesideRecipe {
            // Only `--from` made these, and nothing could make them again.
            new.runfiles = self.old.runfiles.clone();
            new.runfiles.retain(|_, set| has_own_runfiles(set));
        }
        let (mut work, needs) = (self.merged.clone(), Need::all(&self.wanted));
        let mut gaps = self.pin(needs.clone(), network, &|_| update, &mut work, &mut new)?;
        // Only the pinned Python packages tell which further components they load.
        if self.wanted.iter().any(|request| request.python.is_some()) {
            let fuller: Vec<_> =
                self.wanted.iter().map(|it| it.with_python_components(&work)).try_collect()?;
            let is_due = |need: &Need| update && needs.iter().all(|done| done.name() != need.name());
            let mut of_toolkit = Need::all(&fuller);
            of_toolkit.retain(|need| matches!(need, Need::Toolkit(..)));
            gaps.extend(self.pin(of_toolkit, network, &is_due, &mut work, &mut new)?);
        }
        Ok((new, gaps.into_iter().unique().collect()))
    }

    /// Pins `needs` in `work`, copies them to `new`, and gives what stays open.
    fn pin(
        &self,
        needs: Vec<Need>,
        network: Option<Network>,
        is_to_update: &dyn Fn(&Need) -> bool,
        work: &mut Lock,
        new: &mut Lock,
    ) -> Result<Vec<MissingPins>> {
        let mut gaps = Vec::new();
        for mut need in needs {
            let mut update = is_to_update(&need) && self.prepare_update(&need, work);
            self.tidy(&mut need, work)?;
            if let Some(network) = network.filter(|_| update || !need.is_in(&self.old)) {
                update &= !self.add_security_updates(&mut need, work, network)?;
            }
            let gap = need.missing(work)?;
            let is_for_later =
                self.scope == Scope::Shipped && gap.as_ref().is_some_and(|gap| gap.why != Reason::Missing);
            let network = network.filter(|_| (gap.is_some() || update) && !is_for_later);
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

    /// Resolves a set of packages anew if it lacks security updates, and tells whether it did.
    /// The shipped lock never has them, and the user's lock cannot override the shipped one.
    fn add_security_updates(&self, need: &mut Need, work: &mut Lock, network: Network) -> Result<bool> {
        let set = need.pins(work)?;
        let lacks_them =
            |packages: &PackageNeed| Packages::of(&packages.requests[0]).lacks_security_updates(set);
        if !matches!(&*need, Need::Packages(_, packages) if need.is_system_packages() && lacks_them(packages))
        {
            return Ok(false);
        }
        if matches!(self.scope, Scope::BesideRecipe | Scope::GivenFile) {
            match need.resolve(work, network, true) {
                Err(error) if network.fetcher.is_offline() && is_for_want_of_network(&error) => {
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

    /// Whether the lock is complete in spite of this gap. A recipe's own lock leaves nothing to first use.
    pub fn allows(&self, gap: &MissingPins) -> bool {
        gap.why != Reason::Missing && matches!(self.scope, Scope::Shipped | Scope::User)
    }

    /// Whether `--update` resolves this anew. One recipe's wheels move to the shipped ones instead,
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

    /// Brings a set in line with the recipe as far as that takes no network.
    fn tidy(&self, need: &mut Need, work: &mut Lock) -> Result<()> {
        let set = need.pins(work)?;
        let tidied = match need {
            Need::Packages(resolver, packages) => {
                packages.is_shared = matches!(self.scope, Scope::GivenFile | Scope::User);
                resolver.pruned(packages, set)
            }
            // The shipped recipes are all that the shipped lock serves, so what none of them names can go.
            Need::Toolkit(pinner, need) if self.scope == Scope::Shipped => {
                pinner.tidy(need, &set.filtered(|name| need.names.contains(name)))
            }
            Need::Toolkit(pinner, need) => pinner.tidy(need, set),
            Need::Image(..) => return Ok(()),
        };
        if tidied != *PinSet::EMPTY {
            need.put(work, tidied);
        }
        Ok(())
    }
}
