//! Chooses the Debian or Ubuntu packages that a lock pins.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::index::{Index, first_conflict};
use super::system::ImageSystem;
use super::{archive_index, dpkg, repositories, solver};
use crate::model::{
    BaseImage, Flavor, ImageName, ImagePath, ImageRequest, Lock, OWN_PACKAGES, PYTHON_HEADERS,
    PackageArchive, PackageGroup, Pin, PinSet, Platform, Repository, Table,
};
use crate::net::{Network, Offline};
use crate::oci::layer;
use crate::sources::base_image;
use crate::sources::package_set::{PackageNeed, PackageResolver};
use crate::sources::source::Reason;

/// This name marks a set that got security updates by default, so that packages added later get them too.
const SECURITY: &str = "?security";

pub struct DebianPackages;

impl PackageResolver for DebianPackages {
    fn table(&self) -> Table {
        Table::Debs
    }

    fn set_name(&self, request: &ImageRequest) -> Option<String> {
        (!request.base.package_groups.is_empty()).then(|| request.deb_set())
    }

    fn missing(&self, need: &PackageNeed, set: &PinSet, _: &Lock) -> Option<(String, Reason)> {
        Packages::of_need(need, set).missing(set)
    }

    fn resolve(
        &self,
        need: &PackageNeed,
        set: &PinSet,
        lock: &Lock,
        network: Network,
        update: bool,
    ) -> Result<PinSet> {
        let packages = Packages::of_need(need, set);
        // Offline, the lock may still lack the tag's digest.
        let pinned =
            |tag: &ImageName| base_image::pinned(tag, lock)?.ok_or_else(|| anyhow!(Offline(tag.to_string())));
        let image = packages.image.as_ref().map(pinned).transpose()?;
        let resolved = packages.resolve(network, lock, image.as_ref(), set, update);
        resolved.with_context(|| format!("cannot resolve the packages of {}", need.set))
    }

    fn pruned(&self, need: &PackageNeed, set: &PinSet) -> PinSet {
        if need.is_shared { set.clone() } else { Packages::of_need(need, set).pruned(set) }
    }
}

/// The packages that one set of a lock must pin.
pub struct Packages {
    /// The base's archive; `None` if it must be read from the base image.
    archive: Option<PackageArchive>,
    repositories: Vec<Repository>,
    /// The recipe's choice. By default a new or updated set takes security updates, and others do not change.
    security_updates: Option<bool>,
    platform: Platform,
    image: Option<ImageName>,
    /// The groups, lowest layer first.
    groups: Vec<Group>,
}

#[derive(PartialEq)]
struct Group {
    names: Vec<String>,
    /// Whether this build needs the group. Any other group stays in a set that already has it.
    is_selected: bool,
    /// Whether these are the recipe's own `packages`, which only `cudaimg lock` resolves.
    is_own: bool,
}

impl Packages {
    fn of_need(need: &PackageNeed, set: &PinSet) -> Self {
        let mut packages = Self::of(&need.requests[0]);
        for group in need.requests[1..].iter().flat_map(|request| Self::of(request).groups) {
            if !packages.groups.contains(&group) {
                packages.groups.push(group);
            }
        }
        if need.is_shared {
            packages.keep_all_of(set);
        }
        if need.skips_security_updates {
            packages.security_updates = Some(false);
        }
        packages
    }

    pub fn of(request: &ImageRequest) -> Self {
        let ImageRequest { loaded, base, platform, .. } = request;
        let archive = base.spec.archive.clone();
        let position =
            |name: &str| Flavor::ALL.iter().position(|flavor| flavor.name() == name).unwrap_or(usize::MAX);
        let of_base = base.spec.packages.iter().map(|(name, names)| (name.as_str(), names));
        let groups = of_base
            .sorted_by_key(|(name, _)| position(name))
            .chain([(OWN_PACKAGES, &loaded.recipe.packages)]);
        let groups = groups.map(|(name, names)| Group {
            names: names.clone(),
            // Python's headers are pinned for any flavour, because `test` builds devel from the same lock.
            is_selected: name == PYTHON_HEADERS.0 && request.python.is_some()
                || base.package_groups.iter().any(|(chosen, _)| chosen == name),
            is_own: name == OWN_PACKAGES,
        });
        let (security_updates, image) = (loaded.recipe.security_updates, base.image.clone());
        Self {
            archive,
            repositories: base.repositories.clone(),
            security_updates,
            platform: *platform,
            image,
            groups: groups.collect(),
        }
    }

    /// The selected packages and dependencies that `set` lacks.
    fn missing(&self, set: &PinSet) -> Option<(String, Reason)> {
        if self.has_unwanted_security_updates(set) {
            return Some(("the packages without security updates".into(), Reason::Missing));
        }
        let missing = self.selected_in(set).into_iter().filter(|name| !set.has(name)).collect_vec();
        let mut own = self.groups.iter().filter(|group| group.is_own).flat_map(|group| &group.names);
        let is_first_use = self.image.is_some() && !own.any(|name| missing.contains(&name.as_str()));
        let reason = if is_first_use { Reason::FirstUse } else { Reason::Missing };
        reason.of("the packages", &missing)
    }

    /// Whether resolving anew would add security updates that `set` lacks.
    pub fn lacks_security_updates(&self, set: &PinSet) -> bool {
        self.archive.as_ref().is_some_and(|archive| self.defaults_to_security_updates(archive))
            && !set.has(SECURITY)
    }

    /// Ubuntu's bases and all images list their security suite in `suites`, so the default does not apply.
    fn defaults_to_security_updates(&self, archive: &PackageArchive) -> bool {
        self.security_updates.is_none()
            && archive.security_suites.iter().any(|suite| !archive.suites.contains(suite))
    }

    fn has_unwanted_security_updates(&self, set: &PinSet) -> bool {
        self.security_updates == Some(false) && set.has(SECURITY)
    }

    /// `set` without the packages that no group needs.
    fn pruned(&self, set: &PinSet) -> PinSet {
        let used = reachable(self.groups_in(set).flatten(), set);
        set.filtered(|name| used.contains(name) || name == SECURITY)
    }

    /// Adds a group that keeps the packages which other recipes have put into `set`.
    fn keep_all_of(&mut self, set: &PinSet) {
        let needed: BTreeSet<_> = set.names().flat_map(|(_, needs)| needs).collect();
        let roots =
            set.names().map(|(name, _)| name).filter(|name| !needed.contains(name) && *name != SECURITY);
        let names = roots.cloned().sorted().collect();
        self.groups.push(Group { names, is_selected: false, is_own: false });
    }

    /// Pins all groups. The pins of `before` stay as they are, unless `update` is set.
    fn resolve(
        &self,
        network: Network,
        lock: &Lock,
        image: Option<&BaseImage>,
        before: &PinSet,
        update: bool,
    ) -> Result<PinSet> {
        let on_disk = base_image::path_of(&self.image);
        let pull = |image| base_image::fetch(image, on_disk, self.platform, network);
        let layers = image.map(pull).transpose()?.map(|pulled| pulled.layers).unwrap_or_default();
        let tree = layer::stack(&layers);
        let in_image = |path: &str| match tree.open(&ImagePath::new(path)?) {
            Some((real, _)) => layer::read_file(&**network.store, &layers, real),
            None => Ok(None),
        };
        let base_image = image.map(BaseImage::digest);

        let mut installed = Index::default();
        let status = in_image(dpkg::STATUS)?.unwrap_or_default();
        installed
            .add_status(&String::from_utf8_lossy(&status), self.platform.debian_arch())
            .context("cannot read the base image's /var/lib/dpkg/status")?;
        let locked =
            if update || self.has_unwanted_security_updates(before) { PinSet::EMPTY } else { before };
        let archive = match (&self.archive, image) {
            (None, Some(image)) => {
                let system = ImageSystem::of(image, on_disk, self.platform, network)?;
                let has_own = self.groups.iter().any(|group| group.is_own && group.is_selected);
                ensure!(system.archive.is_some() || !has_own, system.refusal_of_packages());
                let Some(archive) = system.archive else {
                    let names = self.groups_in(before).flatten().map(|name| (name.clone(), Vec::new()));
                    return Ok(PinSet { base_image, without_file: names.collect(), pins: Vec::new() });
                };
                archive
            }
            (archive, _) => archive.clone().unwrap_or_default(),
        };
        let by_default =
            self.defaults_to_security_updates(&archive) && (locked.pins.is_empty() || locked.has(SECURITY));
        let with_security = self.security_updates.unwrap_or(by_default);
        let keyring = archive_index::keyring(&archive, in_image)?;
        let mut available =
            archive_index::fetch(network.fetcher, &archive, with_security, self.platform, &keyring)?;
        if !self.repositories.is_empty() {
            let offers = repositories::offers(&self.repositories, self.platform, lock, network)?;
            let is_own =
                |names: &[String]| self.groups.iter().any(|group| group.is_own && group.names == names);
            let (own, of_base): (Vec<_>, _) =
                self.groups_in(before).map(<[_]>::to_vec).partition(|names| is_own(names));
            repositories::admit(&mut available, offers, (of_base, own.concat()), &installed, locked)?;
        }
        let mut set = solver::solve(self.groups_in(before), &available, &installed, locked)?;
        set.without_file.extend(by_default.then(|| (SECURITY.to_owned(), Vec::new())));
        // Other recipes may share the set, so only this build's packages can conflict.
        let selected = self.selected_in(&set).into_iter();
        let added = selected.filter_map(|name| available.exactly(set.get(name)?)).collect_vec();
        if let Some(conflict) = first_conflict(&added, &installed) {
            bail!("{conflict}; take one of them, or the package that needs it, out of `packages`");
        }
        Ok(PinSet { base_image, ..set })
    }

    /// The packages of the selected groups, with their dependencies in `set`.
    fn selected_in<'a>(&'a self, set: &'a PinSet) -> BTreeSet<&'a str> {
        reachable(self.groups.iter().filter(|group| group.is_selected).flat_map(|group| &group.names), set)
    }

    /// The groups to pin: the selected ones, and any that `set` has whole.
    fn groups_in<'a>(&'a self, set: &'a PinSet) -> impl Iterator<Item = &'a [String]> {
        let is_pinned = |name: &String| set.has(name);
        let groups =
            self.groups.iter().filter(move |group| group.is_selected || group.names.iter().all(is_pinned));
        groups.map(|group| group.names.as_slice())
    }
}

/// A request's groups of packages with their pins, one for each layer.
pub fn package_groups(request: &ImageRequest, lock: &Lock) -> Result<Vec<PackageGroup>> {
    let set = lock.set(Table::Debs, &request.deb_set());
    let (mut placed, mut groups) = (BTreeSet::new(), Vec::new());
    for (group, names) in &request.base.package_groups {
        let mut pins = Vec::new();
        for name in reachable(names.iter(), set).into_iter().filter(|name| placed.insert(*name)) {
            ensure!(set.has(name), request.not_pinned(format_args!("the package {name}")));
            pins.extend(set.get(name).map(|pin| Pin { needs: Vec::new(), ..pin.clone() }));
        }
        groups.extend((!pins.is_empty()).then(|| PackageGroup { name: group.clone(), pins }));
    }
    Ok(groups)
}

/// The recipe's own `packages`, with each virtual one replaced by its provider.
pub fn listed_packages(request: &ImageRequest, lock: &Lock) -> BTreeSet<String> {
    let set = lock.set(Table::Debs, &request.deb_set());
    let providers = |name| set.without_file.get(name).filter(|providers| !providers.is_empty());
    let names = request.loaded.recipe.packages.iter();
    names.flat_map(|name| providers(name).cloned().unwrap_or_else(|| vec![name.clone()])).collect()
}

/// The package chosen as the request's compiler, such as `g++` or `g++-12`; `None` if none suits.
pub fn chosen_compiler<'a>(request: &ImageRequest, lock: &'a Lock) -> Option<&'a String> {
    lock.set(Table::Debs, &request.deb_set()).without_file.get(request.base.compiler()?)?.first()
}

/// The names, with all their direct and indirect dependencies in `set`.
fn reachable<'a>(names: impl Iterator<Item = &'a String>, set: &'a PinSet) -> BTreeSet<&'a str> {
    let needs: BTreeMap<_, _> = set.names().collect();
    let (mut waiting, mut reached) = (names.collect_vec(), BTreeSet::new());
    while let Some(name) = waiting.pop() {
        if reached.insert(name.as_str()) {
            waiting.extend(needs.get(name).copied().into_iter().flatten());
        }
    }
    reached
}
