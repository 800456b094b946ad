//! Running the machine's own package clients.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::progress::DownloadProgress;

/// The stderr of a client that failed. Only its last line is shown.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or("it failed with no message"))]
pub struct ClientError(pub String);

pub fn is_not_installed(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::NotFound)
}

/// A new file in `folder` that only this user can read. Every user can read a command's arguments.
pub fn private_file(folder: &Path, text: &str) -> Result<PathBuf> {
    let (mut file, path) = tempfile::Builder::new().suffix(".txt").tempfile_in(folder)?.keep()?;
    file.write_all(text.as_bytes())?;
    Ok(path)
}

/// Runs a client that downloads into `folder`, which is also its `TMPDIR`.
pub fn run(command: &mut Command, folder: &Path, progress: &DownloadProgress) -> Result<()> {
    let mut log = tempfile::tempfile_in(folder)?;
    command.env("TMPDIR", folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone()?);
    let mut child = command.spawn()?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        // Clients show progress only on a terminal, so the size of their largest file stands in for it.
        let files =
            walkdir::WalkDir::new(folder).into_iter().flatten().filter_map(|file| file.metadata().ok());
        progress.set(files.filter(|file| file.is_file()).map(|file| file.len()).max().unwrap_or(0));
        std::thread::sleep(Duration::from_millis(25));
    };
    if status.success() {
        return Ok(());
    }
    let mut stderr = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut stderr)?;
    Err(ClientError(String::from_utf8_lossy(&stderr).lines().join("\n")).into())
}
