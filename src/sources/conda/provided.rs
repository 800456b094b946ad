//! The Python distributions that conda installs, which pip would see as present.

use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;
use pep508_rs::pep440_rs::Version;

use super::origin::download;
use super::package::{Package, distribution_of};
use super::pins::pinned;
use crate::model::python::{Headers, ProjectMetadata};
use crate::model::{ImageRequest, Lock, Pin};
use crate::net::Fetcher;

/// A larger package is not unpacked for the sake of its extras.
const MAX_UNPACKED_BYTES: u64 = 10_000_000;

/// Each version ends in `+conda`, which tells it from an index's wheel of the same release.
pub fn distributions(request: &ImageRequest, lock: &Lock, fetcher: &Fetcher) -> Result<Vec<ProjectMetadata>> {
    let (Some(conda), Some(asked)) = (pinned(request, lock)?, &request.conda) else { return Ok(Vec::new()) };
    let of_python =
        conda.packages.iter().filter(|pin| pin.needs.iter().any(|name| name == "python")).collect_vec();
    let files = fetcher.fetch(&of_python.iter().map(|pin| download(pin, &asked.channels)).collect_vec())?;
    of_python.into_iter().zip(files).map(|(pin, file)| in_package(pin, &file)).flatten_ok().collect()
}

fn in_package(pin: &Pin, file: &Path) -> Result<Vec<ProjectMetadata>> {
    let (package, mut described) = (Package::open(file, pin)?, Vec::new());
    if pin.size <= Some(MAX_UNPACKED_BYTES) && package.paths.keys().any(|path| path.name() == b"METADATA") {
        package.read("/", &mut |entry| {
            if entry.path.name() == b"METADATA" && distribution_of(&entry.path).is_some() {
                described.extend(Headers::parse(&entry.read_all()?.to_str_lossy()).project());
            }
            Ok(())
        })?;
    }
    let distribution = |(name, version): (String, Option<&str>)| {
        let release = version.unwrap_or(&pin.version).split(['+', '_']).next()?.parse::<Version>().ok()?;
        let own = described.iter().find(|own| own.name == name);
        let (mut needs, extras) = own.map(|own| (own.needs.clone(), own.extras.clone())).unwrap_or_default();
        // conda has installed what a package always needs, but nothing for its extras.
        needs.retain(|need| !need.marker.evaluate_extras(&[]));
        Some(ProjectMetadata {
            name,
            version: Some(format!("{release}+conda")),
            requires_python: None,
            needs,
            extras,
        })
    };
    Ok(package.paths.keys().filter_map(distribution_of).unique().filter_map(distribution).collect())
}
