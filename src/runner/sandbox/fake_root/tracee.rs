//! A traced thread: its stops, memory and files.
#![expect(unsafe_code, reason = "ptrace and seccomp have no safe wrappers")]

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

const PTRACE_GET_SYSCALL_INFO: i64 = 0x420e;
const PAGE: u64 = 4096;
const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;

/// Any call may find that the thread has been killed, and then does nothing.
#[derive(Clone, Copy)]
pub struct Tracee {
    pub pid: Pid,
    /// The first thread of the same process.
    leader: Pid,
}

pub enum Stop {
    /// The filter's value for a system call, and the call's arguments.
    Entered(u32, [u64; 6]),
    Returned(i64),
    Spawned(Tracee),
    Executed,
    Signal(i32),
    Gone,
}

/// The kernel's `ptrace_syscall_info`. At a return, `number` is the result.
#[repr(C)]
#[derive(Default)]
struct SyscallInfo {
    header: [u64; 3],
    number: u64,
    arguments: [u64; 6],
    filter_value: u32,
}

/// Whether this kernel allows all that a tracer needs. gVisor does not, nor does the strictest setting of Yama.
pub fn is_possible() -> bool {
    // SAFETY: the child makes only plain system calls.
    let child = unsafe {
        let child = libc::fork();
        if child == 0 {
            if ptrace(libc::PTRACE_TRACEME, 0, 0, 0).is_ok() {
                libc::kill(libc::getpid(), libc::SIGSTOP);
            }
            libc::_exit(0);
        }
        child
    };
    let Some(pid) = Pid::from_raw(child.max(0)) else { return false };
    let wait = || rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()));
    let _ = wait();
    let is_traced = Tracee { pid, leader: pid }.syscall_info().is_ok();
    let _ = process::kill_process(pid, Signal::KILL).and_then(|()| wait());
    is_traced
}

pub fn ignore_child_signal() {
    // SAFETY: the default action does nothing, and leaves children to be waited for.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Makes a command start under `filter`. If it is traced, it first stops just after it is loaded.
pub fn confine(command: &mut Command, traced: bool, mut filter: Vec<libc::sock_filter>) {
    // SAFETY: these are plain system calls, and the kernel copies the filter.
    unsafe {
        command.pre_exec(move || {
            traced.then(|| ptrace(libc::PTRACE_TRACEME, 0, 0, 0)).transpose()?;
            let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
            match libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        })
    };
}

impl Tracee {
    /// Follows the command, and every process that it will start.
    pub fn first(pid: Pid) -> Result<Self> {
        let tracee = Self { pid, leader: pid };
        tracee.request(libc::PTRACE_SETOPTIONS, 0, OPTIONS as usize).context("cannot trace the command")?;
        Ok(tracee)
    }

    pub fn stop(self, signal: i32, event: i32) -> Stop {
        let stop = match event {
            libc::PTRACE_EVENT_SECCOMP => {
                self.syscall_info().ok().map(|info| Stop::Entered(info.filter_value, info.arguments))
            }
            libc::PTRACE_EVENT_EXEC => Some(Stop::Executed),
            0 if signal == libc::SIGTRAP | 0x80 => {
                self.syscall_info().ok().map(|info| Stop::Returned(info.number as i64))
            }
            0 => Some(Stop::Signal(signal)),
            _ => {
                let mut child: libc::c_ulong = 0;
                let _ = self.request(libc::PTRACE_GETEVENTMSG, 0, &raw mut child as usize);
                let leader = |pid| if event == libc::PTRACE_EVENT_CLONE { self.leader } else { pid };
                Pid::from_raw(child as i32).map(|pid| Stop::Spawned(Self { pid, leader: leader(pid) }))
            }
        };
        stop.unwrap_or(Stop::Gone)
    }

    pub fn resume(self, signal: i32) {
        let _ = self.request(libc::PTRACE_CONT, 0, signal as usize);
    }

    pub fn resume_until_return(self) {
        let _ = self.request(libc::PTRACE_SYSCALL, 0, 0);
    }

    #[cfg(target_arch = "x86_64")]
    pub fn set_result(self, result: i64) {
        let _ = self.request(libc::PTRACE_POKEUSER, 8 * libc::RAX as usize, result as usize);
    }

    /// The result is the first register, and the kernel takes a part of the registers.
    #[cfg(not(target_arch = "x86_64"))]
    pub fn set_result(self, mut result: i64) {
        let first = libc::iovec { iov_base: (&raw mut result).cast(), iov_len: size_of::<i64>() };
        let _ = self.request(libc::PTRACE_SETREGSET, libc::NT_PRSTATUS as usize, &raw const first as usize);
    }

    pub fn read(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: length };
        // SAFETY: the kernel writes at most `length` bytes, into `bytes`.
        let count = unsafe { libc::process_vm_readv(self.pid.as_raw_pid(), &local, 1, &remote, 1, 0) };
        (count == length as isize).then_some(bytes)
    }

    pub fn write(self, address: u64, bytes: &[u8]) {
        let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // SAFETY: the kernel only reads this process's memory.
        unsafe { libc::process_vm_writev(self.pid.as_raw_pid(), &local, 1, &remote, 1, 0) };
    }

    /// Reads page by page, since the page after a path may not exist.
    pub fn read_path(self, address: u64) -> Option<Vec<u8>> {
        let mut path = self.read(address, (PAGE - address % PAGE) as usize)?;
        if !path.contains(&0) {
            path.extend(self.read(address + path.len() as u64, PAGE as usize)?);
        }
        path.truncate(path.iter().position(|&byte| byte == 0)?);
        Some(path)
    }

    /// The link in `/proc` to one of the thread's descriptors, or to its working folder.
    pub fn link_to(self, descriptor: i32) -> Option<PathBuf> {
        // In a container `/proc` may be the machine's, where the process has another number.
        let process = process::pidfd_open(self.leader, PidfdFlags::empty()).ok()?;
        let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", process.as_raw_fd())).ok()?;
        let number = facts.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim();
        Some(match descriptor {
            libc::AT_FDCWD => format!("/proc/{number}/cwd").into(),
            _ => format!("/proc/{number}/fd/{descriptor}").into(),
        })
    }

    fn syscall_info(self) -> io::Result<SyscallInfo> {
        let mut info = SyscallInfo::default();
        self.request(PTRACE_GET_SYSCALL_INFO, size_of::<SyscallInfo>(), &raw mut info as usize)?;
        Ok(info)
    }

    fn request(self, request: impl Into<i64>, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: this file passes only numbers, and addresses of values as large as each request needs.
        unsafe { ptrace(request, self.pid.as_raw_pid(), address, data) }
    }
}

unsafe fn ptrace(request: impl Into<i64>, pid: i32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the caller vouches for the addresses.
    match unsafe { libc::syscall(libc::SYS_ptrace, request.into(), i64::from(pid), address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
