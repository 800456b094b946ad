//! Reads a tar or zip archive as the sorted folder that unpacking it would give.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use itertools::Itertools;

use crate::cache::Store;
use crate::model::{ImagePath, LinkTarget};
use crate::oci::{Body, Entry, Kind, Meta, Visit, tarball};
use crate::sources::expansion;
use crate::sources::wheels::wheel;
use crate::util::files;

/// Each member counts as this many bytes at least, so that the limit also bounds their number.
const MEMBER_BYTES: u64 = 4096;

/// Visits the root and then every member. With `strip`, a single top folder becomes the root.
pub fn read_archive(file: &Path, strip: bool, store: &Store, visit: Visit) -> Result<()> {
    let mut spool = Spool {
        bodies: BufWriter::new(store.writing(tempfile::tempfile_in(store.temp_dir()))?),
        length: 0,
        bytes_left: expansion::limit(fs_err::metadata(file)?.len()),
        members: BTreeMap::from([(ImagePath::default(), (Meta::dir(), 0))]),
    };
    let read = if files::first_bytes(fs_err::File::open(file)?, 4)? == b"PK\x03\x04" {
        read_zip(file, &mut spool)
    } else {
        tarball::read(fs_err::File::open(file)?, &mut |entry| spool.add(entry))
    };
    let Spool { bodies, members, .. } = spool;
    // The error of a file that is no archive would quote its content.
    let is_damaged = |error: &anyhow::Error| error.to_string() == tarball::BAD_HEADER;
    if members.len() == 1 && read.as_ref().err().is_none_or(is_damaged) {
        bail!("it is not a tar or zip archive that holds any file");
    }
    read?;

    let mut bodies = store.writing(bodies.into_inner().map_err(io::Error::from))?;
    // macOS adds `._NAME` beside the top folder.
    let tops =
        members.iter().filter(|(path, _)| path.parts().count() == 1 && !path.name().starts_with(b"._"));
    let top = tops.exactly_one().ok().filter(|(_, (meta, _))| strip && meta.kind == Kind::Dir);
    let top = top.map(|(path, _)| path.clone()).unwrap_or_default();
    for (path, (meta, offset)) in members.into_iter().sorted_by(|(a, _), (b, _)| a.parts().cmp(b.parts())) {
        let Some(path) = path.strip_prefix(&top) else { continue };
        bodies.seek(SeekFrom::Start(offset))?;
        let mut body = (&bodies).take(meta.size());
        visit(Entry { path, meta, body: Body::Plain(&mut body) })?;
    }
    Ok(())
}

fn read_zip(file: &Path, spool: &mut Spool) -> Result<()> {
    let mut archive = wheel::open(file)?;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        // Some tools on Windows separate folders with a backslash.
        let name = member.name_raw().replace("\\", "/");
        let path = ImagePath::new(&name)?;
        let meta = if name.ends_with(b"/") {
            Meta::dir()
        } else if member.is_symlink() {
            Meta::symlink(LinkTarget(files::first_bytes(&mut member, MEMBER_BYTES)?))
        } else {
            Meta::file(member.size(), member.unix_mode().is_some_and(|mode| mode & 0o111 != 0))
        };
        if path.parts().next().is_some_and(|top| top != b"__MACOSX") {
            spool.add(Entry { path, meta, body: Body::Plain(&mut member) })?;
        }
    }
    Ok(())
}

/// The members' bodies in one temporary file, so that no name from the archive is ever a path on disk.
struct Spool {
    bodies: BufWriter<File>,
    length: u64,
    bytes_left: u64,
    /// Each member with the offset of its body. Of two members with one name, the last counts.
    members: BTreeMap<ImagePath, (Meta, u64)>,
}

impl Spool {
    fn add(&mut self, Entry { path, meta, body }: Entry) -> Result<()> {
        let size = meta.size();
        let member = match &meta.kind {
            Kind::Hardlink(first) => {
                let linked = self.members.get(first).filter(|(meta, _)| meta.kind != Kind::Dir).cloned();
                linked
                    .with_context(|| format!("{path} is a hard link to {first}, which is no earlier file"))?
            }
            _ => (meta.normalized(), self.length),
        };
        self.charge(member.0.size())?;
        let copied = io::copy(&mut body.reader().take(size.saturating_add(1)), &mut self.bodies);
        ensure!(
            copied.with_context(|| format!("cannot unpack {path}"))? == size,
            "{path} does not have its stated size"
        );
        self.length += size;
        for folder in path.parent().prefixes() {
            match self.members.get(&folder) {
                Some((meta, _)) => {
                    ensure!(meta.kind == Kind::Dir, "{path} lies below {folder}, which is no folder")
                }
                None => {
                    self.charge(0)?;
                    self.members.insert(folder, (Meta::dir(), 0));
                }
            }
        }
        let is_folder = member.0.kind == Kind::Dir;
        let old = self.members.insert(path.clone(), member);
        ensure!(
            is_folder || old.is_none_or(|(old, _)| old.kind != Kind::Dir),
            "{path} is both a folder and a file"
        );
        Ok(())
    }

    fn charge(&mut self, bytes: u64) -> Result<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes.max(MEMBER_BYTES)).with_context(|| {
            format!("it unpacks to over {} times its size, which is the limit", expansion::MAX_FACTOR)
        })?;
        Ok(())
    }
}
