//! Finds an engine's socket, or explains what to do if there is none.

use std::env;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bollard::Docker;

use super::Engine;
use super::context::DockerContext;
use super::info::EngineInfo;
use crate::util::{Exit, printable};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(20);
/// The engine answers a load only once it has read the whole image.
const REQUEST_LIMIT: Duration = Duration::from_secs(6 * 3600);

/// The reason why no engine answers.
pub struct NoEngine(pub String);

impl From<NoEngine> for anyhow::Error {
    fn from(NoEngine(cause): NoEngine) -> Self {
        Exit::NotTried(format!("{cause}\nWith no engine, `run` and `test` work with `--runner sandbox`, and `build -o` saves an image")).into()
    }
}

impl Engine {
    /// Connects to `DOCKER_HOST`, or else through Docker's context, or else to the first of Docker's
    /// and Podman's usual sockets that answers.
    pub fn connect() -> Result<Self, NoEngine> {
        let named = variable("DOCKER_HOST").or_else(|| variable("CONTAINER_HOST"));
        if named.is_none()
            && let Some(context) = docker_context()
        {
            return Self::connect_through(&context);
        }
        let mut problems = Vec::new();
        for address in named.map_or_else(usual_sockets, |address| vec![address]) {
            match Self::connect_to(&address, variable("DOCKER_TLS_VERIFY").is_some()) {
                Ok(engine) => return Ok(engine),
                Err(error) => problems.push(format!("{address}: {error:#}")),
            }
        }
        if problems.is_empty() {
            problems.push(
                "neither Docker nor Podman has a socket here; start Docker, \
                 or run `systemctl --user start podman.socket`, or set DOCKER_HOST"
                    .to_owned(),
            );
        }
        Err(NoEngine(format!("no container engine: {}.", problems.join(";\n"))))
    }

    /// No other engine is tried: `docker` would not find the images that were loaded into it.
    fn connect_through(context: &DockerContext) -> Result<Self, NoEngine> {
        let connected = context.endpoint().and_then(|endpoint| {
            Self::connect_to(&endpoint.address, endpoint.has_tls).context(endpoint.address)
        });
        connected.map_err(|error| {
            NoEngine(printable(&format!(
                "no container engine: Docker's context `{}`: {error:#}. \
                 `docker context ls` shows the contexts, and DOCKER_CONTEXT=default uses none.",
                context.name
            )))
        })
    }

    fn connect_to(address: &str, has_tls: bool) -> Result<Self> {
        let runtime = Arc::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?);
        let socket = address.strip_prefix("unix://");
        match socket {
            Some(socket) => check_socket(Path::new(socket))?,
            None if address.starts_with("tcp://") && !has_tls => {}
            None => bail!(
                "only unix:// and tcp:// without TLS work; forward the engine's socket with `ssh -L`, \
                 and name it in DOCKER_HOST"
            ),
        }
        let docker = Docker::connect_with_host(address)?.with_timeout(HANDSHAKE_LIMIT);
        let handshake = runtime.block_on(async {
            let docker = docker.negotiate_version().await?;
            let (version, system) = tokio::try_join!(docker.version(), docker.info())?;
            anyhow::Ok((docker, EngineInfo::from_replies(version, system, socket.is_some())))
        });
        let (docker, mut info) = handshake.context("it does not answer as Docker or Podman would")?;
        // Podman 4.3 does not list `rootless` among its security options.
        let owner = socket.and_then(|socket| Some(std::fs::metadata(socket).ok()?.uid()));
        info.rootless |= info.podman && owner.is_some_and(|uid| uid != 0);
        Ok(Self { docker: docker.with_timeout(REQUEST_LIMIT), runtime, info })
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn docker_context() -> Option<DockerContext> {
    let named = env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = named.or_else(|| Some(dirs::home_dir()?.join(".docker")))?;
    DockerContext::chosen(variable("DOCKER_CONTEXT"), folder)
}

fn usual_sockets() -> Vec<String> {
    let of_user = |name| Some(dirs::runtime_dir()?.join(name));
    let sockets = [
        Some(PathBuf::from("/var/run/docker.sock")),
        of_user("docker.sock"),
        of_user("podman/podman.sock"),
        Some(PathBuf::from("/run/podman/podman.sock")),
    ];
    let present = sockets.into_iter().flatten().filter(|socket| socket.exists());
    present.map(|socket| format!("unix://{}", socket.display())).collect()
}

/// Connects directly first, since the HTTP client hides the reason for a failed connection.
fn check_socket(socket: &Path) -> Result<()> {
    let Err(error) = UnixStream::connect(socket) else { return Ok(()) };
    match error.kind() {
        ErrorKind::PermissionDenied => bail!(
            "you have no permission to use this socket; ask to join the `docker` group, \
             or run `systemctl --user start podman.socket`"
        ),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            bail!("nothing listens there; start the engine, or correct DOCKER_HOST")
        }
        _ => Err(error.into()),
    }
}
