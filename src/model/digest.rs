use std::fmt;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::Serialize;
use sha2::Digest as _;

use crate::util::serde_as_text;

/// A SHA-256 value, printed as bare hex and parsed with or without `sha256:`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sha256([u8; 32]);

serde_as_text!(Sha256);

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }

    /// A cache key for any plain data.
    pub fn of_json(value: &impl Serialize) -> Result<Self> {
        let mut hashing = BufWriter::new(HashingWriter::new(io::sink()));
        serde_json::to_writer(&mut hashing, value)?;
        Ok(hashing.into_inner().map_err(io::Error::from)?.finish().1)
    }

    /// The hash and length of the stream.
    pub fn of_reader(reader: impl Read) -> io::Result<(Self, u64)> {
        HashingReader::new(reader).finish()
    }

    pub fn of_file(path: &Path) -> io::Result<(Self, u64)> {
        Self::of_reader(fs_err::File::open(path)?)
    }

    /// The form that OCI uses: `sha256:<hex>`.
    pub fn prefixed(&self) -> String {
        format!("sha256:{self}")
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Sha256 {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.strip_prefix("sha256:").unwrap_or(text), &mut bytes)
            .ok()
            .with_context(|| format!("{text:?} is not a SHA-256, which has 64 hex digits"))?;
        Ok(Self(bytes))
    }
}

/// Hashes and counts the bytes read.
pub struct HashingReader<R> {
    inner: R,
    hashing: HashingWriter<io::Sink>,
}

impl<R: Read> HashingReader<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, hashing: HashingWriter::new(io::sink()) }
    }

    /// Reads the rest of the stream, and returns the hash and length of the whole stream.
    pub fn finish(mut self) -> io::Result<(Sha256, u64)> {
        io::copy(&mut BufReader::with_capacity(256 << 10, self.inner), &mut self.hashing)?;
        let (_, digest, size) = self.hashing.finish();
        Ok((digest, size))
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hashing.write_all(&buffer[..count])?;
        Ok(count)
    }
}

/// Hashes and counts the bytes written to `inner`.
pub struct HashingWriter<W> {
    inner: W,
    hasher: sha2::Sha256,
    size: u64,
}

impl<W: Write> HashingWriter<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: sha2::Sha256::new(), size: 0 }
    }

    pub fn finish(self) -> (W, Sha256, u64) {
        (self.inner, Sha256(self.hasher.finalize().into()), self.size)
    }
}

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
