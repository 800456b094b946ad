//! Files that appear whole or not at all, and what a file starts with.

use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// How the `tempfile` crate starts its names.
pub const SCRATCH_PREFIX: &str = ".tmp";

/// A file in `folder` that goes away unless it is renamed. Its mode is left to the umask.
pub fn scratch(folder: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Writes or replaces a file in one step. A symbolic link to it stays a link.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    ensure!(!path.exists() || path.is_file(), "something other than a file has that name");
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut file = scratch(path.parent().context("it is not a file name")?, SCRATCH_PREFIX)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop).map_err(io::Error::from)?)
}

/// The first `count` bytes, or all if there are fewer.
pub fn first_bytes(stream: impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    stream.take(count).read_to_end(&mut start)?;
    Ok(start)
}

/// Some editors start a file with a byte order mark.
pub fn without_bom(content: &[u8]) -> &[u8] {
    content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content)
}

/// A file that a person wrote, in UTF-8 or, as PowerShell saves it, in UTF-16 with a byte order mark.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let (content, name) = (first_bytes(fs_err::File::open(path)?, max_bytes + 1)?, path.display());
    ensure!(content.len() as u64 <= max_bytes, "{name} is over the limit of {} MiB", max_bytes >> 20);
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit))).ok()
    };
    let text = match &content[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        plain => String::from_utf8(without_bom(plain).to_vec()).ok(),
    };
    text.with_context(|| format!("{name} is not UTF-8 text; save it as UTF-8"))
}
