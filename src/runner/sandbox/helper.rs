//! The process that makes the namespaces.

use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, set_parent_process_death_signal};
use rustix::thread::UnshareFlags;
use signal_hook::iterator::Signals;

use super::channel::{Channel, HELPER};
use super::{init, join, syscalls};
use crate::runner::daemonless::Spec;

/// Runs the helper if this process was started as one. Call this before any thread is started.
pub fn serve_if_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == HELPER)?;
    let socket = syscalls::inherited(arguments.next()?.to_str()?.parse().ok()?).ok()?;
    let channel = Channel::new(socket.into());
    let status = match arguments.next() {
        Some(first) => join::serve(first.as_ref(), channel),
        None => serve(channel),
    };
    Some(status.unwrap_or(init::BROKEN).into())
}

fn serve(mut channel: Channel) -> Option<u8> {
    // The launcher maps the namespace's users before it sends the spec.
    channel.reply(syscalls::unshare(UnshareFlags::NEWUSER).context("cannot make a user namespace"))?;
    let spec: Spec = channel.receive().ok()?;
    match fork_init(&spec) {
        Ok((Some(init), signals)) => {
            drop(channel);
            init::supervise(init, signals, &|| {}).ok()
        }
        Ok((None, signals)) => init::run(&spec, signals, channel),
        Err(error) => channel.reply(Err(error)),
    }
}

/// Forks the first process of the new namespaces. Parent and child each watch for their own signals.
fn fork_init(spec: &Spec) -> Result<(Option<Pid>, Signals)> {
    let mut namespaces = UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWUTS;
    namespaces.set(UnshareFlags::NEWNET, spec.own_network);
    namespaces.set(UnshareFlags::NEWIPC, spec.own_ipc);
    syscalls::unshare(namespaces).context("cannot make namespaces in the user namespace")?;
    let watched = [crate::runner::host::signals::passed_on(), vec![libc::SIGCHLD]].concat();
    let init = syscalls::fork()?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok((init, Signals::new(watched)?))
}
