//! Reads makeself archives: a shell script, which is parsed and never run, followed by tar streams.

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use md5::{Digest, Md5};

use crate::oci::{Entry, Visit, tarball};
use crate::sources::expansion::{self, MAX_FACTOR};
use crate::util::{files, pattern};
#[cfg(test)]
pub use tests::runfile;

/// NVIDIA's headers have about 15 kB.
pub const MAX_HEADER_BYTES: u64 = 1 << 20;

// Makeself gives the header's line count as `skip="N"` from 2.4.2 on, and before that in a `head` command.
pattern!(LINE_COUNT = r#"^skip="(\d+)"$|^\s*offset=(?:`|\$\()head -(?:n ?)?(\d+) "#);

#[derive(Default)]
pub struct Header {
    /// The header's length in bytes.
    length: u64,
    /// The size of each tar stream; there are several after `makeself --append`.
    sizes: Vec<u64>,
    md5s: Vec<String>,
}

impl Header {
    /// Reads the header of the file `name`, and stops at the payload's first byte.
    pub fn read(name: &str, stream: &mut impl BufRead, file_size: u64) -> Result<Self> {
        let mut header = Self::default();
        let (mut lines, mut line_count) = (0, None);
        // If the line count has an unknown form, the header ends where the payload's size says it must.
        while line_count.is_none_or(|count| lines < count) && !header.ends_at(file_size) {
            let mut line = Vec::new();
            let allowed = MAX_HEADER_BYTES - header.length;
            header.length += stream.by_ref().take(allowed).read_until(b'\n', &mut line)? as u64;
            if lines == 0 {
                check_first_bytes(name, &[&line, stream.fill_buf()?].concat())?;
            }
            let Some(line) = line.strip_suffix(b"\n") else {
                ensure!(
                    header.length < MAX_HEADER_BYTES,
                    "{name} is not a runfile: no makeself header ends within the limit of 1 MiB"
                );
                let begun = !header.md5s.is_empty() || !header.sizes.is_empty();
                ensure!(begun, "{name} is a shell script, but not a runfile: it has no makeself header");
                bail!("{name} is truncated: it ends inside its header; download it again");
            };
            lines += 1;
            let line = line.to_str_lossy();
            ensure!(
                !line.starts_with("label=\"NVIDIA Accelerated Graphics Driver")
                    && !line.contains("Makeself 1.6.0-nv"),
                "{name} installs NVIDIA's driver, which belongs on the host and never in an image; \
                 the toolkit's runfile is named cuda_* or cudatoolkit_*"
            );
            if let Some(sizes) = words(&line, "filesizes") {
                let sizes = sizes.map(str::parse).collect::<Result<_, _>>();
                header.sizes = sizes.with_context(|| format!("{name} has a damaged `filesizes` line"))?;
            } else if let Some(md5s) = words(&line, "MD5") {
                header.md5s = md5s.map(str::to_lowercase).collect();
            } else if let Some(found) = LINE_COUNT.captures(&line) {
                line_count = line_count.or(found.extract::<1>().1[0].parse::<u64>().ok());
            }
        }
        ensure!(!header.sizes.is_empty(), "{name} has a damaged header: it gives no `filesizes`");
        let expected = header.file_size();
        ensure!(
            file_size >= expected,
            "{name} is truncated: it has {file_size} of its {expected} bytes; download it again"
        );
        Ok(header)
    }

    fn file_size(&self) -> u64 {
        self.sizes.iter().fold(self.length, |sum, &size| sum.saturating_add(size))
    }

    fn ends_at(&self, file_size: u64) -> bool {
        !self.sizes.is_empty() && self.file_size() == file_size
    }
}

/// The values in a line such as `filesizes="12 34"`.
fn words<'a>(line: &'a str, variable: &str) -> Option<impl Iterator<Item = &'a str>> {
    Some(line.strip_prefix(variable)?.strip_prefix('=')?.trim_matches('"').split_whitespace())
}

fn check_first_bytes(name: &str, start: &[u8]) -> Result<()> {
    ensure!(!start.is_empty(), "{name} is empty; download it again");
    let text = files::decode(start);
    ensure!(
        !text.trim_start().starts_with('<'),
        "{name} is a web page, not a runfile: the server answered with an error or a login form; \
         download it again"
    );
    ensure!(text.starts_with("#!"), "{name} is not a runfile: it does not start as a shell script");
    let crlf = start.lines_with_terminator().next().is_some_and(|line| line.ends_with(b"\r\n"));
    ensure!(
        !crlf && start.starts_with(b"#!"),
        "{name} was saved or transferred as text (it has CRLF line ends or a BOM), which ruins \
         its payload; download it again"
    );
    Ok(())
}

/// Counts the bytes that a runfile and its nested runfiles unpack to.
pub struct Expansion {
    limit: u64,
    /// The sizes in the members' headers, by which a bomb is refused before it is inflated.
    stated: Cell<u64>,
    inflated: Cell<u64>,
}

impl Expansion {
    pub fn of_file(size: u64) -> Self {
        Self { limit: expansion::limit(size), stated: Cell::new(0), inflated: Cell::new(0) }
    }

    fn check(&self, name: &str) -> Result<()> {
        ensure!(
            self.stated.get().max(self.inflated.get()) <= self.limit,
            "{name} unpacks to more than the limit of {MAX_FACTOR} times its size, as no toolkit does"
        );
        Ok(())
    }
}

/// Visits the members of a makeself archive of `size` bytes, in one pass.
pub fn read(name: &str, stream: &mut dyn Read, size: u64, expansion: &Expansion, visit: Visit) -> Result<()> {
    let mut stream = BufReader::with_capacity(64 << 10, stream);
    let header = Header::read(name, &mut stream, size)?;
    let damaged = || {
        format!(
            "{name} has a damaged payload, or one that is not tar with gzip, bzip2, xz or zstd; download it again"
        )
    };
    for (index, &size) in header.sizes.iter().enumerate() {
        // Gzip has a checksum of its own, which is many times cheaper than MD5.
        let gzip = stream.fill_buf()?.starts_with(&[0x1f]);
        let md5 = header.md5s.get(index).filter(|md5| !gzip && md5.contains(|digit| digit != '0'));
        let mut payload = Md5Reader { inner: stream.by_ref().take(size), md5: md5.map(|_| Md5::new()) };

        let stream_failed = Cell::new(false);
        let mut visitor_failed = false;
        let plain =
            WatchedReader { inner: tarball::decompress(&mut payload)?, expansion, failed: &stream_failed };
        let outcome = tarball::read(plain, &mut |entry: Entry| {
            expansion.stated.update(|stated| stated.saturating_add(entry.meta.size()));
            expansion.check(name)?;
            visit(entry).inspect_err(|_| visitor_failed = true)
        });
        expansion.check(name)?;
        if visitor_failed && !stream_failed.get() {
            return outcome;
        }
        outcome.with_context(damaged)?;

        io::copy(&mut payload, &mut io::sink()).with_context(damaged)?;
        if let (Some(expected), Some(sum)) = (md5, payload.md5) {
            let found = hex::encode(sum.finalize());
            ensure!(found == *expected, "{}: its MD5 is {found}, not {expected:?}", damaged());
        }
    }
    Ok(())
}

struct Md5Reader<R> {
    inner: R,
    md5: Option<Md5>,
}

impl<R: Read> Read for Md5Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if let Some(md5) = &mut self.md5 {
            md5.update(&buffer[..count]);
        }
        Ok(count)
    }
}

/// Counts the inflated bytes. `failed` tells the stream's errors from the visitor's, since `tarball::read`
/// returns both alike.
struct WatchedReader<'a, R> {
    inner: R,
    expansion: &'a Expansion,
    failed: &'a Cell<bool>,
}

impl<R: Read> Read for WatchedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer).inspect_err(|_| self.failed.set(true))?;
        self.expansion.inflated.update(|inflated| inflated + count as u64);
        self.expansion.check("it").map_err(io::Error::other)?;
        Ok(count)
    }
}
