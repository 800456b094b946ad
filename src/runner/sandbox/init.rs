//! The sandbox's process 1. When process 1 ends, the kernel ends every other process in the sandbox.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet};
use signal_hook::iterator::Signals;

use super::channel::{COLLECTED, Channel, Request};
use super::fake_root::{FakeRoot, pretend};
use super::pty::Pty;
use super::{results, root, syscalls};
use crate::runner::daemonless::{CannotExecute, Spec, write_tar};
use crate::runner::host::console::Console;
use crate::runner::host::signals::passed_on;
use crate::runner::step::Owners;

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
    if let Some(owners) = spec.fake_root.as_ref().filter(|_| spec.is_step) {
        return serve_step(spec, owners, channel);
    }
    let start = || {
        let collected = fs_err::File::create(spec.scratch.join(COLLECTED))?;
        set_up(spec)?;
        let fake_root = spec.fake_root.as_ref().map(FakeRoot::new).transpose()?;
        let started =
            (!spec.command.is_empty()).then(|| spawn(spec, fake_root.as_ref(), |_| {})).transpose()?;
        anyhow::Ok((collected, fake_root, started))
    };
    let (collected, mut fake_root, started) = channel.reply(start())?;
    let Some((command, pty)) = started else { return Some(0) };
    let status = match &mut fake_root {
        Some(fake_root) => wait_traced(command, pty.as_ref(), fake_root).ok()?,
        None => supervise(command, signals, &|| pty.iter().for_each(Pty::resize)).ok()?,
    };
    end_other_processes(pty);
    if let Some(path) = spec.collect.as_ref().filter(|_| status == 0)
        && let Err(error) = write_tar(path, &mut BufWriter::with_capacity(256 << 10, collected))
    {
        let _ =
            writeln!(std::io::stderr(), "error: cannot copy {} out of the sandbox: {error}", path.display());
        return None;
    }
    Some(status)
}

/// Answers requests until cudaimg closes the channel.
fn serve_step(spec: &Spec, owners: &Owners, mut channel: Channel) -> Option<u8> {
    let (changes, mut fake_root) =
        channel.reply(set_up(spec).and_then(|upper| Ok((upper, FakeRoot::new(owners)?))))?;
    loop {
        let sent = match channel.receive().ok()? {
            Request::Run { command, env, console } => {
                let terminal = console.is_some_and(|console| console.terminal);
                let spec = Spec { command, env, terminal, ..Spec::default() };
                let status = run_in_step(&spec, console, &mut fake_root);
                channel.send(&status.map_err(|error| format!("{error:#}")))
            }
            Request::List { top, skipped } => {
                results::send_list(&mut channel, &top, &skipped, &changes, &fake_root)
            }
            Request::Read(path) => results::send_file(&mut channel, &path),
        };
        sent.ok()?;
    }
}

fn run_in_step(spec: &Spec, console: Option<Console>, fake_root: &mut FakeRoot) -> Result<i64> {
    let streams = |command: &mut Command| {
        command.stdin(if console.is_some_and(|console| console.stdin) {
            Stdio::inherit()
        } else {
            Stdio::null()
        });
        if console.is_some() {
            command.stderr(io::stdout())
        } else {
            command.stdout(io::stderr())
        };
    };
    match spawn(spec, Some(fake_root), streams) {
        Ok((command, pty)) => {
            let status = wait_traced(command, pty.as_ref(), fake_root);
            end_other_processes(pty);
            Ok(status?.into())
        }
        Err(error) => {
            let CannotExecute { status, why } = error.downcast()?;
            writeln!(io::stderr(), "{why}")?;
            Ok(status)
        }
    }
}

fn wait_traced(command: Pid, pty: Option<&Pty>, fake_root: &mut FakeRoot) -> Result<u8> {
    // Only the thread that started the command can trace it, so another passes on the signals.
    let mut signals = Signals::new(passed_on())?;
    let (handle, on_resize) = (signals.handle(), || pty.into_iter().for_each(Pty::resize));
    std::thread::scope(|scope| {
        scope.spawn(|| signals.forever().try_for_each(|signal| pass_on(signal, command, &on_resize)));
        let status = fake_root.wait(command);
        handle.close();
        status
    })
}

fn end_other_processes(pty: Option<Pty>) {
    // Group 1 means every other process. A leftover one could hold the terminal, or change the collected files.
    let _ = process::kill_process_group(Pid::INIT, Signal::KILL);
    while rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty())).is_ok() {}
    pty.into_iter().for_each(Pty::drain);
}

fn pass_on(signal: i32, child: Pid, on_resize: &dyn Fn()) -> Result<()> {
    if signal == libc::SIGWINCH {
        on_resize();
    }
    let signal = Signal::from_named_raw(signal).filter(|signal| *signal != Signal::CHILD);
    Ok(signal.into_iter().try_for_each(|signal| process::kill_process(child, signal))?)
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
        signals.wait().try_for_each(|signal| pass_on(signal, child, on_resize))?;
    }
}

/// Returns the overlay's upper folder.
fn set_up(spec: &Spec) -> Result<OwnedFd> {
    ensure!(process::getpid().is_init(), "the kernel gave no namespace for processes");
    let changes = root::enter(spec)?;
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
    limit_rights(spec)?;
    Ok(changes)
}

/// This process keeps its capabilities, so the command must neither inherit them nor trace this process.
pub fn limit_rights(spec: &Spec) -> Result<()> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    thread::set_no_new_privs(true)?;
    let kept = if spec.privileged || spec.pretends_root || spec.fake_root.is_some() {
        KEPT_BY_ROOT
    } else {
        CapabilitySet::empty()
    };
    for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        // The query fails for a capability that this kernel does not have.
        if !kept.contains(capability) && thread::capability_is_in_bounding_set(capability) == Ok(true) {
            thread::remove_capability_from_bounding_set(capability)?;
        }
    }
    Ok(())
}

pub fn spawn(
    spec: &Spec,
    fake_root: Option<&FakeRoot>,
    streams: impl FnOnce(&mut Command),
) -> Result<(Pid, Option<Pty>)> {
    let program = &spec.command[0];
    let mut command = Command::new(program);
    command.args(&spec.command[1..]).env_clear().envs(&spec.env);
    streams(&mut command);
    let pty =
        spec.terminal.then(|| Pty::attach(&mut command)).transpose().context("cannot open a terminal")?;
    syscalls::in_own_session(&mut command, spec.terminal);
    fake_root.map(|fake_root| fake_root.confine(&mut command)).transpose()?;
    if spec.pretends_root {
        pretend(&mut command);
    }
    let child = command.spawn().map_err(|error| {
        let status = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
        anyhow!(CannotExecute { status, why: format!("cannot run {program:?} in the image: {error}") })
    })?;
    Ok((Pid::from_child(&child), pty))
}
