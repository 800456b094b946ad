//! Results go to stdout; messages and progress to stderr.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::util::{Reporter, locked, text, without_secrets};

/// A script on a terminal goes on when nobody answers.
const TIME_TO_ANSWER: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Shows each task as a bar on a terminal, and as one plain line elsewhere.
pub struct Stderr;

impl Reporter for Stderr {
    fn note(&self, message: &dyn Display) {
        let message = message.to_string();
        // A closed stderr must not stop the work.
        let _ = BARS.suspend(|| writeln!(io::stderr(), "{}", without_secrets(&message)));
    }

    fn warn(&self, message: &dyn Display) {
        // A command that builds an image twice would repeat its warnings.
        static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        if locked(&SHOWN).insert(message.to_string()) {
            self.note(&format_args!("warning: {message}"));
        }
    }

    fn progress(&self, task: String, total: Option<u64>) -> ProgressBar {
        if !io::stderr().is_terminal() {
            let size = total.map(|total| format!(" ({})", text::bytes(total)));
            self.note(&format_args!("{task}{}", size.unwrap_or_default()));
        }
        let template = match total {
            Some(_) => {
                "{prefix:44!} {wide_bar} {decimal_bytes:>10} {decimal_bytes_per_sec:>12} {eta:>4} left"
            }
            None => "{prefix:44!} {decimal_bytes:>10} {decimal_bytes_per_sec:>12}",
        };
        add_bar(total.map_or_else(ProgressBar::no_length, ProgressBar::new), template, task)
    }

    fn busy(&self, task: String) -> ProgressBar {
        if !io::stderr().is_terminal() {
            self.note(&task);
            return ProgressBar::hidden();
        }
        let bar = add_bar(ProgressBar::new_spinner(), "{prefix:44!} {spinner} {elapsed} {wide_msg}", task);
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }

    fn can_ask(&self) -> bool {
        let is_in_front = rustix::termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp());
        is_in_front
            && io::stdout().is_terminal()
            && io::stderr().is_terminal()
            && std::env::var_os("CI").is_none()
    }

    fn ask(&self, question: &str) -> bool {
        BARS.suspend(|| {
            let (stdin, mut answer) = (io::stdin(), String::new());
            let _ = write!(io::stderr(), "{question} [y/N] ");
            match poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&TIME_TO_ANSWER)) {
                Ok(1) => drop(stdin.read_line(&mut answer)),
                _ => drop(writeln!(io::stderr())),
            }
            answer.trim_start().starts_with(['y', 'Y'])
        })
    }

    fn width(&self) -> Option<usize> {
        let of_terminal = rustix::termios::tcgetwinsize(io::stdout()).map(|size| size.ws_col.into()).ok();
        let named = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        [named, of_terminal].into_iter().flatten().find(|&width| width > 0)
    }
}

fn add_bar(bar: ProgressBar, template: &str, task: String) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    BARS.add(bar).with_style(style).with_prefix(task).with_finish(ProgressFinish::AndClear)
}

/// Prints a result on stdout. A closed pipe, as with `head`, is no error.
pub fn print(result: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{result}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn print_json(result: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(result)?)
}
