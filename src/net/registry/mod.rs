//! Pulling from and pushing to OCI registries.

mod auth;
mod challenge;
mod credentials;
mod endpoint;
mod mount_sources;
mod pull;
mod push;
mod referrers;
mod repository;
mod trust;
mod upload;

use std::path::PathBuf;

use indicatif::ProgressBar;
use oci_spec::image::Descriptor;

use crate::oci;
use crate::util::{report, text};
#[cfg(any(test, fuzzing))]
pub use challenge::Challenge;
pub use mount_sources::remember;
pub use pull::{Offline, Published};
pub use push::{BlobCounts, Push};
pub use referrers::Referrer;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "registry-options")]
pub struct Options {
    /// Also trust the certificate authorities in this PEM file, for registries (repeatable)
    #[arg(long, global = true, env = "CUDAIMG_REGISTRY_CA", value_name = "FILE")]
    pub registry_ca: Vec<PathBuf>,
    /// Allow HTTP without TLS to this registry; loopback needs no flag (repeatable)
    #[arg(
        long,
        global = true,
        env = "CUDAIMG_PLAIN_HTTP",
        value_name = "HOST[:PORT]",
        value_delimiter = ','
    )]
    pub plain_http: Vec<String>,
}

/// The client for all registries. Creating one opens no connection.
#[derive(Clone)]
pub struct Client {
    options: Options,
    /// Forbids pulling. A push is still allowed, since it takes no input from the network.
    offline: bool,
}

impl Client {
    pub fn new(options: &Options, offline: bool) -> Self {
        Self { options: options.clone(), offline }
    }
}

/// A progress bar for a blob; hidden for small ones such as manifests.
pub fn progress(verb: &str, blob: &Descriptor) -> ProgressBar {
    if blob.size() < 1 << 20 {
        return ProgressBar::hidden();
    }
    let name =
        oci::title_of(blob).map_or_else(|| format!("layer {:.12}", blob.digest().digest()), text::printable);
    report::progress(verb, &name, Some(blob.size()))
}
