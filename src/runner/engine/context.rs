//! Reads the engine's address from Docker's context, which Docker Desktop, colima and rootless Docker set.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::model::Sha256;
use crate::util::{files, report};

/// The default context has no file, and means `DOCKER_HOST` or the usual socket.
const DEFAULT: &str = "default";

pub struct DockerContext {
    pub name: String,
    /// Docker's configuration folder.
    folder: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    current_context: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Meta {
    endpoints: Endpoints,
}

#[derive(Deserialize)]
struct Endpoints {
    docker: Endpoint,
}

#[derive(Deserialize)]
pub struct Endpoint {
    #[serde(rename = "Host")]
    pub address: String,
    /// Docker uses TLS if the context skips verification or has certificates.
    #[serde(rename = "SkipTLSVerify", default)]
    pub has_tls: bool,
}

impl DockerContext {
    /// Returns the `named` context, or else the current one of the configuration in `folder`.
    pub fn chosen(named: Option<String>, folder: PathBuf) -> Option<Self> {
        let name = named.or_else(|| current(&folder.join("config.json")))?;
        (!["", DEFAULT].contains(&name.as_str())).then_some(Self { name, folder })
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        let folder_of =
            |kind| self.folder.join("contexts").join(kind).join(Sha256::of(&self.name).to_string());
        let path = folder_of("meta").join("meta.json");
        let content = match fs_err::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{} has no such context", self.folder.display())
            }
            content => content?,
        };
        let meta: Meta = serde_json::from_str(&files::decode(&content))
            .with_context(|| format!("{} is damaged", path.display()))?;
        let mut endpoint = meta.endpoints.docker;
        endpoint.has_tls |=
            folder_of("tls").join("docker").read_dir().is_ok_and(|mut files| files.next().is_some());
        Ok(endpoint)
    }
}

/// A file that cannot be parsed is only a warning, as it is for Docker.
fn current(path: &Path) -> Option<String> {
    let content = fs_err::read(path).ok()?;
    let content = Some(files::decode(&content)).filter(|content| !content.trim().is_empty())?;
    let warn = |error: &_| report::warn(format_args!("no context is read from {}: {error}", path.display()));
    serde_json::from_str::<Config>(&content).inspect_err(warn).ok()?.current_context
}
