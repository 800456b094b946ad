//! Finds a package that a newer version has replaced in the archive.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::model::{PackageArchive, Pin};
use crate::net::{Place, url_below};
use crate::util::Address;

/// The snapshot service's list of the files of one version of a package.
#[derive(Deserialize)]
struct BinaryFiles {
    result: Vec<BinaryFile>,
}

#[derive(Deserialize)]
struct BinaryFile {
    architecture: String,
    hash: String,
}

pub fn places(pin: &Pin, archive: &PackageArchive) -> Result<Vec<Place>> {
    let launchpad = archive.launchpad_url.iter().map(|url| url_below(url, pin.file_name()).map(Place::Http));
    launchpad.chain(archive.snapshot_url.iter().map(|server| in_snapshots(pin, server))).collect()
}

/// The snapshot service keeps files by SHA-1, which a lock lacks, so the hash is looked up first.
fn in_snapshots(pin: &Pin, server: &Address) -> Result<Place> {
    let list = url_below(server, &format!("mr/binary/{}/{}/binfiles", pin.name, pin.version))?;
    let (server, name) = (server.clone(), pin.file_name().to_owned());
    let address = move |list: &[u8]| {
        let files: BinaryFiles = serde_json::from_slice(list).context("its answer is no list of files")?;
        let file = files.result.iter().find(|file| name.ends_with(&format!("_{}.deb", file.architecture)));
        url_below(&server, &format!("file/{}", file.context("it has no file for that architecture")?.hash))
    };
    Ok(Place::ListedAt(list, Arc::new(address)))
}
