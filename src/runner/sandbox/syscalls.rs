//! The sandbox's few calls that have no safe form.
#![expect(unsafe_code, reason = "namespaces, forks and inherited descriptors have no safe wrappers")]

use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{self, Pid};
use rustix::thread::UnshareFlags;

/// Leaves a descriptor open in one program, and in none that other threads start meanwhile.
pub fn pass_descriptor(command: &mut Command, descriptor: OwnedFd) {
    // SAFETY: this is a plain system call, which takes no lock and no memory.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
}

/// Takes over an inherited descriptor. Call this once, before any file is opened.
pub fn inherited(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: fcntl fails for a descriptor that is not open, and nothing else in this process owns it.
    unsafe {
        checked(libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(descriptor))
    }
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table could harm other threads.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Gives this thread its own copies of all descriptors. The thread must never use or close one.
pub fn copy_descriptor_table() -> io::Result<()> {
    // SAFETY: the other threads keep their table, and this one touches no descriptor.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FILES) }?)
}

/// Returns the child's pid in the parent, and `None` in the child. Only the single-threaded helper may call this.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, no lock is held by a thread that the child lacks.
    checked(unsafe { libc::fork() }).map(Pid::from_raw)
}

/// Gives a program a session of its own, and makes its stdin that session's terminal if it is to have one.
pub fn in_own_session(command: &mut Command, terminal: bool) {
    // SAFETY: these are plain system calls, and stdin is open by then.
    unsafe {
        command.pre_exec(move || {
            process::setsid()?;
            let stdin = std::os::fd::BorrowedFd::borrow_raw(libc::STDIN_FILENO);
            Ok(terminal.then(|| process::ioctl_tiocsctty(stdin)).transpose().map(drop)?)
        })
    };
}

/// A new network namespace starts with `lo` down.
pub fn bring_up_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeros is a valid request, and the call only reads it.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as libc::Ioctl, &raw const request))
            .map(drop)
    }
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
