use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::model::{ImagePath, LinkTarget};
use crate::util::first_bytes;

/// The limit for a file that is read into memory to be edited or parsed.
const MAX_WHOLE_FILE: u64 = 32 << 20;

/// One member of an input, with a body that can be read at most once.
pub struct Entry<'a> {
    pub path: ImagePath,
    pub meta: Meta,
    pub body: Body<'a>,
}

/// The callback that receives each entry, in the archive's order.
pub type Visit<'v> = &'v mut dyn FnMut(Entry<'_>) -> Result<()>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub kind: Kind,
    /// Permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub uid: u64,
    pub gid: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File {
        size: u64,
    },
    Dir,
    Symlink(LinkTarget),
    /// Another name for an earlier entry of the same input.
    Hardlink(ImagePath),
}

pub enum Body<'a> {
    Empty,
    Plain(&'a mut dyn Read),
    /// A raw deflate stream, which a gzip layer copies without recompressing.
    Deflate {
        stream: &'a mut dyn Read,
        crc32: u32,
    },
}

impl Meta {
    pub fn file(size: u64, executable: bool) -> Self {
        Self::owned_by_root(Kind::File { size }, if executable { 0o755 } else { 0o644 })
    }

    pub fn dir() -> Self {
        Self::owned_by_root(Kind::Dir, 0o755)
    }

    pub fn symlink(target: LinkTarget) -> Self {
        Self::owned_by_root(Kind::Symlink(target), 0o777)
    }

    /// Owned by root and readable by all, whatever the packer's user and umask were.
    pub fn normalized(self) -> Self {
        match self.kind {
            Kind::Dir => Self::dir(),
            Kind::Symlink(target) => Self::symlink(target),
            kind => Self::owned_by_root(kind, if self.mode & 0o111 == 0 { 0o644 } else { 0o755 }),
        }
    }

    /// The length of the body.
    pub fn size(&self) -> u64 {
        if let Kind::File { size } = self.kind { size } else { 0 }
    }

    fn owned_by_root(kind: Kind, mode: u32) -> Self {
        Self { kind, mode, uid: 0, gid: 0 }
    }
}

impl<'a> Body<'a> {
    /// The uncompressed content.
    pub fn reader(self) -> Box<dyn Read + 'a> {
        match self {
            Self::Empty => Box::new(io::empty()),
            Self::Plain(reader) => Box::new(reader),
            Self::Deflate { stream, .. } => Box::new(flate2::read::DeflateDecoder::new(stream)),
        }
    }
}

impl Entry<'_> {
    /// The whole content of a small file.
    pub fn read_all(self) -> Result<Vec<u8>> {
        let (path, size) = (self.path, self.meta.size());
        ensure!(
            size <= MAX_WHOLE_FILE,
            "{path} is over the limit of 32 MiB for a file that is edited or parsed"
        );
        let content = first_bytes(self.body.reader(), size).with_context(|| format!("reading {path}"))?;
        ensure!(content.len() as u64 == size, "{path} ends after {} of its {size} bytes", content.len());
        Ok(content)
    }
}
