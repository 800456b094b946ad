//! Formats values for messages.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt::Display;

use itertools::Itertools;

pub use super::table::aligned as grid;

/// Replaces control characters, so that untrusted text cannot forge lines or control the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A size as people read it: `1.5 GB`.
pub fn bytes(count: u64) -> impl Display {
    bytesize::ByteSize(count).display().si()
}

/// `1 file` or `2 files`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Rows under a heading, fitted to the terminal. In a pipe, each row is one line.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    super::table::table(super::report::width(), heading, rows)
}

/// Joins the first few items and counts the rest.
pub fn listed(items: &BTreeSet<String>) -> String {
    const MAX_LISTED: usize = 6;
    let shown = items.iter().take(MAX_LISTED).join(", ");
    match items.len().saturating_sub(MAX_LISTED) {
        _ if items.is_empty() => "none".to_owned(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `verdict: detail`, or the verdict alone if there is no detail.
pub fn with_detail(verdict: impl Display, detail: &str) -> String {
    format!("{verdict}: {detail}").trim_end_matches([':', ' ']).to_owned()
}

/// Quotes a word for a shell.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    shlex::try_quote(&word).map_or_else(|_| word.to_string(), Into::into)
}
