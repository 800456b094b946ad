//! Downloads an archive's package indexes, and checks their signatures.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;

use super::apt::index_download;
use super::index::Index;
use super::release::{Keyring, Release};
use crate::model::{PackageArchive, Pin, Platform, recipe};
use crate::net::{Fetcher, NotFound};
use crate::oci::tarball;
use crate::util::{files, report};

/// Debian's largest index unpacks to a fifth of this limit.
const MAX_INDEX_BYTES: u64 = 256 << 20;

/// The packages of all the archive's suites and sections.
pub fn fetch(
    fetcher: &Fetcher,
    archive: &PackageArchive,
    with_security: bool,
    platform: Platform,
    keyring: &Keyring,
) -> Result<Index> {
    ensure!(
        !with_security || !archive.security_suites.is_empty(),
        "the base's `archive` has no `security_suites`; leave out `security_updates`"
    );
    let security_suites = archive.security_suites.iter().filter(|_| with_security);
    let mut available = Index::default();
    for suite in archive.suites.iter().chain(security_suites).unique() {
        report::note(format_args!("Reading the index of {suite} for {platform}"));
        let indexes = indexes(fetcher, archive, suite, platform, keyring)
            .with_context(|| format!("cannot use the package archive's suite {suite}"))?;
        for (section, index) in archive.sections.iter().zip(indexes) {
            unpack(&index)
                .and_then(|text| available.add_packages(&String::from_utf8_lossy(&text)))
                .with_context(|| format!("cannot read the package index of {suite}'s {section}"))?;
        }
    }
    Ok(available)
}

/// The keys that the recipe and the base image trust. `in_image` reads a file of the base image.
pub fn keyring(
    archive: &PackageArchive,
    in_image: impl Fn(&str) -> Result<Option<Vec<u8>>>,
) -> Result<Keyring> {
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
        // apt also ignores a keyring that is empty or in an unknown form.
        let _ = keyring.add(&in_image(path)?.unwrap_or_default());
    }
    Ok(keyring)
}

/// Downloads the index of each section. A `Release` counts only if its indexes exist too, because a mirror
/// may be halfway through an update.
fn indexes(
    fetcher: &Fetcher,
    archive: &PackageArchive,
    suite: &str,
    platform: Platform,
    keyring: &Keyring,
) -> Result<Vec<PathBuf>> {
    let accept = |signed| {
        let release = Release::parse(&keyring.check_either(signed)?, suite)?;
        let index = |section: &String| {
            let forms = release.packages(section, platform.debian_arch())?;
            fetcher.index(&forms.iter().map(|pin| index_download(pin, archive)).collect_vec())
        };
        archive.sections.iter().map(index).collect()
    };
    let file = |name| index_download(&Pin::new(name, "", &format!("dists/{suite}/{name}")), archive);
    fetcher.signed_release(["InRelease", "Release", "Release.gpg"].map(file), accept).map_err(|error| {
        match error.downcast_ref::<NotFound>() {
            // The error is not passed on as `NotFound`, which offline would be blamed on the missing network.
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

pub fn unpack(path: &Path) -> Result<Vec<u8>> {
    let text = files::first_bytes(tarball::decompress(fs_err::File::open(path)?)?, MAX_INDEX_BYTES + 1)?;
    ensure!(text.len() as u64 <= MAX_INDEX_BYTES, "it unpacks to more than {} MiB", MAX_INDEX_BYTES >> 20);
    Ok(text)
}
