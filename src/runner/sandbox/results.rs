//! Process 1 lists and reads a step's files, since its capabilities open them whatever their modes are.

use std::io::{BufWriter, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use rustix::fs::{AtFlags, statat};
use rustix::io::Errno;

use super::channel::{Answer, Channel};
use super::fake_root::FakeRoot;
use crate::model::{ImagePath, LinkTarget};
use crate::oci::{Kind, Meta};
use crate::runner::step::Found;

/// Sends an answer for each entry, and then `None`. `changes` is the overlay's upper folder.
pub fn send_list(
    channel: &mut Channel,
    top: &ImagePath,
    skipped: &[ImagePath],
    changes: &OwnedFd,
    fake_root: &FakeRoot,
) -> Result<()> {
    let mut lines = BufWriter::new(channel.socket());
    let mut send = |answer: Answer<Option<Found>>| -> Result<()> {
        serde_json::to_writer(&mut lines, &answer)?;
        Ok(lines.write_all(b"\n")?)
    };
    let mut waiting = vec![top.clone()];
    while let Some(path) = waiting.pop() {
        match describe(path, changes, fake_root, &mut waiting) {
            Ok(None) => {}
            Ok(found) => send(Ok(found))?,
            Err(error) => return send(Err(format!("{error:#}"))),
        }
        while waiting.pop_if(|next| skipped.contains(next)).is_some() {}
    }
    send(Ok(None))
}

/// Returns `None` for a socket, pipe or device. A folder's entries are added to `waiting`.
fn describe(
    path: ImagePath,
    changes: &OwnedFd,
    fake_root: &FakeRoot,
    waiting: &mut Vec<ImagePath>,
) -> Result<Option<Found>> {
    let place = Path::new("/").join(path.as_path());
    let file = fs_err::symlink_metadata(&place)?;
    let kind = if file.is_dir() {
        for entry in fs_err::read_dir(&place)? {
            waiting.push(path.join(entry?.file_name().as_bytes())?);
        }
        Kind::Dir
    } else if file.is_symlink() {
        Kind::Symlink(LinkTarget::new(fs_err::read_link(&place)?.as_os_str().as_bytes()))
    } else if file.is_file() {
        Kind::File { size: file.len() }
    } else {
        return Ok(None);
    };
    let identity = (file.dev(), file.ino());
    let (uid, gid) = fake_root.owner(identity);
    let untouched = statat(changes, path.as_path(), AtFlags::SYMLINK_NOFOLLOW).err() == Some(Errno::NOENT);
    let meta = Meta { kind, mode: file.mode() & 0o7777, uid: uid.into(), gid: gid.into() };
    Ok(Some(Found { path, meta, identity, untouched }))
}

pub fn send_file(channel: &mut Channel, path: &ImagePath) -> Result<()> {
    let file = fs_err::File::open(Path::new("/").join(path.as_path()));
    channel.send(&file.as_ref().map(drop).map_err(ToString::to_string))?;
    if let Ok(file) = file {
        let (mut from, mut to) = (std::io::BufReader::with_capacity(256 << 10, file), channel.socket());
        std::io::copy(&mut from, &mut to)?;
    }
    Ok(())
}
