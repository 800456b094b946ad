//! A third party's apt repository.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::digest::Sha256;
use crate::model::platform::Platform;
use crate::model::remote::Remote;
use crate::util::{Address, files};

/// A third party's apt repository, which `packages` may come from.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RepositorySection {
    /// The address, as in a `deb` line. `{arch}` is amd64 or arm64, and `{nvidia_arch}` is x86_64 or sbsa.
    url: Address,
    /// The suite, such as "bookworm". A flat repository has none, or a folder that ends with `/`.
    suite: Option<String>,
    /// The components of the suite; by default "main".
    #[serde(default)]
    components: Vec<String>,
    /// The OpenPGP key that signs the repository, armoured or binary: a path, or an http or https address.
    key: Address,
    /// The SHA-256 that a downloaded key must have.
    key_sha256: Option<String>,
}

/// A repository, for one platform.
#[derive(Clone, Debug)]
pub struct Repository {
    pub remote: Remote,
    /// The folder of the `Release` file: empty, or with a final `/`.
    pub folder: String,
    /// Empty for a flat repository.
    pub components: Vec<String>,
    pub key: RepositoryKey,
}

#[derive(Clone, Debug)]
pub enum RepositoryKey {
    Bytes(Vec<u8>),
    Remote(Remote),
}

impl RepositorySection {
    /// Makes the key's path absolute.
    pub(super) fn anchored(&self, folder: &Path) -> Result<Self> {
        let mut section = self.clone();
        if !self.key.expose().contains("://") {
            ensure!(self.key_sha256.is_none(), "`key_sha256` goes only with a key's address");
            let path = fs_err::canonicalize(folder.join(self.key.expose()));
            section.key = path.context("cannot read the repository's `key`")?.display().to_string().into();
        }
        section.for_platform(Platform::Amd64)?;
        Ok(section)
    }

    pub fn for_platform(&self, platform: Platform) -> Result<Repository> {
        let nvidia_arch = platform.cuda_target().trim_end_matches("-linux");
        let filled =
            |text: &str| text.replace("{arch}", platform.debian_arch()).replace("{nvidia_arch}", nvidia_arch);
        let suite = filled(self.suite.as_deref().unwrap_or("/"));
        let is_plain =
            |name: &String| !name.is_empty() && !name.contains(char::is_whitespace) && !name.contains("..");
        ensure!(
            is_plain(&suite) && self.components.iter().all(is_plain),
            "`suite` and each of `components` must be one word of the `deb` line, with no `..`"
        );
        let is_flat = suite.ends_with('/') || suite == ".";
        ensure!(
            !is_flat || self.components.is_empty(),
            "a flat repository has no `components`; take them out, or name its `suite`"
        );
        let parts = suite.split('/').filter(|part| !matches!(*part, "" | "."));
        let folder =
            (!is_flat).then_some("dists").into_iter().chain(parts).flat_map(|part| [part, "/"]).collect();
        let components = if is_flat || !self.components.is_empty() {
            self.components.clone()
        } else {
            vec!["main".into()]
        };
        let key = if self.key.expose().contains("://") {
            let sha256 = self.key_sha256.as_deref().map(str::parse).transpose()?;
            RepositoryKey::Remote(Remote::file(filled(self.key.expose()).into(), sha256)?)
        } else {
            RepositoryKey::Bytes(files::read(self.key.expose().as_ref(), files::MAX_KEY_FILE_BYTES)?)
        };
        Ok(Repository {
            remote: Remote::file(filled(self.url.expose()).into(), None)?,
            folder,
            components,
            key,
        })
    }
}

impl Repository {
    /// A hash of all that decides which packages the repositories offer, but of no login.
    pub fn fingerprint(repositories: &[Self]) -> Sha256 {
        let describe = |Self { remote, folder, components, key }: &Self| {
            let key = match key {
                // A checkout on Windows changes the line ends of an armoured key.
                RepositoryKey::Bytes(bytes) => files::decode(bytes).split_whitespace().collect(),
                RepositoryKey::Remote(remote) => remote.set_name(),
            };
            format!("{} {folder} {} {key}\n", remote.to_string().trim_end_matches('/'), components.join(","))
        };
        Sha256::of(repositories.iter().map(describe).collect::<String>())
    }

    pub fn key_address(&self) -> Option<&Remote> {
        if let RepositoryKey::Remote(remote) = &self.key { Some(remote) } else { None }
    }
}
