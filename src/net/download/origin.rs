//! A pinned file, and the places that it can be downloaded from.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use reqwest::Url;

use super::progress::DownloadProgress;
use crate::model::Pin;
use crate::net::http;
use crate::util::Address;

#[derive(Clone)]
pub struct Download {
    pub pin: Pin,
    /// A local copy, given with `--from`.
    pub given: Option<PathBuf>,
    pub origin: Arc<dyn Origin>,
}

pub trait Origin: Send + Sync {
    /// The places to try after the cache and the mirrors, in order.
    fn places(&self, pin: &Pin) -> Result<Vec<Place>>;

    /// An index's content changes over time, and mirrors keep it under its full path.
    fn is_index(&self) -> bool {
        false
    }

    /// Whether the file may start like a web page, which is otherwise taken for an error page.
    fn may_be_markup(&self) -> bool {
        false
    }

    /// Whether `fetch` puts the file under its full path, because its name alone is not unique.
    fn keeps_its_path(&self) -> bool {
        false
    }

    /// Whether the client briefly needs disk space for a second copy, as pip does.
    fn needs_second_copy(&self) -> bool {
        false
    }

    /// Explains why a file does not match its pin, if its content shows why.
    fn diagnose(&self, _pin: &Pin, _file: &Path, _checksums: [&str; 2]) -> Option<String> {
        None
    }

    /// Advice for a file that is wrong or, with `is_gone`, no longer at its URL.
    fn remedy(&self, _pin: &Pin, _is_gone: bool) -> Option<String> {
        None
    }
}

/// The URL from the recipe, if there is one.
impl Origin for Option<Address> {
    fn places(&self, _: &Pin) -> Result<Vec<Place>> {
        self.iter().map(|url| parse_url(url).map(Place::Http)).collect()
    }
}

/// A remote place that a file can be downloaded from.
#[derive(Clone)]
pub enum Place {
    Mirror(Url),
    Http(Url),
    Client(Arc<dyn PackageClient>),
    Lookup(Arc<dyn Lookup>),
    /// A small document, and how to read the file's address from it.
    ListedAt(Url, Arc<ReadAddress>),
}

type ReadAddress = dyn Fn(&[u8]) -> Result<Url> + Send + Sync;

/// A local program, such as pip, that is configured with the site's index, proxy and credentials.
pub trait PackageClient: Send + Sync {
    fn name(&self) -> String;

    /// Downloads the file into the empty `folder`, and returns its path.
    fn download(&self, folder: &Path, progress: &DownloadProgress) -> Result<PathBuf>;

    /// Whether a checksum mismatch is common here, so that the next place should be tried.
    fn tolerates_mismatch(&self) -> bool {
        false
    }
}

/// A local program, such as uv, that looks up a file's URL in the site's index.
pub trait Lookup: Send + Sync {
    fn name(&self) -> String;

    /// `folder` is empty scratch space.
    fn address(&self, folder: &Path) -> Result<Url>;
}

impl Download {
    pub fn new(pin: &Pin, origin: impl Origin + 'static) -> Self {
        Self { pin: pin.clone(), given: None, origin: Arc::new(origin) }
    }

    /// The paths at which a mirror may hold the file.
    pub(super) fn mirror_paths(&self) -> Vec<&str> {
        if self.origin.keeps_its_path() {
            // A package's name is enough to find it in a flat folder, but an index's name is not.
            let flat = self.pin.sha256.map(|_| self.pin.file_name());
            return [self.pin.file.as_str()].into_iter().chain(flat).collect();
        }
        let has_own_name = self.pin.file.contains('/') && !self.origin.is_index();
        has_own_name.then(|| self.pin.file_name()).into_iter().chain([self.pin.file.as_str()]).collect()
    }

    /// The file's name in mirrors and in messages.
    pub fn name(&self) -> &str {
        self.mirror_paths()[0]
    }
}

pub fn url_below(root: &Address, path: &str) -> Result<Url> {
    let mut url = parse_url(root)?;
    let no_folder = |()| anyhow!("{root} is not an http or https address");
    url.path_segments_mut().map_err(no_folder)?.pop_if_empty().extend(path.split('/'));
    Ok(url)
}

fn parse_url(url: &Address) -> Result<Url> {
    Url::parse(url.expose()).with_context(|| format!("{url:?} is not an http or https address"))
}

impl Place {
    /// Whether the next place should be tried after a checksum mismatch.
    pub(super) fn tolerates_mismatch(&self) -> bool {
        match self {
            Self::Mirror(_) | Self::Http(_) | Self::ListedAt(..) => false,
            Self::Client(client) => client.tolerates_mismatch(),
            Self::Lookup(_) => true,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mirror(url) | Self::Http(url) | Self::ListedAt(url, _) => f.write_str(&http::redacted(url)),
            Self::Client(client) => f.write_str(&client.name()),
            Self::Lookup(lookup) => f.write_str(&lookup.name()),
        }
    }
}
