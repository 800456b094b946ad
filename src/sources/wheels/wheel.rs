//! Reads wheels, which are zip files. Members are passed on still deflated.

use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use zip::{CompressionMethod, ZipArchive};

use crate::model::{ImagePath, LinkTarget};
use crate::oci::{Body, Entry, Meta, Visit};
use crate::sources::expansion::{self, MAX_FACTOR};

pub type Archive = ZipArchive<BufReader<fs_err::File>>;

pub fn read(wheel: &Path, visit: Visit) -> Result<()> {
    let mut archive = open(wheel)?;
    for index in 0..archive.len() {
        let member = archive.by_index_data(index)?;
        if member.is_dir() {
            continue;
        }
        let is_symlink = member.is_symlink();
        with_member(&mut archive, index, |entry, _| {
            if !is_symlink {
                return visit(entry);
            }
            let path = entry.path.clone();
            visit(Entry { path, meta: Meta::symlink(LinkTarget(entry.read_all()?)), body: Body::Empty })
        })?;
    }
    Ok(())
}

pub fn open(wheel: &Path) -> Result<Archive> {
    let file = fs_err::File::open(wheel)?;
    let allowed = u128::from(expansion::limit(file.metadata()?.len()));
    let archive = ZipArchive::new(BufReader::new(file)).context("it is not a zip file")?;
    let mut stated = 0;
    for index in 0..archive.len() {
        stated += u128::from(archive.by_index_data(index)?.size());
    }
    ensure!(
        stated <= allowed,
        "it would unpack to {stated} bytes, over the limit of {MAX_FACTOR} times its size"
    );
    Ok(archive)
}

/// Passes a member to `visit` as a regular file, with the CRC-32 of its content.
pub fn with_member<T>(
    archive: &mut Archive,
    index: usize,
    visit: impl FnOnce(Entry, u32) -> Result<T>,
) -> Result<T> {
    let mut member = archive.by_index_raw(index)?;
    let path = ImagePath::new(member.name_raw())?;
    ensure!(!member.encrypted(), "{path} is encrypted");
    let meta = Meta::file(member.size(), member.unix_mode().is_some_and(|mode| mode & 0o111 != 0));
    let crc32 = member.crc32();
    let body = match member.compression() {
        CompressionMethod::Stored => Body::Plain(&mut member),
        CompressionMethod::Deflated => Body::Deflate { stream: &mut member, crc32 },
        other => bail!("{path} is compressed with {other}, which wheels do not use"),
    };
    visit(Entry { path, meta, body }, crc32)
}
