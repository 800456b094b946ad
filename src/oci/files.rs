//! The files of a folder or of a tar, read in any order.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

use super::image::MAX_DOCUMENT_BYTES;
use super::strict;
use crate::util::first_bytes;

/// The limit for all of a tar's headers together. An image's headers take a few kilobytes.
const MAX_HEADER_BYTES: u64 = 32 << 20;

pub enum ImageFiles {
    Folder(PathBuf),
    Tar { path: PathBuf, members: HashMap<PathBuf, Span>, ambiguities: Vec<String> },
}

#[derive(Clone, Copy)]
pub struct Span {
    start: u64,
    size: u64,
}

impl ImageFiles {
    pub fn at(path: &Path) -> Result<Self> {
        if fs_err::metadata(path)?.is_dir() {
            return Ok(Self::Folder(path.into()));
        }
        ensure!(path.is_file(), "it is neither a folder nor a file; save a stream to a file first");
        let magic = first_bytes(fs_err::File::open(path)?, 4)?;
        if let [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] | [0xfd, b'7', b'z', b'X'] = magic[..] {
            bail!("the archive is compressed; decompress it first");
        }
        // The tar crate's messages quote raw bytes of the input.
        let (members, ambiguities) =
            members(path).ok().context("it is not a tar archive, or its headers are damaged")?;
        Ok(Self::Tar { path: path.into(), members, ambiguities })
    }

    /// The names under which different tar readers could find different files.
    pub fn ambiguities(&self) -> &[String] {
        if let Self::Tar { ambiguities, .. } = self { ambiguities } else { &[] }
    }

    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::Folder(folder) => folder.join(name).exists(),
            Self::Tar { members, .. } => members.contains_key(&cleaned(name)),
        }
    }

    /// A file's content, whose `limit` is its size.
    pub fn open(&self, name: &str) -> Result<io::Take<fs_err::File>> {
        match self {
            Self::Folder(folder) => {
                let path = folder.join(cleaned(name));
                let found = fs_err::metadata(&path)?;
                ensure!(found.is_file(), "{} is not a file", path.display());
                Ok(fs_err::File::open(path)?.take(found.len()))
            }
            Self::Tar { path, members, .. } => {
                let lacking = || format!("{} lacks {name:?}; it may be cut short", path.display());
                let span = members.get(&cleaned(name)).with_context(lacking)?;
                let mut file = fs_err::File::open(path)?;
                let whole = file.metadata()?.len().saturating_sub(span.start) >= span.size;
                ensure!(whole, "{} is cut short in {name:?}", path.display());
                file.seek(SeekFrom::Start(span.start))?;
                Ok(file.take(span.size))
            }
        }
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let file = self.open(name)?;
        ensure!(file.limit() <= MAX_DOCUMENT_BYTES, "{name:?} is over the limit of 8 MiB");
        Ok(first_bytes(file, MAX_DOCUMENT_BYTES)?)
    }
}

fn members(path: &Path) -> Result<(HashMap<PathBuf, Span>, Vec<String>)> {
    let mut archive =
        tar::Archive::new(HeaderReader { file: fs_err::File::open(path)?, left: MAX_HEADER_BYTES });
    let (mut members, mut links) = (HashMap::new(), Vec::new());
    let (mut kinds, mut ambiguities) = (HashMap::new(), Vec::new());
    for member in archive.entries_with_seek()? {
        let mut member = member?;
        let (name, kind) = (cleaned(member.path()?), member.header().entry_type());
        // Docker takes the last of two, and Podman the first.
        let is_repeated =
            kinds.insert(name.clone(), kind).is_some_and(|earlier| !(earlier.is_dir() && kind.is_dir()));
        let is_behind_link =
            name.ancestors().skip(1).any(|folder| kinds.get(folder).is_some_and(|kind| !kind.is_dir()));
        let ambiguity = strict::in_tar_header(&mut member)?
            .or(is_repeated.then_some("comes twice"))
            .or(is_behind_link.then_some("lies behind a link"));
        ambiguities
            .extend(ambiguity.map(|ambiguity| format!("the archive's {} {ambiguity}", name.display())));
        match (member.header().entry_type(), member.link_name()?) {
            (EntryType::Regular, _) => {
                members.insert(name, Span { start: member.raw_file_position(), size: member.size() });
            }
            // `docker save` stores a repeated layer as a link.
            (EntryType::Symlink, Some(target)) => links.push((cleaned(name.with_file_name(&*target)), name)),
            (EntryType::Link, Some(target)) => links.push((cleaned(target), name)),
            _ => {}
        }
    }
    for (target, name) in links {
        members.extend(members.get(&target).map(|span| (name, *span)));
    }
    Ok((members, ambiguities))
}

/// A relative path without `.` or `..`, which cannot lead out of its folder.
fn cleaned(name: impl AsRef<Path>) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in name.as_ref().components() {
        match part {
            std::path::Component::Normal(part) => clean.push(part),
            std::path::Component::ParentDir => _ = clean.pop(),
            _ => {}
        }
    }
    clean
}

/// Limits the bytes read, but not those skipped, because the `tar` crate holds long names in memory.
struct HeaderReader {
    file: fs_err::File,
    left: u64,
}

impl Read for HeaderReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.left = self.left.checked_sub(count as u64).ok_or(io::ErrorKind::InvalidData)?;
        Ok(count)
    }
}

impl Seek for HeaderReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
