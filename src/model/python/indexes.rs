//! The places where pip and uv look for packages.

use std::path::PathBuf;

use itertools::{Itertools, chain};
use url::Url;

/// The URLs may hold logins, so they are passed to pip and uv in files, never as arguments.
#[derive(Clone, Debug, Default)]
pub struct Indexes {
    pub index_url: Option<Url>,
    pub extra_index_urls: Vec<Url>,
    pub find_links: Vec<Url>,
    pub trusted_hosts: Vec<String>,
    pub no_index: bool,
    /// Whether a package comes from the first index that has it, as in uv. pip takes the best version of any.
    pub is_ordered: bool,
}

impl Indexes {
    /// Applies these options on top of `configured`. As in pip, an `--index-url` replaces all configured indexes.
    pub fn over(&self, mut configured: Self) -> Self {
        if self.index_url.is_some() {
            configured.index_url = self.index_url.clone();
            configured.extra_index_urls.clear();
        }
        configured.extra_index_urls.extend_from_slice(&self.extra_index_urls);
        configured.find_links.extend_from_slice(&self.find_links);
        configured.trusted_hosts.extend_from_slice(&self.trusted_hosts);
        configured.no_index |= self.no_index;
        configured.is_ordered |= self.is_ordered;
        configured
    }

    /// Writes the options as lines of a requirements file.
    pub fn lines(&self) -> String {
        let indexes = chain!(
            self.index_url.iter().map(|url| format!("--index-url {url}")),
            self.extra_index_urls.iter().map(|url| format!("--extra-index-url {url}")),
        );
        // pip ignores a missing folder, but uv would fail.
        let links = self.find_links.iter().filter(|url| path_of(url).is_none_or(|path| path.exists()));
        let mut lines = chain!(
            indexes.filter(|_| !self.no_index),
            self.no_index.then(|| "--no-index".to_owned()),
            links.map(|url| format!("--find-links {url}")),
            self.trusted_hosts.iter().map(|host| format!("--trusted-host {host}")),
        );
        // pip splits each line as a shell would.
        lines.join("\n").replace('\'', "%27")
    }

    /// Adds the login of the index on the same server, because uv strips logins from the URLs that it reports.
    pub fn with_login(&self, mut url: Url) -> Url {
        let mut all = chain!(&self.index_url, &self.extra_index_urls, &self.find_links);
        let known = all.find(|known| known.origin() == url.origin() && !known.username().is_empty());
        if let Some(known) = known.filter(|_| url.username().is_empty()) {
            let _ = (url.set_username(known.username()), url.set_password(known.password()));
        }
        url
    }
}

/// The path of a `file:` URL.
pub fn path_of(url: &Url) -> Option<PathBuf> {
    url.to_file_path().ok().filter(|_| url.scheme() == "file")
}
