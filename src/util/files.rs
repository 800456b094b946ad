//! Reading text as people save it, and writing files that appear whole or not at all.

use std::borrow::Cow;
use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs::UTF_8;
use fs_err::os::unix::fs::OpenOptionsExt;
use tempfile::NamedTempFile;

/// The prefix that the `tempfile` crate gives its files.
pub const SCRATCH_PREFIX: &str = ".tmp";
/// The limit for a file of keys, certificates or logins.
pub const MAX_KEY_FILE_BYTES: u64 = 16 << 20;

/// Creates a temporary file in `folder`, with the mode that the umask allows.
pub fn scratch(folder: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Writes or replaces a file atomically. If `path` is a symbolic link, the link's target is replaced.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    ensure!(!path.exists() || path.is_file(), "something other than a file has that name");
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut file = scratch(path.parent().context("it is not a file name")?, SCRATCH_PREFIX)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop).map_err(io::Error::from)?)
}

/// Like `canonicalize`, but the end of the path need not exist yet.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(path)?;
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(absolute.strip_prefix(above).ok()?));
    Ok(absolute.ancestors().find_map(real).unwrap_or_else(|| absolute.clone()).components().collect())
}

/// The first `count` bytes, or all if there are fewer.
pub fn first_bytes(stream: impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    stream.take(count).read_to_end(&mut start)?;
    Ok(start)
}

/// Decodes text by its byte order mark, or else as UTF-8. Malformed bytes are replaced.
pub fn decode(content: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(content).0
}

/// Reads a file that a user names. An endless device or a pipe with no writer is an error.
pub fn read(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let name = path.display();
    // A plain `open` waits for ever on a pipe that has no writer.
    let file = fs_err::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    rustix::fs::fcntl_setfl(file.file(), rustix::fs::OFlags::empty())?;
    let content = first_bytes(&file, max_bytes + 1)?;
    ensure!(content.len() as u64 <= max_bytes, "{name} is over the limit of {} MiB", max_bytes >> 20);
    let is_idle_pipe = content.is_empty() && file.metadata()?.file_type().is_fifo();
    ensure!(!is_idle_pipe, "{name} is a pipe that nothing writes to; name a file");
    Ok(content)
}

/// Reads a user's text file, in UTF-8 or in UTF-16 with a byte order mark. CRLF becomes LF.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let content = read(path, max_bytes)?;
    let (text, _, is_malformed) = UTF_8.decode(&content);
    ensure!(!is_malformed && !text.contains('\0'), "{} is not UTF-8 text; save it as UTF-8", path.display());
    Ok(text.replace("\r\n", "\n"))
}
