//! Packages of a Debian or Ubuntu archive, from indexes whose signature has been checked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::apt::index_download;
use super::index::{Index, first_conflict};
use super::release::{Keyring, Release};
use super::system::ImageSystem;
use super::{dpkg, solver};
use crate::model::{
    BaseImage, Flavor, ImageName, ImagePath, ImageRequest, Lock, OWN_PACKAGES, PYTHON_HEADERS,
    PackageArchive, PackageGroup, Pin, PinSet, Platform, Table, recipe,
};
use crate::net::{Fetcher, Network, NotFound, Signed};
use crate::oci::{layer, tarball};
use crate::sources::base_image;
use crate::sources::package_set::PackageNeed;
use crate::sources::source::Reason;
use crate::util::{files, report};

/// Debian's largest index unpacks to a fifth of this.
const MAX_INDEX_BYTES: u64 = 256 << 20;
/// Marks a set that got security updates by default, so that packages added later get them too.
const SECURITY: &str = "?security";

/// What one set of packages has to cover.
#[derive(Clone, Debug)]
pub struct Packages {
    /// `None` where only the image can tell.
    pub archive: Option<PackageArchive>,
    /// The recipe's choice. With none, a new or updated set takes them, and any other stays as it is.
    pub security_updates: Option<bool>,
    pub platform: Platform,
    pub image: Option<ImageName>,
    /// Lowest layer first.
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub names: Vec<String>,
    /// A group that is not wanted now stays in a set that has it.
    pub wanted: bool,
    /// The recipe's own `packages`, which only `cudaimg lock` resolves.
    pub own: bool,
}

impl Packages {
    pub(super) fn of_need(need: &PackageNeed, set: &PinSet) -> Self {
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
        let layer =
            |name: &str| Flavor::ALL.iter().position(|flavor| flavor.name() == name).unwrap_or(usize::MAX);
        let of_base = base.spec.packages.iter().map(|(name, names)| (name.as_str(), names));
        let groups =
            of_base.sorted_by_key(|(name, _)| layer(name)).chain([(OWN_PACKAGES, &loaded.recipe.packages)]);
        let groups = groups.map(|(name, names)| Group {
            names: names.clone(),
            // `test` compiles its samples in the devel flavour of the same recipe and lock.
            wanted: name == PYTHON_HEADERS.0 && request.python.is_some()
                || base.package_groups.iter().any(|(chosen, _)| chosen == name),
            own: name == OWN_PACKAGES,
        });
        let (security_updates, image) = (loaded.recipe.security_updates, base.image.clone());
        Self { archive, security_updates, platform: *platform, image, groups: groups.collect() }
    }

    /// The wanted names that `set` lacks, or lacks a dependency of.
    pub fn missing(&self, set: &PinSet) -> Option<(String, Reason)> {
        if self.has_unwanted_security_updates(set) {
            return Some(("the packages without security updates".into(), Reason::Missing));
        }
        let wanted = self.groups.iter().filter(|group| group.wanted).flat_map(|group| &group.names);
        let missing = reachable(wanted, set).into_iter().filter(|name| !set.has(name)).collect_vec();
        let mut own = self.groups.iter().filter(|group| group.own).flat_map(|group| &group.names);
        let is_frozen = self.image.is_some() && !own.any(|name| missing.contains(&name.as_str()));
        if is_frozen { Reason::FirstUse } else { Reason::Missing }.of("the packages", &missing)
    }

    /// Whether resolving anew would add security updates that `set` lacks.
    pub fn lacks_security_updates(&self, set: &PinSet) -> bool {
        self.archive.as_ref().is_some_and(|archive| self.defaults_to_security_updates(archive))
            && !set.has(SECURITY)
    }

    /// Ubuntu's bases, and images, list their security suite among the usual ones.
    fn defaults_to_security_updates(&self, archive: &PackageArchive) -> bool {
        self.security_updates.is_none()
            && archive.security_suites.iter().any(|suite| !archive.suites.contains(suite))
    }

    fn has_unwanted_security_updates(&self, set: &PinSet) -> bool {
        self.security_updates == Some(false) && set.has(SECURITY)
    }

    /// `set` without the packages that no group leads to.
    pub fn pruned(&self, set: &PinSet) -> PinSet {
        let used = reachable(self.groups_in(set).flatten(), set);
        set.filtered(|name| used.contains(name) || name == SECURITY)
    }

    /// Keeps whatever other recipes have put into `set`.
    fn keep_all_of(&mut self, set: &PinSet) {
        let needed: BTreeSet<_> = set.names().flat_map(|(_, needs)| needs).collect();
        let tops =
            set.names().map(|(name, _)| name).filter(|name| !needed.contains(name) && *name != SECURITY);
        self.groups.push(Group { names: tops.cloned().sorted().collect(), wanted: false, own: false });
    }

    /// Pins all groups. The pins of `before` stay as they are, unless `update` is set.
    pub fn resolve(
        &self,
        network: Network,
        image: Option<&BaseImage>,
        before: &PinSet,
        update: bool,
    ) -> Result<PinSet> {
        let Network { store, fetcher, .. } = network;
        let pull = |image| base_image::fetch(image, base_image::path_of(&self.image), self.platform, network);
        let layers = image.map(pull).transpose()?.map(|pulled| pulled.layers).unwrap_or_default();
        let tree = layer::stack(&layers);
        let in_image = |path: &str| match tree.open(&ImagePath::new(path)?) {
            Some((real, _)) => layer::read_file(&**store, &layers, real),
            None => Ok(None),
        };
        let base_image = image.map(BaseImage::digest);

        let mut installed = Index::default();
        let status = in_image(dpkg::STATUS)?.unwrap_or_default();
        installed
            .add_status(&String::from_utf8_lossy(&status), self.platform.debian_arch())
            .context("cannot read the base image's /var/lib/dpkg/status")?;
        let kept = if update || self.has_unwanted_security_updates(before) { PinSet::EMPTY } else { before };
        let archive = match (&self.archive, image) {
            (None, Some(image)) => {
                let system =
                    ImageSystem::of(image, base_image::path_of(&self.image), self.platform, network)?;
                let has_own = self.groups.iter().any(|group| group.own && group.wanted);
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
            self.defaults_to_security_updates(&archive) && (kept.pins.is_empty() || kept.has(SECURITY));
        let with_security = self.security_updates.unwrap_or(by_default);
        let available = self.available(fetcher, &archive, with_security, &keyring(&archive, in_image)?)?;
        let mut set = solver::solve(self.groups_in(before), &available, &installed, kept)?;
        set.without_file.extend(by_default.then(|| (SECURITY.to_owned(), Vec::new())));
        // Other recipes may share the set, and their packages never meet these.
        let wanted =
            reachable(self.groups.iter().filter(|group| group.wanted).flat_map(|group| &group.names), &set);
        let added = wanted.into_iter().filter_map(|name| available.exactly(set.get(name)?)).collect_vec();
        if let Some(conflict) = first_conflict(&added, &installed) {
            bail!("{conflict}; take one of them, or the package that needs it, out of `packages`");
        }
        Ok(PinSet { base_image, ..set })
    }

    fn groups_in<'a>(&'a self, set: &'a PinSet) -> impl Iterator<Item = &'a [String]> {
        let is_pinned = |name: &String| set.has(name);
        let groups =
            self.groups.iter().filter(move |group| group.wanted || group.names.iter().all(is_pinned));
        groups.map(|group| group.names.as_slice())
    }

    fn available(
        &self,
        fetcher: &Fetcher,
        archive: &PackageArchive,
        with_security: bool,
        keyring: &Keyring,
    ) -> Result<Index> {
        ensure!(
            !with_security || !archive.security_suites.is_empty(),
            "the base's `archive` has no `security_suites`; leave out `security_updates`"
        );
        let security_suites = archive.security_suites.iter().filter(|_| with_security);
        let mut available = Index::default();
        for suite in archive.suites.iter().chain(security_suites).unique() {
            report::note(format_args!("Reading the index of {suite} for {}", self.platform));
            let indexes = indexes(fetcher, archive, suite, self.platform, keyring)
                .with_context(|| format!("cannot use the package archive's suite {suite}"))?;
            for (section, index) in archive.sections.iter().zip(indexes) {
                unpack(&index)
                    .and_then(|text| available.add_packages(&String::from_utf8_lossy(&text)))
                    .with_context(|| format!("cannot read the package index of {suite}'s {section}"))?;
            }
        }
        Ok(available)
    }
}

/// The layers of packages that a request gives, with their pins.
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

/// The package that a request's compiler was resolved to: `g++` or such as `g++-12`. `None` if none suits.
pub fn chosen_compiler<'a>(request: &ImageRequest, lock: &'a Lock) -> Option<&'a String> {
    lock.set(Table::Debs, &request.deb_set()).without_file.get(request.base.compiler()?)?.first()
}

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

fn keyring(archive: &PackageArchive, in_image: impl Fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Keyring> {
    let (name, mut keyring) = (&archive.keyring, Keyring::default());
    let has_keys = !name.is_empty() || !archive.apt_keyrings.is_empty();
    ensure!(
        !archive.suites.is_empty() && !archive.sections.is_empty() && has_keys,
        "the base's `archive` needs `suites`, `sections` and `keyring`"
    );
    if !name.is_empty() {
        let keys = recipe::shipped_file(name).map_or_else(
            || files::read(name.as_ref(), files::MAX_KEY_FILE_BYTES),
            |keys| Ok(keys.to_vec()),
        )?;
        keyring.add(&keys).with_context(|| format!("cannot read the keyring {name}"))?;
    }
    if let Some(keys) = archive.image_keyring.as_deref().map(&in_image).transpose()?.flatten() {
        keyring.add(&keys).context("cannot read the base's `image_keyring`")?;
    }
    for path in &archive.apt_keyrings {
        // apt too passes over a keyring that is empty or in a form that it does not know.
        let _ = keyring.add(&in_image(path)?.unwrap_or_default());
    }
    Ok(keyring)
}

/// Each section's index. A mirror that is halfway through an update has a good `Release` whose indexes
/// are nowhere, so a `Release` counts only with them.
fn indexes(
    fetcher: &Fetcher,
    archive: &PackageArchive,
    suite: &str,
    platform: Platform,
    keyring: &Keyring,
) -> Result<Vec<PathBuf>> {
    let accept = |signed| {
        let text = match signed {
            Signed::Inline(inline) => keyring.check_inline(&inline)?,
            Signed::Detached { text, signature } => keyring.check_detached(&text, &signature)?,
        };
        let release = Release::parse(&text, suite)?;
        let index = |section: &String| {
            let forms = release.packages(section, platform.debian_arch())?;
            fetcher.index(&forms.iter().map(|pin| index_download(pin, archive)).collect_vec())
        };
        archive.sections.iter().map(index).collect()
    };
    let file = |name| index_download(&Pin::new(name, "", &format!("dists/{suite}/{name}")), archive);
    fetcher.signed_release(["InRelease", "Release", "Release.gpg"].map(file), accept).map_err(|error| {
        match error.downcast_ref::<NotFound>() {
            // Not `Absent`, which offline is put down to the want of a network.
            Some(answers) if answers.has_mismatch() => {
                anyhow!("{answers}\nName a good copy of the archive with --mirror.")
            }
            Some(_) => {
                error.context("it has no signed Release file; name a copy of the archive with --mirror")
            }
            None => error,
        }
    })
}

fn unpack(path: &Path) -> Result<Vec<u8>> {
    let text = files::first_bytes(tarball::decompress(fs_err::File::open(path)?)?, MAX_INDEX_BYTES + 1)?;
    ensure!(text.len() as u64 <= MAX_INDEX_BYTES, "it unpacks to more than {} MiB", MAX_INDEX_BYTES >> 20);
    Ok(text)
}
