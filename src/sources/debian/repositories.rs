//! Third parties' apt repositories: their indexes, their downloads, and which of their packages are taken.

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::apt::package_download;
use super::archive_index;
use super::index::{Index, IndexEntry, Relation};
use super::release::{Keyring, Release};
use super::solver;
use crate::model::{Lock, Pin, PinSet, Plan, Platform, Remote, Repository, RepositoryKey};
use crate::net::{Download, Network, NotFound, Origin, Place, url_below};
use crate::sources::remote::{login, remote_download};
use crate::util::{files, report};

/// The download of one of a plan's packages, from its repository or else from the base's archive.
pub fn system_download(plan: &Plan, pin: &Pin) -> Download {
    match plan.repository_of(pin) {
        Some(repository) => {
            Download::new(pin, RepositoryOrigin { remote: repository.remote.clone(), prefix: String::new() })
        }
        None => package_download(pin, &plan.locations.archive),
    }
}

struct RepositoryOrigin {
    remote: Remote,
    /// An index's name starts with this text, so that a mirror's copy of the base's archive is not taken for it.
    prefix: String,
}

impl Origin for RepositoryOrigin {
    fn places(&self, pin: &Pin) -> Result<Vec<Place>> {
        let root = String::from(login::for_download(&self.remote)?).into();
        let mut url = url_below(&root, &pin.file[self.prefix.len()..])?;
        // S3 reads a plus sign as a space, so apt encodes it too.
        url.set_path(&url.path().replace('+', "%2B"));
        Ok(vec![Place::Http(url)])
    }

    fn is_index(&self) -> bool {
        !self.prefix.is_empty()
    }

    fn remedy(&self, _: &Pin, is_gone: bool) -> Option<String> {
        is_gone
            .then(|| "If the repository has dropped this version, run `cudaimg lock RECIPE --update`.".into())
    }
}

/// The packages of all repositories, each checked against its own key alone.
pub fn offers(
    repositories: &[Repository],
    platform: Platform,
    lock: &Lock,
    network: Network,
) -> Result<Vec<IndexEntry>> {
    let offers = repositories.iter().zip(1..).map(|(repository, number)| {
        report::note(format_args!("Reading the index of {} for {platform}", repository.remote));
        let offers = offers_of(repository, number, platform, lock, network);
        offers.with_context(|| format!("cannot use the repository {}", repository.remote))
    });
    offers.flatten_ok().collect()
}

fn offers_of(
    repository: &Repository,
    number: usize,
    platform: Platform,
    lock: &Lock,
    network: Network,
) -> Result<Vec<IndexEntry>> {
    let Repository { remote, folder, components, key } = repository;
    let (fetcher, architecture) = (network.fetcher, platform.debian_arch());
    let key = match key {
        RepositoryKey::Bytes(bytes) => bytes.clone(),
        RepositoryKey::Remote(address) => {
            let pin =
                address.pin_in(lock).with_context(|| format!("the lock does not pin its key {address}"))?;
            files::read(
                &fetcher.fetch(&[remote_download(pin, Some(address))])?[0],
                files::MAX_KEY_FILE_BYTES,
            )?
        }
    };
    let mut keyring = Keyring::default();
    keyring.add(&key).context("cannot read its `key`")?;

    let prefix = format!("repository-{number}/");
    let download = |pin: &Pin| {
        let pin = Pin { file: format!("{prefix}{folder}{}", pin.file), ..pin.clone() };
        Download::new(&pin, RepositoryOrigin { remote: remote.clone(), prefix: prefix.clone() })
    };
    let names = ["InRelease", "Release", "Release.gpg"].map(|name| download(&Pin::new(name, "", name)));
    let release = fetcher.signed_release(names, |signed| Release::parse_any(&keyring.check_either(signed)?));
    let release = release.map_err(|error| match error.downcast_ref::<NotFound>() {
        Some(answers) if answers.has_mismatch() => anyhow!("{answers}\nCheck the repository's `key`."),
        Some(_) => error.context("it has no signed Release file; check its `url` and `suite`"),
        None => error,
    })?;

    let mut lists = Vec::from_iter(components.is_empty().then(|| release.forms("Packages")));
    for component in components {
        let of = |architecture| release.forms(&format!("{component}/binary-{architecture}/Packages"));
        let forms = [of(architecture), of("all")];
        if forms.iter().all(Vec::is_empty) {
            bail!("its suite has no component {component} for {architecture}");
        }
        lists.extend(forms.into_iter().filter(|forms| !forms.is_empty()));
    }
    let mut offers = Vec::new();
    for forms in lists {
        ensure!(!forms.is_empty(), "its Release file lists no Packages file; name its `suite`");
        let text = archive_index::unpack(&fetcher.index(&forms.iter().map(download).collect_vec())?)?;
        let entries = IndexEntry::parse_list(&String::from_utf8_lossy(&text));
        offers.extend(entries.context("cannot read its package index")?);
    }
    // A flat repository has one index for all architectures.
    offers.retain(|offer| [architecture, "all"].contains(&offer.architecture.as_str()));
    for offer in &mut offers {
        (offer.pin.repository, offer.pin.supplier) = (Some(number), release.origin.clone());
        offer.is_automatic = release.is_automatic;
    }
    Ok(offers)
}

/// Adds to `available` the offers that apt would install for `own` on a system that has `groups` already.
/// So a repository replaces a package of the base only where the recipe's packages ask for that.
pub fn admit(
    available: &mut Index,
    offers: Vec<IndexEntry>,
    (groups, own): (Vec<Vec<String>>, Vec<String>),
    installed: &Index,
    locked: &PinSet,
) -> Result<()> {
    let is_only_offered = |name: &String| {
        let relation = Relation::of_request(name);
        available.best(&relation).is_none() && offers.iter().any(|offer| offer.pin.name == relation.name)
    };
    let (mut wanted, mut of_base) = (own, Vec::new());
    for mut group in groups {
        wanted.extend(group.extract_if(.., |name| is_only_offered(name)));
        of_base.push(group);
    }
    let base = solver::solve(of_base.iter().map(Vec::as_slice), available, installed, locked)?;
    let added = base.pins.iter().filter_map(|pin| available.exactly(pin));
    let mut system = Index::default();
    added
        .chain(installed.all().filter(|old| base.get(&old.pin.name).is_none()))
        .for_each(|entry| system.add(entry.clone()));

    for offer in offers {
        // Of two copies of one version, apt takes the first.
        if available.exactly(&offer.pin).is_none() {
            available.add(offer);
        }
    }
    let chosen = solver::solve([wanted.as_slice()], available, &system, locked)?;
    available.retain(|pin| {
        chosen.get(&pin.name).map_or(pin.repository.is_none(), |own| own.version == pin.version)
    });
    Ok(())
}
