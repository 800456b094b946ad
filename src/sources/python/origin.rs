//! The places of a pinned wheel or source archive, in order: the user's disk, pip, uv's index, and the address that the user
//! wrote.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use reqwest::Url;

use super::pip_config::PIP_CONFIG;
use super::uv::Uv;
use crate::model::python::{Indexes, PythonRequest, WheelName, path_of};
use crate::model::{Pin, Plan, Platform, Python, Version};
use crate::net::download::Lookup;
use crate::net::{Download, DownloadProgress, Origin, PackageClient, Place};
use crate::sources::wheels::pip;

#[derive(Clone)]
pub struct PythonWheel {
    pub pin: Pin,
    pub python: Version,
    pub platform: Platform,
    pub indexes: Indexes,
    pub address: Option<Url>,
}

pub fn python_download(plan: &Plan, python: &Python, pin: &Pin) -> Download {
    let download = wheel_download(pin, &python.version, plan.platform, plan.locations.python.as_deref());
    Download { given: plan.given_copy(pin).or(download.given), ..download }
}

/// With no `request`, only this machine's own index is asked.
pub fn wheel_download(
    pin: &Pin,
    python: &Version,
    platform: Platform,
    request: Option<&PythonRequest>,
) -> Download {
    let indexes = request.map(PythonRequest::indexes).unwrap_or_default();
    let address = request.and_then(|request| request.address(&pin.file));
    PythonWheel { pin: pin.clone(), python: python.clone(), platform, indexes, address }.into_download()
}

impl PythonWheel {
    pub fn into_download(mut self) -> Download {
        let on_disk = self.address.take_if(|url| url.scheme() == "file").as_ref().and_then(path_of);
        Download { given: on_disk.filter(|path| path.is_file()), ..Download::new(&self.pin.clone(), self) }
    }
}

impl Origin for PythonWheel {
    fn places(&self, pin: &Pin) -> Result<Vec<Place>> {
        let wheel = Arc::new(self.clone());
        // Without a hash, an index's file cannot stand in for the one at the user's address.
        // pip would run the code of a source archive that it downloads.
        let pip = pin.file.ends_with(".whl").then(|| Place::Client(wheel.clone()));
        let clients = pip
            .into_iter()
            .chain([Place::Lookup(wheel)])
            .filter(|_| pin.sha256.is_some() || self.address.is_none());
        Ok(clients.chain(self.address.clone().map(Place::Http)).collect())
    }

    fn needs_second_copy(&self) -> bool {
        true
    }

    fn remedy(&self, _: &Pin, is_gone: bool) -> Option<String> {
        (!is_gone).then(|| "If the wheel was meant to change, `cudaimg lock --update` pins it anew.".into())
    }
}

impl PackageClient for PythonWheel {
    fn name(&self) -> String {
        "pip".into()
    }

    fn download(&self, folder: &Path, progress: &DownloadProgress) -> Result<PathBuf> {
        let tags = WheelName::parse(&self.pin.file)?.platform;
        let tags = Vec::from_iter(tags.split('.').map(str::to_owned));
        let python = self.python.to_string();
        pip::download_pinned(&self.pin, &self.indexes, (&python, &tags), folder, progress)
    }

    /// Two indexes may have different builds under one file name.
    fn tolerates_mismatch(&self) -> bool {
        true
    }
}

/// uv has no command that downloads a wheel, but its output has the wheel's address.
impl Lookup for PythonWheel {
    fn name(&self) -> String {
        "uv".into()
    }

    fn address(&self, folder: &Path) -> Result<Url> {
        let is_wheel = self.pin.file.ends_with(".whl");
        let uv = if is_wheel {
            Uv::installed().context("uv is not installed")
        } else {
            Uv::installed_or_from_pip(folder)
        }?;
        let indexes = self.indexes.over(PIP_CONFIG.indexes());
        let target = (&self.python, self.platform, u32::MAX);
        let requirement = format!("{}=={}", self.pin.name, self.pin.version);
        let mut command = uv.compile_command(&requirement, &indexes, target, folder)?;
        command.args((!is_wheel).then(|| format!("--no-binary={}", self.pin.name)));
        let (pylock, _) = Uv::run(command.arg("--no-deps"), folder, &[])?;
        let address = pylock.address(&self.pin.file).context("its index has no such file")?;
        Ok(indexes.with_login(address))
    }
}
