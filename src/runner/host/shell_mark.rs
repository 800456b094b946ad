//! The variable by which `cudaimg join` finds the command that `cudaimg run` has started.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::runner::job::Job;

const NAME: &str = "CUDAIMG_SHELL";

/// The greatest mark is that of the nearest project's newest shell.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShellMark {
    project: PathBuf,
    started: u128,
}

impl ShellMark {
    pub fn put_on(job: &mut Job, project: &Path, in_engine: bool) {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        job.set(NAME, format!("{}{started}:{}", owner(in_engine), project.display()));
    }

    /// Reads `NAME=VALUE`. Returns the mark only if it is this user's, and of a project that holds `folder`.
    pub fn read(variable: &str, folder: &Path, in_engine: bool) -> Option<Self> {
        let value = variable.strip_prefix(NAME)?.strip_prefix('=')?;
        let (started, project) = value.strip_prefix(&owner(in_engine))?.split_once(':')?;
        Some(Self { project: project.into(), started: started.parse().ok()? })
            .filter(|_| folder.starts_with(project))
    }
}

/// A container's processes show on this machine too, but only its engine can join them.
fn owner(in_engine: bool) -> String {
    format!("{}:{}:", if in_engine { "engine" } else { "process" }, rustix::process::geteuid().as_raw())
}
