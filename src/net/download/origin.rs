//! A pinned file, and what its source knows of where it comes from.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use reqwest::Url;

use super::progress::DownloadProgress;
use crate::model::{Address, Pin};
use crate::net::http;

#[derive(Clone)]
pub struct Download {
    pub pin: Pin,
    /// The copy that `--from` gave.
    pub given: Option<PathBuf>,
    pub origin: Arc<dyn Origin>,
}

pub trait Origin: Send + Sync {
    /// Where the file is asked for after the cache and the mirrors, in order.
    fn places(&self, pin: &Pin) -> Result<Vec<Place>>;

    /// An index changes under its name, and that name says nothing without its folder.
    fn is_index(&self) -> bool {
        false
    }

    /// Whether its client holds the file twice for a moment.
    fn is_copied(&self) -> bool {
        false
    }

    /// What a file is that does not match its pin, where looking at it tells.
    fn diagnose(&self, _pin: &Pin, _file: &Path, _checksums: [&str; 2]) -> Option<String> {
        None
    }

    /// What else a user can do when the file is wrong, or is gone from its own address.
    fn remedy(&self, _pin: &Pin, _is_gone: bool) -> Option<String> {
        None
    }
}

/// The recipe's address, if it has one.
impl Origin for Option<Address> {
    fn places(&self, _: &Pin) -> Result<Vec<Place>> {
        self.iter().map(|url| parse_url(url).map(Place::Http)).collect()
    }
}

/// Somewhere that a file has to be copied from.
#[derive(Clone)]
pub enum Place {
    Mirror(Url),
    Http(Url),
    Client(Arc<dyn PackageClient>),
    Lookup(Arc<dyn Lookup>),
}

/// A program of this machine, such as pip, which knows the site's index, proxy and credentials.
pub trait PackageClient: Send + Sync {
    fn name(&self) -> String;

    /// Leaves the file somewhere in the empty `folder`.
    fn download(&self, folder: &Path, meter: &DownloadProgress) -> Result<PathBuf>;

    /// Whether other bytes from it are an everyday matter, and no reason to stop.
    fn may_differ(&self) -> bool {
        false
    }
}

/// A program of this machine, such as uv, which tells where the site's index has a file.
pub trait Lookup: Send + Sync {
    fn name(&self) -> String;

    /// It may write in the empty `folder`.
    fn address(&self, folder: &Path) -> Result<Url>;
}

impl Download {
    pub fn new(pin: &Pin, origin: impl Origin + 'static) -> Self {
        Self { pin: pin.clone(), given: None, origin: Arc::new(origin) }
    }

    /// The paths at which a mirror may hold the file. Messages call it by the first.
    pub(super) fn mirror_paths(&self) -> Vec<&str> {
        let has_own_name = self.pin.file.contains('/') && !self.origin.is_index();
        has_own_name.then(|| self.pin.file_name()).into_iter().chain([self.pin.file.as_str()]).collect()
    }

    /// The name under which a mirror holds it.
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
    /// Whether other bytes from it are no reason to stop.
    pub(super) fn may_differ(&self) -> bool {
        match self {
            Self::Mirror(_) | Self::Http(_) => false,
            Self::Client(client) => client.may_differ(),
            Self::Lookup(_) => true,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mirror(url) | Self::Http(url) => f.write_str(&http::shown(url)),
            Self::Client(client) => f.write_str(&client.name()),
            Self::Lookup(lookup) => f.write_str(&lookup.name()),
        }
    }
}
