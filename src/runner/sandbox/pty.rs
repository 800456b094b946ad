//! The sandbox has its own terminal, since a job could use the caller's to type into the caller's shell.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{tcgetwinsize, tcsetwinsize};

pub struct Pty {
    master: File,
    output: JoinHandle<io::Result<u64>>,
}

impl Pty {
    /// Gives a command a new terminal, and joins that to this process's stdin and stdout.
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        let master = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?);
        unlockpt(&master)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = rustix::fs::open(ptsname(&master, [])?, flags, Mode::empty())?;
        command.stdin(terminal.try_clone()?).stdout(terminal.try_clone()?).stderr(terminal);

        let copy = |mut from: File, mut to: File| thread::spawn(move || io::copy(&mut from, &mut to));
        copy(io::stdin().as_fd().try_clone_to_owned()?.into(), master.try_clone()?);
        let output = copy(master.try_clone()?, io::stdout().as_fd().try_clone_to_owned()?.into());
        let pty = Self { master, output };
        pty.resize();
        Ok(pty)
    }

    /// Resizes the terminal to match the caller's.
    pub fn resize(&self) {
        let _ = tcgetwinsize(io::stdout()).and_then(|size| tcsetwinsize(&self.master, size));
    }

    /// Like `drain`, but gives up on a background process that keeps the terminal open.
    pub fn drain_briefly(self) {
        for _ in (0..100).take_while(|_| !self.output.is_finished()) {
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Waits until all output is copied. The copy ends once no process has the terminal open.
    pub fn drain(self) {
        let _ = self.output.join();
    }
}
