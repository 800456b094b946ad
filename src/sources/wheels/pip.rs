//! Downloads wheels through the machine's pip, which knows the site's index, proxy and credentials.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Url;

use crate::model::python::{Indexes, machine};
use crate::model::{Pin, Platform, Sha256};
use crate::net::download::client;
use crate::net::{Checked, ClientError, DownloadProgress, Fetcher, Origin, PackageClient, Place, url_below};

const NVIDIA_INDEX: &str = "https://pypi.nvidia.com";
const PROGRAMS: [&str; 2] = ["pip3", "pip"];
/// NVIDIA's wheels suit any Python. A fixed version keeps the machine's Python from affecting the choice.
pub const PYTHON: &str = "3.12";
/// The minor version of Debian 12's glibc.
const NEWEST_GLIBC: u32 = 36;

/// Whether pip reached its index, and found no such wheel there.
pub fn found_no_wheel(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(|ClientError(log)| log.contains("No matching distribution") && !log.contains("Retrying"))
}

/// The tags of all wheels that run on the platform, which pip needs listed one by one.
fn platform_tags(platform: Platform) -> Vec<String> {
    let by_glibc = (5..=NEWEST_GLIBC).rev().map(|glibc| format!("manylinux_2_{glibc}"));
    let tags = by_glibc.chain(["manylinux2014", "manylinux2010", "manylinux1", "linux"].map(String::from));
    tags.map(|tag| format!("{tag}_{}", machine(platform))).collect()
}

/// The places of a wheel: the machine's pip first, then NVIDIA's own index.
pub struct WheelOrigin(pub Platform);

impl Origin for WheelOrigin {
    fn places(&self, pin: &Pin) -> Result<Vec<Place>> {
        let own = url_below(&NVIDIA_INDEX.to_owned().into(), &format!("{}/{}", pin.name, pin.file))?;
        Ok(vec![Place::Client(Arc::new(Pip(pin.clone(), self.0))), Place::Http(own)])
    }

    fn needs_second_copy(&self) -> bool {
        true
    }
}

struct Pip(Pin, Platform);

impl PackageClient for Pip {
    fn name(&self) -> String {
        "pip".into()
    }

    fn download(&self, folder: &Path, progress: &DownloadProgress) -> Result<PathBuf> {
        let Self(pin, platform) = self;
        download_pinned(pin, &Indexes::default(), (PYTHON, &platform_tags(*platform)), folder, progress)
    }
}

/// Downloads the pinned wheel. pip chooses among a version's wheels itself, so its choice is checked.
pub fn download_pinned(
    pin: &Pin,
    indexes: &Indexes,
    target: (&str, &[String]),
    folder: &Path,
    progress: &DownloadProgress,
) -> Result<PathBuf> {
    let wheel = download(&format!("{}=={}", pin.name, pin.version), indexes, target, folder, progress)?;
    ensure!(wheel.ends_with(&pin.file), "it chose another wheel of that version");
    Ok(wheel)
}

/// `--mirror` and `--offline` as settings for pip and uv.
pub fn mirrors(fetcher: &Fetcher) -> Indexes {
    let folders = fetcher.mirrors.folders.iter().filter_map(|folder| Url::from_file_path(folder).ok());
    let servers = fetcher.mirrors.servers.iter().filter_map(|server| server.expose().parse().ok());
    Indexes {
        find_links: folders.chain(servers).collect(),
        no_index: fetcher.is_offline(),
        ..Indexes::default()
    }
}

/// Lets pip choose the wheel for `requirement`, and caches the wheel. Returns its name and the file.
pub fn newest(fetcher: &Fetcher, requirement: &str, platform: Platform) -> Result<(String, Checked)> {
    best(fetcher, requirement, &mirrors(fetcher), PYTHON, platform)
}

/// Like `newest`, for any indexes and Python.
pub fn best(
    fetcher: &Fetcher,
    requirement: &str,
    indexes: &Indexes,
    python: &str,
    platform: Platform,
) -> Result<(String, Checked)> {
    let folder = fetcher.store.scratch()?;
    let progress = DownloadProgress::single(&format!("{requirement} for {platform}"), None);
    let wheel = download(requirement, indexes, (python, &platform_tags(platform)), &folder, &progress)
        .with_context(|| format!("cannot resolve {requirement} for {platform} through pip"))?;
    let name = wheel.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let (sha256, size) = Sha256::of_file(&wheel)?;
    Ok((name, fetcher.keep(Checked { path: wheel, sha256, size })?))
}

/// Downloads the one wheel that `requirement` selects for this Python and these tags into the empty `folder`.
fn download(
    requirement: &str,
    indexes: &Indexes,
    (python, tags): (&str, &[String]),
    folder: &Path,
    progress: &DownloadProgress,
) -> Result<PathBuf> {
    let (wheels, options) = (folder.join("wheels"), client::private_file(folder, &indexes.lines())?);
    for program in PROGRAMS {
        let mut pip = Command::new(program);
        pip.args(["download", "--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check"]);
        pip.args(["--only-binary=:all:", "--no-deps"]);
        // pip chooses the releases for Python 2. Any other Python only stands for the wheels' tags.
        pip.arg(if python.starts_with('2') { "--abi=cp27mu" } else { "--ignore-requires-python" });
        pip.args(["--python-version", python]);
        pip.args(tags.iter().map(|tag| format!("--platform={tag}"))).arg("--requirement").arg(&options);
        pip.arg("--dest").arg(&wheels).arg(requirement);
        // The user's own values of these settings are meant for the machine's packages.
        pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_REQUIRE_HASHES", "0");
        pip.env("PIP_CONSTRAINT", "/dev/null");
        match client::run(&mut pip, folder, progress) {
            Err(error) if client::is_not_installed(&error) => continue,
            outcome => outcome?,
        }
        return Ok(fs_err::read_dir(wheels)?.next().context("pip saved no file")??.path());
    }
    bail!("pip is not installed")
}

/// The output of pip for these arguments; `None` if there is no pip.
pub fn output(arguments: &[&str]) -> Option<String> {
    let run = |program| Command::new(program).args(arguments).env("PIP_QUIET", "0").output().ok();
    Some(String::from_utf8_lossy(&PROGRAMS.into_iter().find_map(run)?.stdout).into_owned())
}
