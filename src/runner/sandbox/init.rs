//! The sandbox's process 1. When process 1 ends, the kernel ends every other process in the sandbox.

use std::io::{BufWriter, ErrorKind, Write};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet};
use signal_hook::iterator::Signals;

use super::channel::{COLLECTED, Channel};
use super::pty::Pty;
use super::{root, syscalls};
use crate::runner::daemonless::{CannotExecute, Spec, write_tar};

/// The sandbox's own failure has the same exit status as Docker's.
pub const BROKEN: u8 = 125;

/// Root needs these capabilities to install packages and work in other users' folders. None can change a mount.
const KEPT_BY_ROOT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);

pub fn run(spec: &Spec, signals: Signals, mut channel: Channel) -> Option<u8> {
    let start = || {
        let collected = fs_err::File::create(spec.scratch.join(COLLECTED))?;
        set_up(spec)?;
        anyhow::Ok((collected, (!spec.command.is_empty()).then(|| spawn(spec)).transpose()?))
    };
    let (collected, started) = channel.reply(start())?;
    let Some((command, pty)) = started else { return Some(0) };
    let status = supervise(command, signals, &|| pty.iter().for_each(Pty::resize)).ok()?;

    // Group 1 means every other process. A leftover one could hold the terminal, or change the collected files.
    let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
    pty.into_iter().for_each(Pty::drain);
    if let Some(path) = spec.collect.as_ref().filter(|_| status == 0)
        && let Err(error) = write_tar(path, &mut BufWriter::with_capacity(256 << 10, collected))
    {
        let _ =
            writeln!(std::io::stderr(), "error: cannot copy {} out of the sandbox: {error}", path.display());
        return None;
    }
    Some(status)
}

/// Passes signals on to `child` and reaps all children until `child` ends. Returns its status as a shell would.
pub fn supervise(child: Pid, mut signals: Signals, on_resize: &dyn Fn()) -> Result<u8> {
    loop {
        while let Some((pid, ended)) = process::wait(WaitOptions::NOHANG)? {
            if let Some(status) =
                ended.exit_status().or(ended.terminating_signal().map(|signal| 128 + signal))
                && pid == child
            {
                return Ok(status.try_into()?);
            }
        }
        for signal in
            signals.wait().filter_map(Signal::from_named_raw).filter(|signal| *signal != Signal::CHILD)
        {
            if signal == Signal::WINCH {
                on_resize();
            }
            process::kill_process(child, signal)?;
        }
    }
}

fn set_up(spec: &Spec) -> Result<()> {
    ensure!(process::getpid().is_init(), "the kernel gave no namespace for processes");
    root::enter(spec)?;
    if let Some(name) = &spec.hostname {
        rustix::system::sethostname(name.as_bytes()).context("cannot set the host name")?;
    }
    if spec.own_network {
        // gVisor refuses, and has it on already.
        let _ = syscalls::bring_up_loopback();
    }
    fs_err::create_dir_all(&spec.folder)?;
    std::env::set_current_dir(&spec.folder)
        .with_context(|| format!("cannot enter {}", spec.folder.display()))?;

    // Process 1 keeps its capabilities, so the command must neither inherit them nor trace process 1.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    thread::set_no_new_privs(true)?;
    let kept = if spec.privileged { KEPT_BY_ROOT } else { CapabilitySet::empty() };
    for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        // The query fails for a capability that this kernel does not have.
        if !kept.contains(capability) && thread::capability_is_in_bounding_set(capability) == Ok(true) {
            thread::remove_capability_from_bounding_set(capability)?;
        }
    }
    Ok(())
}

fn spawn(spec: &Spec) -> Result<(Pid, Option<Pty>)> {
    let program = &spec.command[0];
    let mut command = Command::new(program);
    command.args(&spec.command[1..]).env_clear().envs(&spec.env);
    let pty =
        spec.terminal.then(|| Pty::attach(&mut command)).transpose().context("cannot open a terminal")?;
    syscalls::in_own_session(&mut command, spec.terminal);
    let child = command.spawn().map_err(|error| {
        let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
        anyhow!(CannotExecute { status, why: format!("cannot run {program:?} in the image: {error}") })
    })?;
    Ok((Pid::from_child(&child), pty))
}
