//! What `run` has beyond a version of `each`: a project, its home, and a choice of user.

use std::path::PathBuf;

use anyhow::Result;

use super::apt;
use super::home::Home;
use super::python::PythonEnvironment;
use crate::runner::host::shell_mark::ShellMark;
use crate::runner::interface::{ImageFiles, Runner};
use crate::runner::job::Job;
use crate::util::report;

pub struct Shell {
    pub project: PathBuf,
    /// The user's recipe file, as the command line names it.
    pub recipe: Option<String>,
    /// Whether the command gets an empty home in place of the project's.
    pub clean: bool,
    /// `USER[:GROUP]`, in place of the caller.
    pub user: Option<String>,
}

impl Shell {
    pub fn is_root(&self) -> bool {
        self.user.as_ref().is_some_and(|user| matches!(user.split(':').next(), Some("root" | "0")))
    }

    /// Opens the project's home, which only the caller and root can write in.
    pub(super) fn home(&self, runner: &dyn Runner) -> Option<Home> {
        let is_kept = !self.clean && runner.sees_host_files() && (self.user.is_none() || self.is_root());
        let warn = |error| report::warn(format_args!("the home does not last: {error:#}"));
        is_kept.then(|| Home::open(&self.project))?.map_err(warn).ok()
    }

    /// Call this once the job has the user's mounts and variables.
    pub(super) fn prepare(
        &self,
        job: &mut Job,
        runner: &dyn Runner,
        image: &dyn ImageFiles,
        python: Option<(&PythonEnvironment, &Home)>,
    ) -> Result<()> {
        job.user = self.user.clone();
        let in_engine = !runner.runs_from_trees();
        ShellMark::put_on(job, &self.project, in_engine);
        let has_loopback = job.network.as_deref().map_or(!in_engine, |network| network == "host");
        apt::prepare(job, image, self.recipe.as_deref(), has_loopback)?;
        let Some((python, home)) = python else { return Ok(()) };
        python.report_additions(home, image);
        // An engine's root would leave bytecode that the caller cannot replace.
        if self.user.is_none() { python.keep_bytecode(job, home) } else { Ok(()) }
    }
}
