//! Makes a namespace of one user look like a system of many, so that `chown`, `su` and dpkg work in it.
//!
//! A seccomp filter stops a process at the few system calls that concern owners and users. Process 1 traces
//! them, lets the kernel do what it can, and corrects the result. Nothing is ever denied to an imitated user.
//! Seccomp's notifications would not do, because a signal makes a waiting `stat` fail.

mod calls;
mod files;
mod tracee;
mod users;

use std::collections::{HashMap, HashSet};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::runner::step::Owners;
use calls::{Call, Filter};
use files::OwnerTable;
use tracee::{Stop, Tracee};
use users::Credentials;

pub struct FakeRoot {
    /// `None` if files' owners are ignored.
    table: Option<OwnerTable>,
    threads: HashMap<Pid, Thread>,
    /// New threads whose first stop came before their parent's report of them.
    unclaimed: HashSet<Pid>,
}

struct Thread {
    tracee: Tracee,
    credentials: Credentials,
    /// The system call that the thread is in, with its arguments.
    call: Option<(Call, [u64; 6])>,
}

/// Makes a command's calls that change owners and users succeed and do nothing, with no tracing.
pub fn pretend(command: &mut Command) {
    tracee::confine(command, false, Filter::Pretend.program());
}

impl FakeRoot {
    /// Call this in the sandbox's root, before any command runs.
    pub fn new(owners: &Owners) -> Result<Self> {
        let table = match owners {
            Owners::Ignored => None,
            Owners::Tracked(entries) => Some(OwnerTable::of_image(entries)?),
        };
        Ok(Self { table, threads: HashMap::new(), unclaimed: HashSet::new() })
    }

    /// The user and group of the file with this device and inode.
    pub fn owner(&self, identity: (u64, u64)) -> (u32, u32) {
        self.table.as_ref().map_or((0, 0), |table| table.get(identity))
    }

    /// Prepares a command for `wait`.
    pub fn confine(&self, command: &mut Command) -> Result<()> {
        let can_trace = tracee::is_possible();
        ensure!(
            can_trace || self.table.is_none(),
            "this kernel does not let the sandbox trace a process, which it must to record files' owners; \
             try --runner engine"
        );
        let filter = if can_trace { Filter::Trace { owners: self.table.is_some() } } else { Filter::Pretend };
        tracee::confine(command, can_trace, filter.program());
        Ok(())
    }

    /// Serves all processes until `command` ends, and returns its status as a shell would.
    pub fn wait(&mut self, command: Pid) -> Result<u8> {
        // The helper's handler would run at every stop.
        tracee::ignore_child_signal();
        self.threads.clear();
        self.unclaimed.clear();
        let mut is_first_stop = true;
        loop {
            let all = WaitOptions::from_bits_retain(libc::__WALL as u32);
            let (pid, status) =
                rustix::io::retry_on_intr(|| process::wait(all))?.context("no process is left")?;
            if let Some(signal) = status.stopping_signal() {
                if std::mem::take(&mut is_first_stop) {
                    let tracee = Tracee::first(pid)?;
                    self.threads
                        .insert(pid, Thread { tracee, credentials: Credentials::default(), call: None });
                    tracee.resume(0);
                } else {
                    self.serve(pid, signal, status.as_raw() >> 16)?;
                }
                continue;
            }
            self.threads.remove(&pid);
            self.unclaimed.remove(&pid);
            if pid == command {
                let status = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                return Ok(status.context("the command has no status")?.try_into()?);
            }
        }
    }

    fn serve(&mut self, pid: Pid, signal: i32, event: i32) -> Result<()> {
        let Some(thread) = self.threads.get_mut(&pid) else {
            self.unclaimed.insert(pid);
            return Ok(());
        };
        let tracee = thread.tracee;
        match tracee.stop(signal, event) {
            Stop::Entered(index, arguments) => {
                let call = Call::at(index);
                if call.is_some_and(|call| files::needs_result(call, tracee, &arguments)) {
                    thread.call = call.map(|call| (call, arguments));
                    tracee.resume_until_return();
                    return Ok(());
                }
            }
            Stop::Returned(result) => {
                if let Some(corrected) = thread.correct(result, self.table.as_mut())? {
                    tracee.set_result(corrected);
                }
            }
            Stop::Spawned(child) => {
                let credentials = thread.credentials.clone();
                self.threads.insert(child.pid, Thread { tracee: child, credentials, call: None });
                if self.unclaimed.remove(&child.pid) {
                    child.resume(0);
                }
            }
            Stop::Executed => thread.credentials.on_exec(),
            // Every new thread starts with this signal.
            Stop::Signal(signal) if signal == Signal::STOP.as_raw() => {}
            Stop::Signal(signal) => {
                tracee.resume(signal);
                return Ok(());
            }
            Stop::Gone => {}
        }
        tracee.resume(0);
        Ok(())
    }
}

impl Thread {
    /// Returns the result that the call would have had in a system of many users, if that is another.
    fn correct(&mut self, result: i64, table: Option<&mut OwnerTable>) -> Result<Option<i64>> {
        let Some((call, arguments)) = self.call.take() else { return Ok(None) };
        let Self { tracee, credentials, .. } = self;
        // The kernel finds an id invalid if the namespace lacks it, but only after it has found the file.
        let is_chowned = result == 0 || result == -i64::from(libc::EINVAL);
        Ok(match (call, table) {
            (Call::User(call), _) => Some(credentials.serve(call, *tracee, &arguments)),
            (Call::Chown(_), None) if is_chowned => Some(0),
            (Call::Chown(place), Some(table)) if is_chowned => {
                Some(table.chown(*tracee, credentials, place, &arguments)?)
            }
            (Call::Create(place), Some(table)) if result >= 0 => {
                table.created(*tracee, credentials, place, &arguments)?;
                None
            }
            (Call::Stat { buffer, layout }, Some(table)) if result == 0 => {
                table.correct_stat(*tracee, arguments[buffer], layout);
                None
            }
            (Call::ListFolder, _) if result > 0 => {
                files::sort_listing(*tracee, arguments[1], result as usize);
                None
            }
            _ => None,
        })
    }
}
