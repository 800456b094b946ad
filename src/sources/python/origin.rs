//! Where a pinned wheel comes from: the user's disk, pip, uv's index, and last the address that the user wrote.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;

use super::question::pass_file;
use super::uv;
use crate::model::python::{PythonRequest, WheelName};
use crate::model::{Pin, Platform, Version};
use crate::net::download::Lookup;
use crate::net::download::client::is_not_installed;
use crate::net::{Download, DownloadProgress, Origin, PackageClient, Place};
use crate::sources::wheels::pip;

#[derive(Clone)]
struct PythonWheel {
    pin: Pin,
    python: Version,
    platform: Platform,
    index_options: Vec<String>,
    address: Option<Url>,
}

/// With no `request`, as for an image's record, only this machine's own index is asked.
pub fn wheel_download(
    pin: &Pin,
    python: &Version,
    platform: Platform,
    request: Option<&PythonRequest>,
) -> Download {
    download_from(request.and_then(|it| it.address(&pin.file)), pin, python, platform, request)
}

pub fn download_from(
    address: Option<Url>,
    pin: &Pin,
    python: &Version,
    platform: Platform,
    request: Option<&PythonRequest>,
) -> Download {
    let (on_disk, address) = match address {
        Some(url) if url.scheme() == "file" => (url.to_file_path().ok(), None),
        other => (None, other),
    };
    let index_options = request.map(|it| it.index_options().to_vec()).unwrap_or_default();
    let origin = PythonWheel { pin: pin.clone(), python: python.clone(), platform, index_options, address };
    Download { given: on_disk.filter(|path| path.is_file()), ..Download::new(pin, origin) }
}

impl Origin for PythonWheel {
    fn places(&self, pin: &Pin) -> Result<Vec<Place>> {
        let wheel = Arc::new(self.clone());
        // Only a hash tells an index's file from the one that was meant.
        let clients = [Place::Client(wheel.clone()), Place::Lookup(wheel)];
        let clients = clients.into_iter().filter(|_| pin.sha256.is_some() || self.address.is_none());
        Ok(clients.chain(self.address.clone().map(Place::Http)).collect())
    }

    fn is_copied(&self) -> bool {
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

    fn download(&self, folder: &Path, meter: &DownloadProgress) -> Result<PathBuf> {
        let (wheel, wheels) = (WheelName::parse(&self.pin.file)?, folder.join("wheels"));
        let text = format!("{}\n{}=={}", self.index_options.join("\n"), wheel.name, wheel.version);
        pip::download_with(folder, meter, |pip| {
            pip.args(["--no-deps", "--ignore-requires-python"]).arg("--dest").arg(&wheels);
            pip.arg(format!("--python-version={}", self.python));
            pip.args(wheel.platform.split('.').map(|tag| format!("--platform={tag}")));
            pass_file(pip.arg("--requirement"), folder, &text)
        })?;
        let file = fs_err::read_dir(wheels)?.next().context("it saved no file")??.path();
        ensure!(file.ends_with(&wheel.file), "it chose another wheel of that version");
        Ok(file)
    }

    /// Indexes have different builds under one name.
    fn may_differ(&self) -> bool {
        true
    }
}

impl Lookup for PythonWheel {
    fn name(&self) -> String {
        "uv".into()
    }

    fn address(&self, folder: &Path) -> Result<Url> {
        uv::address(&self.pin, &self.python, self.platform, &self.index_options, folder)
            .map_err(|error| if is_not_installed(&error) { anyhow!("uv is not installed") } else { error })
    }
}
