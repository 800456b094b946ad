//! A step's output: all of it in a file, its last line as progress, and its end in the message of a failure.

use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use bstr::ByteSlice;
use bstr::io::BufReadExt;
use crossbeam_channel::{RecvTimeoutError, Sender};
use itertools::Itertools;
use regex::Regex;

use crate::cache::{Scratch, Store};
use crate::model::Sha256;
use crate::util::{locked, pattern, report, text, without_secrets};

const TAIL_BYTES: usize = 16 << 10;
const MAX_SEARCHED_BYTES: u64 = 32 << 20;
const LINES_SHOWN: usize = 30;
const CHARACTERS_SHOWN: usize = 500;
const REDRAW: Duration = Duration::from_millis(200);
/// With no terminal, a line now and then shows that the step is alive.
const PLAIN_PROGRESS: Duration = Duration::from_secs(60);
const NO_NETWORK: &str = "The command tried to download something, and it has no network. Name the address in \
                          `files` or in a step's `from`, or run the command in a step with `network = true`.\n";

pub struct Log<'a> {
    store: &'a Store,
    file: fs_err::File,
    scratch: Scratch,
    tail: Arc<Mutex<Vec<u8>>>,
    /// The progress ends when the sender is dropped.
    progress: Option<(Sender<()>, thread::JoinHandle<()>)>,
}

impl<'a> Log<'a> {
    pub fn create(store: &'a Store, name: &str) -> Result<Self> {
        let (scratch, tail) = (store.scratch()?, Arc::<Mutex<Vec<u8>>>::default());
        let file = store.writing(fs_err::File::create(scratch.join("log")))?;
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let (task, shared, started) = (format!("Running {name}"), tail.clone(), Instant::now());
        let bar = report::busy(task.clone());
        let shown = thread::spawn(move || {
            let pause = if bar.is_hidden() { PLAIN_PROGRESS } else { REDRAW };
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let line = last_lines(&locked(&shared), 1).concat();
                if bar.is_hidden() {
                    let took = humantime::format_duration(Duration::from_secs(started.elapsed().as_secs()));
                    report::note(text::with_detail(format_args!("{task}, for {took}"), &line));
                }
                bar.set_message(without_secrets(&line).into_owned());
            }
        });
        Ok(Self { store, file, scratch, tail, progress: Some((stop, shown)) })
    }

    /// Keeps the file until the cache is pruned. Returns the end of the output, and where the rest is.
    pub fn keep(self, key: Sha256, had_network: bool) -> Result<String> {
        let path = self.store.log_path(key);
        self.store.writing(fs_err::rename(self.scratch.join("log"), &path))?;
        let mut lines = last_lines(&locked(&self.tail), LINES_SHOWN);
        let lookup = first_failed_lookup(&path).filter(|_| !had_network);
        let remedy = if lookup.is_some() { NO_NETWORK } else { "" };
        // Under `make -j`, the other jobs go on printing after the one that failed.
        for cause in [first_error(&path), lookup].into_iter().flatten() {
            if !lines.contains(&cause) {
                lines.splice(..0, [cause, "...".into()]);
            }
        }
        let quoted = lines.iter().map(|line| format!("  | {line}\n")).join("");
        Ok(format!("{quoted}{remedy}The whole log is in {}", path.display()))
    }
}

impl Write for Log<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        let mut tail = locked(&self.tail);
        tail.extend(bytes);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Log<'_> {
    fn drop(&mut self) {
        if let Some((stop, shown)) = self.progress.take() {
            drop(stop);
            let _ = shown.join();
        }
    }
}

/// The first error of a compiler or linker in the log.
fn first_error(log: &Path) -> Option<String> {
    pattern!(
        ERROR =
            r"(:\d+|\(\d+\)): (fatal |catastrophic )?error[: ]|^(nvcc|ptxas) fatal|undefined reference to"
    );
    first_match(log, &ERROR)
}

/// The first line in which a program, such as curl, git, pip, CMake, Go or npm, finds no network.
fn first_failed_lookup(log: &Path) -> Option<String> {
    pattern!(
        LOOKUP = r"(?i)(could not|couldn't) resolve host|temporary failure (in name resolution|resolving)|dial tcp: lookup|EAI_AGAIN"
    );
    first_match(log, &LOOKUP)
}

fn first_match(log: &Path, pattern: &Regex) -> Option<String> {
    let log = BufReader::new(fs_err::File::open(log).ok()?.take(MAX_SEARCHED_BYTES));
    let line = log.byte_lines().map_while(Result::ok).find(|line| pattern.is_match(&line.to_str_lossy()))?;
    last_lines(&line, 1).pop()
}

/// Each line is as a terminal would have left it, without colours.
fn last_lines(output: &[u8], count: usize) -> Vec<String> {
    pattern!(ESCAPE = r"\x1b\[[0-9;?]*[A-Za-z]");
    let output = output.to_str_lossy();
    let plain = ESCAPE.replace_all(&output, "").replace('\t', "    ");
    let lines = plain.lines().filter_map(|line| line.trim_end().rsplit('\r').next());
    let lines = lines.filter(|line| !line.is_empty()).tail(count);
    lines.map(|line| text::printable(line).chars().take(CHARACTERS_SHOWN).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_lookup_is_found_in_the_words_of_the_usual_programs() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let found = |line: &str| {
            fs_err::write(&log, format!("before\n{line}\nafter\n")).unwrap();
            first_failed_lookup(log.path())
        };
        for line in [
            "curl: (6) Could not resolve host: a.invalid",
            "6;\"Couldn't resolve host name\"",
            "error: <urlopen error [Errno -3] Temporary failure in name resolution>",
            "  Temporary failure resolving 'a.invalid'",
            "Get \"https://a.invalid/\": dial tcp: lookup a.invalid on [::1]:53",
            "npm ERR! code EAI_AGAIN",
        ] {
            assert_eq!(found(line).as_deref(), Some(line));
        }
        assert_eq!(found("could not resolve the overloaded function"), None);
    }

    #[test]
    fn output_cannot_control_the_terminal() {
        let output = b"first\n 5%\r100%\r\n\n\x1b[01;31merror:\x1b[m\x1b[K\tx\x07\xff\n\n";
        assert_eq!(last_lines(output, 2), ["100%", "error:    x\u{fffd}\u{fffd}"]);
    }
}
