//! The folders and servers of `--mirror`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use itertools::Itertools;
use reqwest::Url;

use super::origin::{Download, Place, url_below};
use crate::util::{Address, Exit};

#[derive(Default)]
pub struct Mirrors {
    pub folders: Vec<PathBuf>,
    pub servers: Vec<Address>,
}

impl Mirrors {
    pub fn parse(mirrors: &[Address]) -> Result<Self> {
        let mut parsed = Self::default();
        for mirror in mirrors.iter().filter(|mirror| !mirror.expose().is_empty()) {
            let url = Url::parse(mirror.expose()).ok();
            if url.as_ref().is_some_and(|url| matches!(url.scheme(), "http" | "https")) {
                parsed.servers.push(mirror.clone());
                continue;
            }
            let folder = url.filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
            let folder = folder.unwrap_or_else(|| mirror.expose().into());
            let message = format!("--mirror {mirror} is neither a folder nor an http or https address");
            ensure!(folder.is_dir(), Exit::Usage(message));
            parsed.folders.push(std::path::absolute(folder)?);
        }
        Ok(parsed)
    }

    /// The file's path in the first mirror folder that has it.
    pub fn file_of(&self, download: &Download) -> Option<PathBuf> {
        let paths = self.folders.iter().cartesian_product(download.mirror_paths());
        paths.map(|(folder, path)| folder.join(path)).find(|path| path.is_file())
    }

    /// The mirror servers and then, unless `offline`, the download's own places, without duplicates.
    pub fn places(&self, download: &Download, offline: bool) -> Result<Vec<Place>> {
        let on_mirrors = self.servers.iter().cartesian_product(download.mirror_paths());
        let on_mirrors: Vec<_> = on_mirrors.map(|(server, path)| url_below(server, path)).try_collect()?;
        let mut own = if offline { Vec::new() } else { download.origin.places(&download.pin)? };
        own.retain(|place| !matches!(place, Place::Http(url) if on_mirrors.contains(url)));
        Ok(on_mirrors.into_iter().unique().map(Place::Mirror).chain(own).collect())
    }
}
