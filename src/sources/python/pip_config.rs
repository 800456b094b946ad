//! The machine's pip configuration, which uv does not read by itself.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::Result;
use itertools::Itertools;

use crate::model::python::{Indexes, locate};
use crate::sources::wheels::pip;

/// A later section overrides an earlier one.
const SECTIONS: [&str; 4] = ["global", "install", "download", ":env:"];

/// pip's settings by key; empty on a machine with no pip.
pub struct PipConfig(BTreeMap<String, String>);

pub static PIP_CONFIG: LazyLock<PipConfig> = LazyLock::new(PipConfig::read);

impl PipConfig {
    fn read() -> Self {
        let listing = pip::output(&["config", "list"]).unwrap_or_default();
        let settings = SECTIONS.iter().cartesian_product(listing.lines()).filter_map(|(section, line)| {
            let (key, value) = line.strip_prefix(section)?.strip_prefix('.')?.split_once('=')?;
            // pip prints each value as a Python string.
            let value = value.get(1..value.len().checked_sub(1)?)?.replace("\\n", " ").replace("\\'", "'");
            (!value.trim().is_empty()).then(|| (key.to_owned(), value))
        });
        Self(settings.collect())
    }

    pub fn indexes(&self) -> Indexes {
        let words = |key| self.get(key).unwrap_or_default().split_whitespace();
        let urls = |key| words(key).filter_map(|place| locate(place, &[Path::new(".")]).ok()).collect_vec();
        let is_true =
            |word: &str| ["1", "y", "yes", "t", "true", "on"].contains(&word.to_lowercase().as_str());
        Indexes {
            index_url: urls("index-url").pop(),
            extra_index_urls: urls("extra-index-url"),
            find_links: urls("find-links"),
            trusted_hosts: words("trusted-host").map(str::to_owned).collect(),
            no_index: words("no-index").any(is_true),
            is_ordered: false,
        }
    }

    /// Passes pip's proxy, certificates and keyring on to uv. The certificate bundle is written to `scratch`.
    pub fn pass_connection(&self, uv: &mut Command, scratch: &Path) -> Result<()> {
        let requests_bundle =
            ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].iter().find_map(|name| std::env::var(name).ok());
        if let Some(pip_bundle) = self.get("cert").map(str::to_owned).or(requests_bundle) {
            // uv reads only one bundle, so pip's is joined with the one that `SSL_CERT_FILE` names.
            let files = [Some(pip_bundle), std::env::var("SSL_CERT_FILE").ok()].into_iter().flatten();
            let bundle = files.filter_map(|file| fs_err::read(file).ok()).collect_vec().join(&b'\n');
            if !bundle.is_empty() {
                fs_err::write(scratch.join("certificates.pem"), bundle)?;
                uv.env("SSL_CERT_FILE", scratch.join("certificates.pem"));
            }
        }
        if let Some(proxy) = self.get("proxy") {
            uv.env("HTTP_PROXY", proxy).env("HTTPS_PROXY", proxy);
        }
        let defaults = [
            ("SSL_CLIENT_CERT", self.get("client-cert")),
            ("UV_KEYRING_PROVIDER", self.get("keyring-provider").filter(|name| *name == "subprocess")),
            // pip trusts the system's certificates.
            ("UV_SYSTEM_CERTS", Some("true")),
        ];
        let unset = defaults.into_iter().filter(|(name, _)| std::env::var_os(name).is_none());
        uv.envs(unset.filter_map(|(name, value)| Some((name, value?))));
        Ok(())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim())
    }
}
