//! Finds the user's login for a repository. The types lack `Debug`, so that no secret is printed.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use docker_credential::{CredentialRetrievalError as LookupError, DockerCredential};

use crate::model::{DOCKER_HUB, Reference, registry_name};
use crate::util::{files, report};

const REGISTRY_VARIABLE: &str = "CUDAIMG_REGISTRY";
const USERNAME_VARIABLE: &str = "CUDAIMG_REGISTRY_USERNAME";
const PASSWORD_VARIABLE: &str = "CUDAIMG_REGISTRY_PASSWORD";

pub struct Login {
    pub secret: Secret,
    /// The file or variable that held the login, for messages.
    pub origin: String,
}

pub enum Secret {
    Password { username: String, password: String },
    IdentityToken(String),
}

/// The first login for this repository: the environment's, Docker's or Podman's.
pub fn find(reference: &Reference) -> Result<Option<Login>> {
    if let Some(login) = from_environment(&reference.registry)? {
        return Ok(Some(login));
    }
    let path = |name| variable(name).map(PathBuf::from);
    let podman = |folder: Option<PathBuf>| Some(folder?.join("containers/auth.json"));
    let docker = path("DOCKER_CONFIG").or_else(|| Some(dirs::home_dir()?.join(".docker")));
    let places = [
        (path("REGISTRY_AUTH_FILE"), podman_keys(reference)),
        (docker.map(|folder| folder.join("config.json")), docker_keys(reference)),
        (podman(path("XDG_RUNTIME_DIR")), podman_keys(reference)),
        (podman(dirs::config_dir()), podman_keys(reference)),
    ];
    places.into_iter().find_map(|(file, keys)| from_file(&file?, &keys).transpose()).transpose()
}

/// How to give a login for `registry`.
pub fn remedy(registry: &str) -> String {
    format!(
        "run `docker login {registry}`, or set {REGISTRY_VARIABLE}={registry}, {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}"
    )
}

/// CI systems set a secret that does not exist to the empty string.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn from_environment(registry: &str) -> Result<Option<Login>> {
    let Some(password) = variable(PASSWORD_VARIABLE) else { return Ok(None) };
    let Some(meant_for) = variable(REGISTRY_VARIABLE) else {
        bail!("{PASSWORD_VARIABLE} is set, but not {REGISTRY_VARIABLE}; set that to the registry it is for");
    };
    if registry_name(&meant_for) != registry {
        return Ok(None);
    }
    let username = variable(USERNAME_VARIABLE).unwrap_or_default().trim().to_owned();
    ensure!(!username.is_empty(), "{PASSWORD_VARIABLE} is set, but not {USERNAME_VARIABLE}; set both");
    // A secret pasted from a file often ends with a newline.
    let password = password.trim_end_matches(['\r', '\n']).to_owned();
    Ok(Some(Login { secret: Secret::Password { username, password }, origin: PASSWORD_VARIABLE.into() }))
}

fn docker_keys(reference: &Reference) -> Vec<String> {
    let hub = (reference.registry == DOCKER_HUB).then(|| "https://index.docker.io/v1/".to_owned());
    hub.into_iter().chain([reference.registry.clone()]).collect()
}

/// Podman keeps logins for namespaces too; the longest wins.
fn podman_keys(reference: &Reference) -> Vec<String> {
    let name = reference.name();
    let prefixes = std::iter::successors(Some(name.as_str()), |name| Some(name.rsplit_once('/')?.0));
    prefixes.map(str::to_owned).collect()
}

fn from_file(path: &Path, keys: &[String]) -> Result<Option<Login>> {
    if !path.try_exists().with_context(|| format!("cannot read {}", path.display()))? {
        return Ok(None);
    }
    let content = files::read_text(path, files::MAX_KEY_FILE_BYTES)?;
    let content = content.trim().as_bytes();
    if content.is_empty() {
        return Ok(None);
    }
    let origin = path.display().to_string();
    for key in keys {
        let secret = match docker_credential::get_credential_from_reader(content, key) {
            Ok(DockerCredential::IdentityToken(token)) => Secret::IdentityToken(token),
            Ok(DockerCredential::UsernamePassword(_, password)) if password.is_empty() => continue,
            Ok(DockerCredential::UsernamePassword(username, password)) => {
                Secret::Password { username, password }
            }
            Err(LookupError::NoCredentialConfigured) => continue,
            Err(LookupError::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
                continue;
            }
            // Public images need no login, so a broken helper is not fatal. The helper's output is not shown,
            // because it may hold the secret.
            Err(LookupError::HelperFailure { helper, .. }) => {
                report::warn(format_args!("{helper} failed; `echo {key} | {helper} get` shows why"));
                break;
            }
            Err(LookupError::HelperCommunicationError | LookupError::MalformedHelperResponse) => {
                report::warn(format_args!(
                    "the credential helper named in {origin} is not on PATH, or is broken"
                ));
                break;
            }
            Err(LookupError::ConfigReadError) => {
                bail!("{origin} is not a valid JSON file of logins; mend or remove it")
            }
            Err(_) => bail!("the login for {key} in {origin} is damaged; log in again"),
        };
        return Ok(Some(Login { secret, origin }));
    }
    Ok(None)
}
