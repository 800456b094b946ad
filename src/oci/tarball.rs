//! Tar streams, compressed or not: runfile payloads, Debian packages and image layers.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tar::EntryType;

use super::entry::{Body, Entry, Kind, Meta, Visit};
use super::layer::header;
use crate::model::{ImagePath, LinkTarget};
use crate::util::files;

/// The `tar` crate holds long names and PAX records in memory, so they are capped.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// A sparse member can claim any size, and writing out its zeros takes time.
const MAX_SPARSE_BYTES: u64 = 1 << 30;
/// Enough for `xz -9`, whose dictionary is 64 MiB.
pub const MAX_XZ_MEMORY: u64 = 80 << 20;
/// One `xz -6` block, compressed and not, plus its dictionary. Larger blocks get fewer threads.
const XZ_MEMORY_PER_THREAD: u64 = 64 << 20;
pub const BAD_HEADER: &str = "reading a tar header";
const XZ_MAGIC: &[u8] = b"\xfd7zXZ\0";

/// Decompresses gzip, xz, zstd or bzip2, detected by magic bytes. Other data passes through.
pub fn decompress<'a>(mut stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let magic = files::first_bytes(&mut stream, 6)?;
    let whole = BufReader::with_capacity(256 << 10, io::Cursor::new(magic.clone()).chain(stream));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        _ if magic == XZ_MAGIC => {
            let xz =
                liblzma::stream::Stream::new_stream_decoder(MAX_XZ_MEMORY, liblzma::stream::CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(whole, xz))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(whole)?),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(whole)),
        _ => Box::new(whole),
    })
}

/// Like `decompress`, but decodes the blocks of an xz stream in parallel.
pub fn decompress_on_all_cores<'a>(mut stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let magic = files::first_bytes(&mut stream, 6)?;
    let whole = io::Cursor::new(magic.clone()).chain(stream);
    if magic != XZ_MAGIC {
        return decompress(whole);
    }
    let threads = rayon::current_num_threads() as u32;
    let xz = liblzma::stream::MtStreamBuilder::new()
        .threads(threads)
        .memlimit_threading(XZ_MEMORY_PER_THREAD * u64::from(threads))
        .memlimit_stop(MAX_XZ_MEMORY.max(XZ_MEMORY_PER_THREAD * u64::from(threads)))
        .decoder()?;
    Ok(Box::new(liblzma::bufread::XzDecoder::new_stream(BufReader::with_capacity(256 << 10, whole), xz)))
}

pub type Member<'a, 'r> = tar::Entry<'a, &'r mut dyn Read>;

/// Visits the files, folders and links of a tar stream. Device nodes and pipes are skipped.
pub fn read(stream: impl Read, visit: Visit) -> Result<()> {
    members(&mut decompress(stream)?, &mut |path, member| match meta_of(member)
        .with_context(|| format!("reading the tar header of {path}"))?
    {
        Some(meta) if !path.is_root() => visit(Entry { path, meta, body: Body::Plain(member) }),
        _ => Ok(()),
    })
}

/// Visits every member of an uncompressed tar stream, as the `tar` crate gives it.
pub fn members(
    plain: &mut dyn Read,
    visit: &mut dyn FnMut(ImagePath, &mut Member) -> Result<()>,
) -> Result<()> {
    let bytes_left = Cell::new(0);
    let mut limited = Limited { inner: &mut *plain, bytes_left: &bytes_left };
    let mut archive = tar::Archive::new(&mut limited as &mut dyn Read);
    let (mut members, mut sparse_bytes) = (archive.entries()?, 0_u64);
    loop {
        bytes_left.set(MAX_HEADER_BYTES);
        let Some(member) = members.next() else { break };
        let mut member = member.context(BAD_HEADER)?;
        bytes_left.set(u64::MAX);
        if member.header().entry_type() == EntryType::GNUSparse {
            sparse_bytes = sparse_bytes.saturating_add(member.size());
            ensure!(sparse_bytes <= MAX_SPARSE_BYTES, "its sparse files are over the limit of 1 GiB");
        }
        visit(ImagePath::new(member.path_bytes())?, &mut member)?;
        io::copy(&mut member, &mut io::sink()).context("reading a tar member")?;
    }
    // Read to the end, where a compressed stream has its checksum.
    io::copy(&mut plain.take(MAX_HEADER_BYTES), &mut io::sink())?;
    Ok(())
}

/// `None` for anything but a file, folder or link.
pub fn meta_of(member: &tar::Entry<impl Read>) -> Result<Option<Meta>> {
    let header = member.header();
    let link = || member.link_name_bytes().context("the link has no target");
    let kind = match header.entry_type() {
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            Kind::File { size: member.size() }
        }
        EntryType::Directory => Kind::Dir,
        EntryType::Symlink => Kind::Symlink(LinkTarget::new(link()?)),
        EntryType::Link => Kind::Hardlink(ImagePath::new(link()?)?),
        _ => return Ok(None),
    };
    // Some packers leave the owner fields blank.
    let (uid, gid) = (header.uid().unwrap_or(0), header.gid().unwrap_or(0));
    Ok(Some(Meta { kind, mode: header.mode()? & 0o7777, uid, gid }))
}

/// Writes one member of an uncompressed tar stream. Its header holds no time.
pub fn append(tar: &mut impl Write, path: &ImagePath, meta: &Meta, body: impl Read) -> Result<()> {
    tar.write_all(&header::encode(path, meta, 0))?;
    ensure!(io::copy(&mut body.take(meta.size()), tar)? == meta.size(), "{path} ends early");
    Ok(tar.write_all(header::padding(meta.size()))?)
}

/// Ends a stream that `append` wrote.
pub fn finish(mut tar: impl Write) -> io::Result<()> {
    tar.write_all(header::END_OF_ARCHIVE)?;
    tar.flush()
}

/// Visits the entries of a file that `append` wrote.
pub fn read_plain(file: &Path, visit: Visit) -> Result<()> {
    members(&mut BufReader::with_capacity(256 << 10, fs_err::File::open(file)?), &mut |path, member| {
        let meta = meta_of(member)?.with_context(|| format!("{path} is no file, folder or link"))?;
        visit(Entry { path, meta, body: Body::Plain(member) })
    })
}

/// Like `io::Take`, but the limit can change while the `tar` crate holds the reader.
struct Limited<'a, R> {
    inner: R,
    bytes_left: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.bytes_left.get().checked_sub(count as u64);
        self.bytes_left.set(left.ok_or_else(|| io::Error::other("it is over the limit of 1 MiB"))?);
        Ok(count)
    }
}
