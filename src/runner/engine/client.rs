//! The connection to an engine, behind a blocking interface.

use std::io::{self, Write};
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{KillContainerOptions, RemoveContainerOptions, ResizeContainerTTYOptions};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::runtime::Runtime;

use super::info::EngineInfo;
use crate::util::report;

#[derive(Clone)]
pub struct Engine {
    pub(super) docker: Docker,
    pub(super) runtime: Arc<Runtime>,
    pub info: EngineInfo,
}

impl Engine {
    /// Waits for a request. Any number of threads may do so at once.
    pub(super) fn call<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T> {
        self.runtime.block_on(request).map_err(|error| match error {
            Error::DockerResponseServerError { message, .. }
            | Error::DockerStreamError { error: message } => {
                anyhow!("{}", message.trim())
            }
            other => other.into(),
        })
    }

    /// Copies the body of a reply into a writer.
    pub(super) fn receive(
        &self,
        body: impl Stream<Item = Result<Bytes, Error>>,
        mut into: impl Write,
    ) -> Result<()> {
        let mut body = pin!(body);
        while let Some(chunk) = self.call(async { body.next().await.transpose() })? {
            into.write_all(&chunk)?;
        }
        Ok(())
    }

    /// Resizes the container's terminal to match this process's. The error for a container with none is harmless.
    pub(super) fn resize(&self, id: &str) {
        if let Ok(size) = rustix::termios::tcgetwinsize(io::stdout()) {
            let options = ResizeContainerTTYOptions { h: size.ws_row.into(), w: size.ws_col.into() };
            let _ = self.call(self.docker.resize_container_tty(id, options));
        }
    }

    /// The only error is that the container has ended, which is harmless.
    pub(super) fn signal(&self, id: &str, signal: i32) {
        let options = KillContainerOptions { signal: signal.to_string() };
        let _ = self.call(self.docker.kill_container(id, Some(options)));
    }

    pub(super) fn remove(&self, id: &str) {
        // Podman would give a running container ten seconds to stop.
        self.signal(id, signal_hook::consts::SIGKILL);
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let removed = self.runtime.block_on(self.docker.remove_container(id, Some(options)));
        match removed {
            // Another thread has removed the container, or is removing it.
            Ok(()) | Err(Error::DockerResponseServerError { status_code: 404 | 409, .. }) => {}
            Err(error) => report::warn(format_args!("cannot remove the container {id}: {error}")),
        }
    }
}
