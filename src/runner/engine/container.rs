//! Containers, which are removed when they are dropped.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::container::AttachContainerResults;
use bollard::errors::Error;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{
    AttachContainerOptions, DownloadFromContainerOptions, UploadToContainerOptions,
};
use bytes::Bytes;
use futures_util::TryStreamExt;

use super::{Engine, request};
use crate::runner::host::signals::{Signalled, Tracked};
use crate::runner::interface::ImageFiles;
use crate::runner::job::files::Files;
use crate::runner::job::output::Output;

/// The tar archive of an empty folder is smaller than this.
const MAX_EMPTY_FOLDER_ARCHIVE: usize = 32 << 10;

/// Docker's own keys, Ctrl-P Ctrl-Q, hold back the Ctrl-P of shells and editors.
pub const DETACH_KEYS: &str = "ctrl-^,ctrl-^,ctrl-_,ctrl-^";
/// A tar archive ends with two blocks of zeros.
const END_OF_ARCHIVE: [u8; 1024] = [0; 1024];

pub struct Container {
    pub(super) engine: Engine,
    pub(super) id: String,
}

/// A started container. The streams are attached before the start, so no output is missed.
pub struct Running {
    pub(super) container: Tracked<Container>,
    pub(super) streams: AttachContainerResults,
}

impl Engine {
    pub(super) fn start(&self, request: ContainerCreateBody, archives: &[Bytes]) -> Result<Running> {
        let stdin = request.open_stdin == Some(true);
        let container = self.create(request)?;
        // An engine mounts the container for each upload, so the archives go as one.
        let entries = archives.iter().map(|archive| archive.strip_suffix(&END_OF_ARCHIVE).unwrap_or(archive));
        if !archives.is_empty() {
            let options = UploadToContainerOptions { path: "/".to_owned(), ..Default::default() };
            let body = bollard::body_full(bstr::concat(entries.chain([&END_OF_ARCHIVE[..]])).into());
            self.call(self.docker.upload_to_container(&container.id, Some(options), body))
                .context("cannot copy files into the container")?;
        }
        let options = AttachContainerOptions {
            stream: true,
            stdin,
            stdout: true,
            stderr: true,
            detach_keys: Some(DETACH_KEYS.to_owned()),
            logs: false,
        };
        let streams = self.call(self.docker.attach_container(&container.id, Some(options)))?;
        self.call(self.docker.start_container(&container.id, None))?;
        Ok(Running { container, streams })
    }

    pub(super) fn create(&self, mut body: ContainerCreateBody) -> Result<Tracked<Container>> {
        if self.info.podman {
            body.host_config.iter_mut().try_for_each(request::respell_for_podman)?;
        }
        // The label identifies containers that SIGKILL or a power cut leaves behind.
        body.labels.get_or_insert_default().insert("cudaimg.pid".to_owned(), std::process::id().to_string());
        Tracked::new(|| {
            let id = self.call(self.docker.create_container(None, body))?.id;
            Ok(Container { engine: self.clone(), id })
        })
    }
}

impl Container {
    /// Writes a tar archive of a file or folder. The top entry is named by the path's last part.
    pub fn download(&self, path: &str, into: impl Write) -> Result<()> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let archive = self.engine.docker.download_from_container(&self.id, Some(options));
        self.engine.receive(archive, into).with_context(|| format!("cannot copy {path} out of the container"))
    }

    pub(super) async fn status(&self) -> Result<i64, Error> {
        let mut replies = std::pin::pin!(self.engine.docker.wait_container(&self.id, None));
        match replies.try_next().await {
            Ok(Some(reply)) => Ok(reply.status_code),
            Err(Error::DockerContainerWaitError { code, .. }) => Ok(code),
            Ok(None) => Err(Error::DockerStreamError { error: "the engine gave no exit status".to_owned() }),
            Err(error) => Err(error),
        }
    }
}

impl ImageFiles for Tracked<Container> {
    fn read_text(&self, path: &str) -> String {
        let mut archive = Vec::new();
        let files = self.download(path, &mut archive).and_then(|()| Files::from_archive(&archive, path));
        files
            .ok()
            .and_then(|files| Some(String::from_utf8_lossy(files.get(path)?).into_owned()))
            .unwrap_or_default()
    }

    fn occupies(&self, path: &Path) -> Result<bool> {
        let options = DownloadFromContainerOptions { path: path.to_string_lossy().into_owned() };
        let mut archive = std::pin::pin!(self.engine.docker.download_from_container(&self.id, Some(options)));
        let mut start = Vec::new();
        while start.len() < MAX_EMPTY_FOLDER_ARCHIVE {
            match self.engine.runtime.block_on(archive.try_next()) {
                Ok(Some(chunk)) => start.extend(chunk),
                Ok(None) => {
                    let mut whole = tar::Archive::new(start.as_slice());
                    let is_folder =
                        whole.entries()?.flatten().map(|entry| entry.header().entry_type().is_dir());
                    return Ok(!is_folder.eq([true]));
                }
                // Any other status means that a parent is a file or a broken link.
                Err(Error::DockerResponseServerError { status_code, .. }) => return Ok(status_code != 404),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }
}

impl Signalled for Container {
    fn signal(&self, signal: i32) {
        match signal {
            signal_hook::consts::SIGWINCH => self.engine.resize(&self.id),
            _ => self.engine.signal(&self.id, signal),
        }
    }

    fn remove(&self) {
        self.engine.remove(&self.id);
    }
}

impl Running {
    /// Copies the output until the container ends, and returns its exit status.
    pub fn log(mut self, into: &mut dyn Write) -> Result<i64> {
        let engine = &self.container.engine;
        while let Some(chunk) = engine.call(self.streams.output.try_next())? {
            into.write_all(chunk.as_ref())?;
        }
        engine.call(self.container.status())
    }

    /// Collects the output until the container ends, its time is up, or `ended` finds a status in it.
    pub fn finish(
        &mut self,
        limit: Duration,
        ended: impl Fn(&mut Vec<u8>) -> Option<i64>,
    ) -> Result<(Option<i64>, String)> {
        let mut output = Output::default();
        let collect = async {
            while let Some(chunk) = self.streams.output.try_next().await? {
                output.push(chunk.as_ref());
                if let Some(status) = ended(&mut output.0) {
                    return Ok(status);
                }
            }
            self.container.status().await
        };
        let limited = async { tokio::time::timeout(limit, collect).await.ok().transpose() };
        let status = self.container.engine.call(limited)?;
        Ok((status, output.text()))
    }
}
