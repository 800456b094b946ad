//! A build's step as a runner sees it: a job that runs as root, and whose files are read once it has ended.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::job::Job;
use crate::model::ImagePath;
use crate::oci::Meta;

/// Every step sees this host name.
pub const HOST_NAME: &str = "build";
/// The only files in a step's `/sys`. PyTorch and others count the processors there.
pub const PROCESSOR_FILES: [&str; 3] =
    ["/sys/devices/system/cpu/online", "/sys/devices/system/cpu/possible", "/sys/devices/system/cpu/present"];

pub struct StepJob<'a> {
    pub job: Job<'a>,
    /// A folder of this machine, and where the step can write to it. An engine may go without.
    pub kept: Option<(&'a Path, &'a str)>,
    pub owners: Owners,
}

/// How exactly a runner with only one user must imitate the others.
#[derive(Clone, Serialize, Deserialize)]
pub enum Owners {
    /// Changing a file's owner succeeds and has no effect, which leaves compilers at full speed.
    Ignored,
    /// Files keep their owners. The list has the image's entries that an unpacked layer cannot hold as they are.
    Tracked(Vec<(ImagePath, Meta)>),
}

/// A step whose command and all its processes have ended. Dropping it removes the step's files.
pub trait EndedStep {
    fn status(&self) -> i64;

    /// Runs a command in the state that the step left, with this process's stdin and terminal.
    fn interact(&mut self, command: &[String]) -> Result<()>;

    /// Lists `top` and every folder, file and link below it by absolute path, but for what lies in `skipped`.
    fn list(&mut self, top: &ImagePath, skipped: &[ImagePath]) -> Result<Vec<Found>>;

    /// Opens a listed file, which must be read to its end before the next call.
    fn open(&mut self, file: &Found) -> Result<Box<dyn Read + '_>>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub path: ImagePath,
    /// The kind is never a hard link.
    pub meta: Meta,
    /// All names of one file have the same identity.
    pub identity: (u64, u64),
    /// Whether the runner knows that the command has left this entry alone.
    pub untouched: bool,
}

/// The content of each of `PROCESSOR_FILES`.
pub fn processors() -> String {
    std::fs::read_to_string(PROCESSOR_FILES[0]).unwrap_or_else(|_| "0\n".to_owned())
}
