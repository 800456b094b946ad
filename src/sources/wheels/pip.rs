//! Wheels through the machine's pip, which knows the site's index, proxy and credentials.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use crate::model::python::machine;
use crate::model::{Pin, Platform, Sha256};
use crate::net::download::client;
use crate::net::{Checked, ClientError, DownloadProgress, Fetcher, Origin, PackageClient, Place, url_below};

const NVIDIAS_INDEX: &str = "https://pypi.nvidia.com";
/// NVIDIA's wheels hold no Python, so any version does; naming one keeps the machine's out of it.
pub const PYTHON: &str = "3.12";
/// The glibc 2.x of Debian 12.
const NEWEST_GLIBC: u32 = 36;

/// Whether pip reached its index, and found no such wheel there.
pub fn found_no_wheel(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|ClientError(said)| {
        said.contains("No matching distribution") && !said.contains("Retrying")
    })
}

/// Options that select a wheel for this glibc 2.x or an older one. pip wants each tag spelled out.
pub fn platform_options(platform: Platform, glibc: u32) -> Vec<String> {
    let machine = machine(platform);
    let by_glibc = (5..=glibc).rev().map(|glibc| format!("manylinux_2_{glibc}"));
    let tags = by_glibc.chain(["manylinux2014", "manylinux2010", "manylinux1"].map(String::from));
    tags.map(|tag| format!("--platform={tag}_{machine}")).collect()
}

/// pip, and then NVIDIA's own index.
pub struct WheelOrigin(pub Platform);

impl Origin for WheelOrigin {
    fn places(&self, pin: &Pin) -> Result<Vec<Place>> {
        let own = url_below(&NVIDIAS_INDEX.to_owned().into(), &format!("{}/{}", pin.name, pin.file))?;
        Ok(vec![Place::Client(Arc::new(Pip(pin.clone(), self.0))), Place::Http(own)])
    }

    fn is_copied(&self) -> bool {
        true
    }
}

struct Pip(Pin, Platform);

impl PackageClient for Pip {
    fn name(&self) -> String {
        "pip".into()
    }

    fn download(&self, folder: &Path, meter: &DownloadProgress) -> Result<PathBuf> {
        let Self(pin, platform) = self;
        let wheel = download(
            &format!("{}=={}", pin.name, pin.version),
            &platform_options(*platform, NEWEST_GLIBC),
            folder,
            meter,
        )?;
        // pip picks among a version's wheels itself; another one says nothing of the pinned one.
        ensure!(wheel.ends_with(&pin.file), "it chose another wheel of that version");
        Ok(wheel)
    }
}

/// Lets pip choose the wheel for `requirement`, and keeps it in the cache. Gives its file name too.
pub fn newest(fetcher: &Fetcher, requirement: &str, platform: Platform) -> Result<(String, Checked)> {
    let mut options = platform_options(platform, NEWEST_GLIBC);
    options.extend(fetcher.mirrors.folders.iter().map(|folder| format!("--find-links={}", folder.display())));
    options.extend(fetcher.mirrors.servers.iter().map(|server| format!("--find-links={}", server.expose())));
    options.extend(fetcher.is_offline().then(|| "--no-index".to_owned()));
    let folder = fetcher.store.scratch()?;
    let meter = DownloadProgress::alone(&format!("{requirement} for {platform}"), None);
    let wheel = download(requirement, &options, &folder, &meter)
        .with_context(|| format!("cannot resolve {requirement} for {platform} through pip"))?;
    let name = wheel.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let (sha256, size) = Sha256::of_file(&wheel)?;
    Ok((name, fetcher.keep(Checked { path: wheel, sha256, size })?))
}

/// Downloads the one wheel that `requirement` selects into the empty `folder`.
fn download(
    requirement: &str,
    options: &[String],
    folder: &Path,
    meter: &DownloadProgress,
) -> Result<PathBuf> {
    let wheels = folder.join("wheels");
    download_with(folder, meter, |pip| {
        pip.args(["--no-deps", "--python-version", PYTHON])
            .args(options)
            .arg("--dest")
            .arg(&wheels)
            .arg(requirement);
        Ok(())
    })?;
    Ok(fs_err::read_dir(wheels)?.next().context("pip saved no file")??.path())
}

/// Runs `pip download` for wheels alone, with the arguments that `add` gives it.
pub fn download_with(
    folder: &Path,
    meter: &DownloadProgress,
    add: impl Fn(&mut Command) -> Result<()>,
) -> Result<()> {
    for program in ["pip3", "pip"] {
        let mut pip = Command::new(program);
        pip.args(["download", "--quiet", "--no-input", "--no-cache-dir", "--only-binary=:all:"]);
        add(pip.arg("--disable-pip-version-check").env("PIP_REQUIRE_VIRTUALENV", "0"))?;
        match client::run(&mut pip, folder, meter) {
            Err(error) if client::is_not_installed(&error) => {}
            outcome => return outcome,
        }
    }
    bail!("pip is not installed")
}
