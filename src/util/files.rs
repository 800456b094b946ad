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

/// How the `tempfile` crate starts its names.
pub const SCRATCH_PREFIX: &str = ".tmp";
/// The limit for a file of keys, certificates or logins.
pub const MAX_KEY_FILE_BYTES: u64 = 16 << 20;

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

/// The absolute path that something has or will have, with the links followed in the part that exists.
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

/// The text of a download or of an archive's member, in the encoding that its byte order mark names, or else UTF-8.
pub fn decode(content: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(content).0
}

/// A file that a user names, which may turn out to be a device or a pipe.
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

/// A file that a person saved: UTF-8, or UTF-16 with a byte order mark. Its lines come back ending in LF.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let content = read(path, max_bytes)?;
    let (text, _, is_malformed) = UTF_8.decode(&content);
    ensure!(!is_malformed && !text.contains('\0'), "{} is not UTF-8 text; save it as UTF-8", path.display());
    Ok(text.replace("\r\n", "\n"))
}
