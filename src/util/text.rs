//! Values as people read them.

use itertools::Itertools;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt::Display;

/// An input's own words, kept from forging lines or steering the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// A size as people read it: `1.5 GB`.
pub fn bytes(count: u64) -> impl Display {
    bytesize::ByteSize(count).display().si()
}

pub use super::table::aligned as grid;

/// Rows under a heading, fitted to the terminal. For another reader, each row is one line.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    super::table::table(super::report::width(), heading, rows)
}

/// The first few; `--json` has them all.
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

/// As one word for a shell.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    shlex::try_quote(&word).map_or_else(|_| word.to_string(), Into::into)
}
