//! Runs a second command in the namespaces of a job that the sandbox or Apptainer has started.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use itertools::Itertools;
use rustix::process::{self, Pid, Signal, getegid, geteuid};
use rustix::thread::{UnshareFlags, move_into_link_name_space};
use signal_hook::iterator::Signals;

use super::channel::Channel;
use super::pty::Pty;
use super::{init, syscalls};
use crate::runner::daemonless::{Spec, run_in_foreground};
use crate::runner::host::console::Console;
use crate::runner::host::shell_mark::ShellMark;
use crate::runner::host::signals::passed_on;
use crate::runner::job::second_command::SecondCommand;

/// The user namespace comes first, since it gives the right to enter the others.
const NAMESPACES: [&str; 6] = ["user", "ipc", "uts", "net", "pid", "mnt"];

/// The first process of a job, as this machine sees it.
pub struct ShellProcess {
    folder: PathBuf,
    env: BTreeMap<String, String>,
}

impl ShellProcess {
    /// Lists the jobs that `run` has started for a project that holds `folder`.
    pub fn all(folder: &Path) -> Result<Vec<(ShellMark, Self)>> {
        let marked = |process: PathBuf| {
            let variables = std::fs::read(process.join("environ")).ok()?;
            let variables = variables.split_str("\0").map(|variable| variable.to_str_lossy()).collect_vec();
            let mark = variables.iter().find_map(|variable| ShellMark::read(variable, folder, false))?;
            let env = variables.iter().filter_map(|variable| variable.split_once('='));
            let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
            Some((start_time(&process)?, mark, Self { folder: process, env }))
        };
        let found = fs_err::read_dir("/proc")?.flatten().filter_map(|entry| marked(entry.path()));
        let oldest_first =
            found.sorted_by_key(|(started, ..)| *started).map(|(_, mark, process)| (mark, process));
        Ok(oldest_first.unique_by(|(mark, _)| mark.clone()).collect())
    }

    /// Returns the command's exit status.
    pub fn join(mut self, second: &SecondCommand) -> Result<i64> {
        let console = Console::of_this_process();
        self.env.extend(second.variables(console.terminal).map(|(name, value)| (name.into(), value.into())));
        let spec = Spec {
            command: second.command.clone(),
            env: self.env,
            terminal: console.terminal,
            privileged: geteuid().is_root(),
            pretends_root: second.as_root,
            ..Spec::default()
        };
        run_in_foreground(console, |streams| {
            let (process, mut channel) = Channel::to_helper(Some(&self.folder), &spec, streams)?;
            channel.send(&spec)?;
            channel.await_step().context("cannot join the running command")?;
            Ok(process)
        })
    }
}

fn start_time(process: &Path) -> Option<u64> {
    let status = std::fs::read(process.join("stat")).ok()?;
    status.rsplit_once_str(")")?.1.fields().nth(19)?.to_str().ok()?.parse().ok()
}

/// Does the helper's work for the job whose first process has this folder in `/proc`.
pub fn serve(first: &Path, mut channel: Channel) -> Option<u8> {
    let spec: Spec = channel.receive().ok()?;
    let (child, signals) = match enter(first) {
        Ok(entered) => entered,
        Err(error) => return channel.reply(Err(error)),
    };
    if let Some(child) = child {
        drop(channel);
        return init::supervise(child, signals, &|| {}).ok();
    }
    let (command, pty) = channel.reply(start(spec))?;
    let status = init::supervise(command, signals, &|| pty.iter().for_each(Pty::resize)).ok();
    pty.into_iter().for_each(Pty::drain_briefly);
    status
}

/// Enters the namespaces and forks, since only a child is in the new namespace of processes.
fn enter(first: &Path) -> Result<(Option<Pid>, Signals)> {
    let mut differing = Vec::new();
    for name in NAMESPACES {
        let theirs = fs_err::File::open(first.join("ns").join(name))?;
        if theirs.metadata()?.ino() != fs_err::metadata(format!("/proc/self/ns/{name}"))?.ino() {
            differing.push(theirs);
        }
    }
    let folder = File::open(first.join("cwd"))?;
    for namespace in differing {
        move_into_link_name_space(namespace.as_fd(), None)
            .context("its namespaces are closed to you, as they are under a setuid Apptainer")?;
    }
    process::fchdir(folder)?;
    let child = syscalls::fork()?;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok((child, Signals::new([passed_on(), vec![libc::SIGCHLD]].concat())?))
}

fn start(mut spec: Spec) -> Result<(Pid, Option<Pty>)> {
    let (uid, gid) = (geteuid(), getegid());
    if spec.pretends_root && !uid.is_root() {
        // The job's one user owns every file, and so is root in a namespace within the job's.
        syscalls::unshare(UnshareFlags::NEWUSER).context("cannot make a user namespace for root")?;
        fs_err::write("/proc/self/uid_map", format!("0 {} 1", uid.as_raw()))?;
        fs_err::write("/proc/self/gid_map", format!("0 {} 1", gid.as_raw()))?;
    }
    spec.privileged &= uid.is_root();
    spec.pretends_root = geteuid().is_root() && !spec.privileged;
    init::limit_rights(&spec)?;
    init::spawn(&spec, None, |_| {})
}
