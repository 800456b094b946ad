//! A job's process, and the interface of the launchers that start one.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use serde::{Deserialize, Serialize};

use super::spec::Spec;
use crate::cache::{self, Scratch};
use crate::runner::host::console::{Console, RawMode};
use crate::runner::host::signals::{Signalled, Tracked};
use crate::runner::step::EndedStep;
use crate::util::{locked, report};

/// Starts jobs. `Display` gives the launcher's name.
pub trait Launcher: Display + Sync {
    fn start(&self, spec: &Spec, streams: Streams) -> Result<Tracked<Process>>;

    /// The launcher's exit status when it cannot start a job, if `start` gives no error for that.
    fn failure_status(&self) -> Option<i64> {
        None
    }

    fn run_step(&self, _spec: &Spec, _scratch: Scratch, _log: &mut dyn Write) -> Result<Box<dyn EndedStep>> {
        anyhow::bail!("{self} runs no steps")
    }

    /// Whether a job can be another user than the caller.
    fn changes_user(&self) -> bool {
        true
    }

    /// Writes a tar archive of a path in a job that has ended.
    fn collect(&self, spec: &Spec, path: &Path, into: &mut dyn Write) -> Result<()>;
}

/// The job was set up, but its command is missing or is no program.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{why}")]
pub struct CannotExecute {
    /// The exit status, as a shell would give it.
    pub status: i64,
    pub why: String,
}

/// A job's stdin, stdout and stderr.
pub struct Streams(pub [Stdio; 3]);

pub struct Process {
    pub pid: Pid,
    /// Whether the process has its own session, where the keys of this process's terminal send no signal.
    pub detached: bool,
    /// The child is `None` once it is reaped, since its pid may then be reused.
    child: Mutex<Option<Child>>,
    scratch: PathBuf,
}

impl Streams {
    /// Sends stdout and stderr into one pipe, and returns the pipe's reading end.
    pub fn piped() -> io::Result<(io::PipeReader, Self)> {
        let (reader, writer) = io::pipe()?;
        Ok((reader, Self([Stdio::null(), writer.try_clone()?.into(), writer.into()])))
    }

    /// The process dies with the calling thread, so `kill -9` leaves no job running.
    #[expect(unsafe_code, reason = "std has no other way to start a session")]
    pub fn spawn(self, mut command: Command, spec: &Spec, detached: bool) -> Result<Tracked<Process>> {
        let Self([stdin, stdout, stderr]) = self;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        // SAFETY: these are plain system calls, which take no lock and no memory.
        unsafe {
            command.pre_exec(move || {
                detached.then(process::setsid).transpose()?;
                Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        Tracked::new(|| {
            let child = command.spawn();
            let child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
            let (pid, scratch) = (Pid::from_child(&child), spec.scratch.clone());
            Ok(Process { pid, detached, child: Mutex::new(Some(child)), scratch })
        })
    }
}

/// Starts a process with this one's streams and signals, and returns its exit status.
pub fn run_in_foreground(
    console: Console,
    start: impl FnOnce(Streams) -> Result<Tracked<Process>>,
) -> Result<i64> {
    let stdin = if console.stdin { Stdio::inherit() } else { Stdio::null() };
    let process = match start(Streams([stdin, Stdio::inherit(), Stdio::inherit()])) {
        Ok(process) => process,
        Err(error) => {
            let CannotExecute { status, why } = error.downcast()?;
            report::note(format_args!("error: {why}"));
            return Ok(status);
        }
    };
    process.take_signals();
    let _raw = (console.terminal && process.detached).then(RawMode::enter).transpose()?;
    Ok(process.wait()?)
}

impl Process {
    /// Waits for the exit status, as a shell would give it. The process is not reaped, so its pid stays safe to signal.
    pub fn wait(&self) -> io::Result<i64> {
        let wait = || process::waitid(WaitId::Pid(self.pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let ended = rustix::io::retry_on_intr(wait)?;
        let status =
            ended.and_then(|end| end.exit_status().or(end.terminating_signal().map(|signal| 128 + signal)));
        status.map(i64::from).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Kills the process and its group.
    pub fn kill(&self) {
        if let Some(child) = &mut *locked(&self.child) {
            let _ = process::kill_process_group(self.pid, Signal::KILL).or_else(|_| child.kill());
        }
    }
}

impl Signalled for Process {
    fn signal(&self, signal: i32) {
        let from_terminal = [Signal::INT, Signal::QUIT, Signal::WINCH];
        let signal =
            Signal::from_named_raw(signal).filter(|signal| self.detached || !from_terminal.contains(signal));
        if let (Some(signal), Some(_)) = (signal, &*locked(&self.child)) {
            let _ = process::kill_process(self.pid, signal);
        }
    }

    fn remove(&self) {
        self.kill();
        let _ = locked(&self.child).take().map(|mut child| child.wait());
        let _ = cache::remove(&self.scratch);
    }
}
