//! This process's stdin and terminal, as a job gets them.

use std::io::{self, IsTerminal};

use rustix::termios::{self, OptionalActions, Termios};
use serde::{Deserialize, Serialize};

/// Records whether a job can take over this process's stdin and terminal.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Console {
    pub stdin: bool,
    pub terminal: bool,
}

impl Console {
    pub const NONE: Self = Self { stdin: false, terminal: false };

    pub fn of_this_process() -> Self {
        // A background job that reads its terminal is stopped.
        let background =
            termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
        Self {
            stdin: !background,
            terminal: !background && io::stdin().is_terminal() && io::stdout().is_terminal(),
        }
    }
}

/// The terminal is raw until the guard is dropped, so keys reach the job as they are typed.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
