//! The patterns of the cache's file names. `--cache-dir` may name a folder that holds other files too,
//! so nothing with another name is counted or removed.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

pub static BLOB: LazyLock<Regex> = LazyLock::new(|| anchored("[0-9a-f]{64}"));
pub static RECORD: LazyLock<Regex> = LazyLock::new(|| anchored(r"[0-9a-f]{64}\.json"));
pub static TREE: LazyLock<Regex> = LazyLock::new(|| anchored(r"[0-9a-f]{64}\.[0-9]+\.[0-9]+"));
/// The `tempfile` crate's names, with or without a command's own prefix.
pub static SCRATCH: LazyLock<Regex> = LazyLock::new(|| anchored(r"\.tmp([0-9a-f]{16})?[0-9A-Za-z]{6}"));
/// A download that can be resumed, and the folder that pip or apt fetches it into.
pub static DOWNLOAD: LazyLock<Regex> = LazyLock::new(|| anchored(r"[0-9a-f]{64}\.(part|clients)"));
pub static LOG: LazyLock<Regex> = LazyLock::new(|| anchored(r"[0-9a-f]{64}\.log"));

fn anchored(pattern: &str) -> Regex {
    Regex::new(&format!("^{pattern}$")).expect("the pattern is valid")
}

/// The entries of `folder` with such a name. A folder that cannot be read has none.
pub fn entries(folder: &Path, name: &Regex) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| name.is_match(entry.file_name().as_encoded_bytes()));
    matching.map(|entry| entry.path()).collect()
}
