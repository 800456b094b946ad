//! The interface between a job and the runner that starts it.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::job::port::Port;
use super::job::{AttachMethod, Job, LoadedImage};
use super::step::{EndedStep, StepJob};
use crate::cache::Store;
use crate::model::Platform;
use crate::oci::Image;

/// Runs jobs in images. `Display` gives the runner's name and version.
pub trait Runner: Display + Sync {
    /// Loads one platform of an image under these names. An image that the runner already has only gets the names.
    /// Each layer that is read is checked against its digest.
    fn load(&self, image: &Image, platform: Platform, names: &[String]) -> Result<LoadedImage>;

    /// Finds an image by its name or ID.
    fn image(&self, name: &str) -> Result<LoadedImage>;

    /// Whether a job's mounts can name this machine's paths.
    fn sees_host_files(&self) -> bool;

    /// Whether the runner takes layers from the cache's trees, and so needs no compressed ones.
    fn runs_from_trees(&self) -> bool {
        false
    }

    fn files_of(&self, image: &LoadedImage) -> Result<Box<dyn ImageFiles>>;

    /// Refuses unsupported options before an image is built for nothing.
    fn check_options(&self, network: Option<&str>, ipc: Option<&str>, ports: &[Port]) -> Result<()>;

    /// Runs a job with no capabilities and an empty stdin, until it ends or its time is up.
    fn run(&self, job: &Job, limit: Duration, collect: Option<Collect>) -> Result<Finished, RunError>;

    /// Runs a job as the caller unless it names a user, with this process's terminal and signals, and returns its exit status.
    fn interact(&self, job: &Job, on_start: &dyn Fn(Option<AttachMethod>)) -> Result<i64>;

    /// Runs a job as the caller with an empty stdin, and returns its exit status. Stdout and stderr go to `log`.
    fn run_logged(&self, job: &Job, log: &mut (dyn Write + Send)) -> Result<i64>;

    /// Runs a build's step for as long as it takes. Stdout and stderr go to `log`.
    fn run_step(&self, step: &StepJob, store: &Store, log: &mut dyn Write) -> Result<Box<dyn EndedStep>>;

    /// Whether the runner keeps an image of this name outside the cache.
    fn keeps(&self, _name: &str) -> bool {
        false
    }

    /// Removes a name from a kept image, and the image with its last name.
    fn discard(&self, _name: &str) -> Result<()> {
        Ok(())
    }
}

/// Looks into an image before a job starts.
pub trait ImageFiles {
    /// Whether the image has anything but an empty folder at the path, which a mount there would hide.
    fn occupies(&self, path: &Path) -> Result<bool>;

    /// Reads a file such as `/etc/passwd`. The text is empty if the file is missing or is a link.
    fn read_text(&self, path: &str) -> String;
}

/// Names a file or folder to copy out of a job that succeeds, as a tar archive.
/// The archive's top entry is named by the path's last part.
pub struct Collect<'a> {
    pub path: &'a str,
    pub into: &'a mut dyn Write,
}

pub struct Finished {
    /// The status is `None` if the time limit stopped the job.
    pub status: Option<i64>,
    /// The output holds stdout and stderr together.
    pub output: String,
    pub took: Duration,
    pub attached: Option<AttachMethod>,
}

pub enum RunError {
    NotStarted(anyhow::Error),
    /// The runner failed after the start.
    Broken(anyhow::Error),
}

impl From<RunError> for anyhow::Error {
    fn from((RunError::NotStarted(error) | RunError::Broken(error)): RunError) -> Self {
        error
    }
}
