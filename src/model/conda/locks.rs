//! The locks of other tools: pixi.lock, conda-lock.yml and explicit lists.

use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rattler_conda_types::{ExplicitEnvironmentSpec, PackageArchiveHash};
use rattler_lock::conda_lock::ImportOptions;
use rattler_lock::{LockFile, PypiPackageData, UrlOrPath};
use url::Url;

use super::channel::{Channel, pin_of};
use crate::model::lock::Pin;

#[derive(Default)]
pub struct Locked {
    /// A pin may still lack its size and SHA-256.
    pub packages: Vec<(Channel, Pin)>,
    /// The lines of a requirements file.
    pub pip: Vec<String>,
}

pub fn explicit(text: &str) -> Result<Locked> {
    let mut locked = Locked::default();
    for entry in text.parse::<ExplicitEnvironmentSpec>()?.packages {
        let (channel, mut pin) = Channel::of_package(&entry.url)?;
        match entry.package_archive_hash().with_context(|| format!("in the line of {}", pin.name))? {
            Some(PackageArchiveHash::Md5(hash)) => pin.md5 = Some(hex::encode(hash)),
            Some(PackageArchiveHash::Sha256(hash)) => pin.sha256 = Some(hex::encode(hash).parse()?),
            None => {}
        }
        locked.packages.push((channel, pin));
    }
    Ok(locked)
}

pub fn pixi(text: &str, folder: &Path, subdir: &str, environment: Option<&str>) -> Result<Locked> {
    let lock = LockFile::from_str_with_base_directory(text, Some(folder))?;
    packages_of(&lock, folder, subdir, environment.unwrap_or("default"))
}

/// Takes the category `main`.
pub fn conda_lock(text: &str, subdir: &str) -> Result<Locked> {
    let document = rattler_conda_lock::Document::parse(text)?;
    let lock = LockFile::from_conda_lock_document(&document, &ImportOptions::default())?;
    packages_of(&lock, Path::new("/"), subdir, "default")
}

fn packages_of(lock: &LockFile, folder: &Path, subdir: &str, name: &str) -> Result<Locked> {
    let Some(environment) = lock.environment(name) else {
        let names = lock.environments().map(|(name, _)| name).sorted().join(", ");
        bail!("it has no environment `{name}`; set `pixi_environment` to one of {names}");
    };
    let mut locked = Locked::default();
    let platforms = environment.platforms().filter(|platform| platform.subdir().as_str() == subdir);
    // A lock may solve one subdir for several kinds of machine, of which the one with a GPU is meant.
    let has_gpu = |names: &[String]| names.iter().any(|name| name.starts_with("__cuda"));
    let best =
        platforms.min_by_key(|platform| (!has_gpu(platform.virtual_packages()), platform.name().to_string()));
    let Some(platform) = best else { return Ok(locked) };
    for package in environment.conda_packages(platform).into_iter().flatten() {
        let binary = package.as_binary().with_context(|| {
            format!("pixi builds {} from source; publish it to a channel", package.name().as_source())
        })?;
        let url = match &binary.location {
            UrlOrPath::Url(url) => url.clone(),
            UrlOrPath::Path(path) => {
                Url::from_file_path(folder.join(path.as_str())).ok().context("a path is not valid")?
            }
        };
        let (channel, pin) = Channel::of_package(&url)?;
        locked.packages.push((channel, pin_of(&binary.package_record, &pin.file)?));
    }
    locked.pip = environment.pypi_packages(platform).into_iter().flatten().map(requirement).collect();
    Ok(locked)
}

fn requirement(package: &PypiPackageData) -> String {
    let url = match package.location().inner() {
        UrlOrPath::Url(url) => url,
        UrlOrPath::Path(path) => return Path::new(".").join(path.as_str()).display().to_string(),
    };
    let sha256 = package.as_wheel().and_then(|wheel| wheel.hash.as_ref()?.sha256());
    let hash = sha256.map(|hash| format!(" --hash=sha256:{}", hex::encode(hash))).unwrap_or_default();
    let mut url = url.clone();
    // pixi writes a repository as `git+URL?rev=v1#COMMIT`, and pip as `git+URL@COMMIT`.
    if let Some(commit) =
        url.fragment().filter(|part| url.scheme().starts_with("git+") && !part.contains('='))
    {
        let path = format!("{}@{commit}", url.path().split('@').next().unwrap_or_default());
        let folder = url
            .query_pairs()
            .find(|(key, _)| key == "subdirectory")
            .map(|(key, value)| format!("{key}={value}"));
        url.set_path(&path);
        url.set_query(None);
        url.set_fragment(folder.as_deref());
    }
    format!("{} @ {}{hash}", package.name(), url.as_str().trim_start_matches("direct+"))
}
