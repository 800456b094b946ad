//! Running the machine's own package clients.

use std::fmt;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::progress::DownloadProgress;

/// What a client said as it failed.
#[derive(Debug)]
pub struct ClientError(pub String);

impl fmt::Display for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let last = self.0.lines().rfind(|line| !line.trim().is_empty());
        f.write_str(last.unwrap_or("it failed with no message").trim())
    }
}

impl std::error::Error for ClientError {}

pub fn is_not_installed(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::NotFound)
}

/// Runs a client that downloads into `folder`, which is also its `TMPDIR`.
pub fn run(command: &mut Command, folder: &Path, meter: &DownloadProgress) -> Result<()> {
    let mut log = tempfile::tempfile_in(folder)?;
    command.env("TMPDIR", folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone()?);
    let mut child = command.spawn()?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        // Clients report progress only to a terminal, but their largest file is the download.
        let files =
            walkdir::WalkDir::new(folder).into_iter().flatten().filter_map(|file| file.metadata().ok());
        meter.set(files.filter(|file| file.is_file()).map(|file| file.len()).max().unwrap_or(0));
        std::thread::sleep(Duration::from_millis(25));
    };
    if status.success() {
        return Ok(());
    }
    let mut said = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut said)?;
    Err(ClientError(String::from_utf8_lossy(&said).lines().join("\n")).into())
}
