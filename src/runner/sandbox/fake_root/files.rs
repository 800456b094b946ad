//! The imitated owners of files, and the order of a folder's listing.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use itertools::Itertools;
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags};

use super::calls::{Call, Layout, Place};
use super::tracee::Tracee;
use super::users::{Credentials, UNCHANGED};
use crate::model::ImagePath;
use crate::oci::{Kind, Meta};
use crate::runner::sandbox::syscalls;

/// The usual limit is 1024 descriptors.
const MAX_OPEN: usize = 800;
const ONLY_PATH: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The user and group of each file that is not root's, by its device and inode.
#[derive(Default)]
pub struct OwnerTable {
    owners: HashMap<(u64, u64), (u32, u32)>,
    /// An open file keeps its inode's number: no other file gets it, and the overlay does not change it.
    open: Vec<OwnedFd>,
}

impl OwnerTable {
    /// Gives the image's entries their own modes and owners back.
    pub fn of_image(entries: &[(ImagePath, Meta)]) -> Result<Self> {
        let mut table = Self::default();
        for (path, meta) in entries {
            let path = Path::new("/").join(path.as_path());
            // A mount may hide the entry.
            let Ok(file) = fs::open(&path, ONLY_PATH | OFlags::NOFOLLOW, Mode::empty()) else { continue };
            if !matches!(meta.kind, Kind::Symlink(_)) && fs::fstat(&file)?.st_mode & 0o7777 != meta.mode {
                fs::chmod(&path, Mode::from_raw_mode(meta.mode))
                    .with_context(|| path.display().to_string())?;
            }
            table.set(file, (meta.uid.try_into()?, meta.gid.try_into()?))?;
        }
        Ok(table)
    }

    pub fn get(&self, identity: (u64, u64)) -> (u32, u32) {
        self.owners.get(&identity).copied().unwrap_or_default()
    }

    /// Returns the call's result.
    pub fn chown(
        &mut self,
        tracee: Tracee,
        caller: &Credentials,
        place: Place,
        arguments: &[u64; 6],
    ) -> Result<i64> {
        let (place, at) = match place {
            Place::At(at, _) => (Place::At(at, arguments[4] & libc::AT_SYMLINK_NOFOLLOW as u64 == 0), 2),
            other => (other, 1),
        };
        let Some(file) = open(tracee, place, arguments) else { return Ok(-i64::from(libc::ENOENT)) };
        let old = self.get(identity(&file)?);
        let chosen = |new: u64, old| if new as u32 == UNCHANGED { old } else { new as u32 };
        let new = (chosen(arguments[at], old.0), chosen(arguments[at + 1], old.1));
        let user = caller.for_files().0;
        if user != 0 && (user != old.0 || user != new.0 || new.1 != old.1 && !caller.is_in_group(new.1)) {
            return Ok(-i64::from(libc::EPERM));
        }
        // A real change of nothing clears the setuid bit, and copies the file into the overlay's upper folder.
        if let Err(error) = fs::chownat(&file, "", None, None, AtFlags::EMPTY_PATH) {
            return Ok(-i64::from(error.raw_os_error()));
        }
        self.set(file, new).map(|()| 0)
    }

    /// A new file is its creator's, but takes the group of a setgid folder.
    pub fn created(
        &mut self,
        tracee: Tracee,
        caller: &Credentials,
        place: Place,
        arguments: &[u64; 6],
    ) -> Result<()> {
        let Some(file) = open(tracee, place, arguments) else { return Ok(()) };
        let path = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok();
        let folder = path.and_then(|path| path.parent()?.metadata().ok());
        let inherited = folder.filter(|folder| folder.mode() & libc::S_ISGID != 0);
        let (uid, gid) = caller.for_files();
        self.set(file, (uid, inherited.map_or(gid, |folder| self.get((folder.dev(), folder.ino())).1)))
    }

    pub fn correct_stat(&self, tracee: Tracee, address: u64, layout: Layout) {
        let length = layout.split_device.unwrap_or(layout.inode) + 8;
        let Some(fields) = tracee.read(address, length) else { return };
        let number = |at: usize| fields[at..].first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes));
        let joined = |at| fs::makedev(number(at) as u32, (number(at) >> 32) as u32);
        let device = layout.split_device.map_or(number(0), joined);
        if let Some((uid, gid)) = self.owners.get(&(device, number(layout.inode))) {
            tracee.write(address + layout.user as u64, &[uid.to_ne_bytes(), gid.to_ne_bytes()].concat());
        }
    }

    fn set(&mut self, file: OwnedFd, owner: (u32, u32)) -> Result<()> {
        let identity = identity(&file)?;
        if let Some(known) = self.owners.get_mut(&identity) {
            *known = owner;
        } else if owner != (0, 0) {
            self.owners.insert(identity, owner);
            self.open.push(file);
        }
        if self.open.len() >= MAX_OPEN {
            // The limit applies to each table of descriptors, so a sleeping thread takes a copy of this one.
            let (done, copied) = crossbeam_channel::bounded(1);
            thread::Builder::new().stack_size(64 << 10).spawn(move || {
                let _ = done.send(syscalls::copy_descriptor_table());
                loop {
                    thread::park();
                }
            })?;
            copied.recv()??;
            self.open.clear();
        }
        Ok(())
    }
}

/// Whether a call that is about to start must be seen again at its end.
pub fn needs_result(call: Call, tracee: Tracee, arguments: &[u64; 6]) -> bool {
    match call {
        Call::Create(place) => open(tracee, place, arguments).is_none(),
        _ => true,
    }
}

/// Sorts what one call has listed by name, since each file system has its own order. The C library asks for
/// about a thousand entries at a time.
pub fn sort_listing(tracee: Tracee, address: u64, length: usize) {
    // A `linux_dirent64` has the position after it at 8, its length at 16, and its name at 19.
    let Some(listing) = tracee.read(address, length) else { return };
    let mut rest = &listing[..];
    let next = || {
        let length = u16::from_ne_bytes(*rest.get(16..)?.first_chunk()?);
        rest.split_off(..usize::from(length).max(20))
    };
    let records = std::iter::from_fn(next).collect_vec();
    let sorted = records.iter().sorted_by_key(|record| record[19..].split(|&byte| byte == 0).next());
    let moved = sorted.zip(&records).flat_map(|(record, old)| [&record[..8], &old[8..16], &record[16..]]);
    tracee.write(address, &moved.collect_vec().concat());
}

/// Opens the file that a call's arguments name, as the tracee sees it.
fn open(tracee: Tracee, place: Place, arguments: &[u64; 6]) -> Option<OwnedFd> {
    let descriptor = |number| fs::open(tracee.link_to(number)?, ONLY_PATH, Mode::empty()).ok();
    let (folder, path, follows) = match place {
        Place::Descriptor => return descriptor(arguments[0] as i32),
        Place::Path(at, follows) => (libc::AT_FDCWD, arguments[at], follows),
        Place::At(at, follows) => (arguments[at] as i32, arguments[at + 1], follows),
    };
    let path = tracee.read_path(path)?;
    if path.is_empty() {
        return descriptor(folder);
    }
    if let Some(number) = path.strip_prefix(b"/proc/self/fd/") {
        return descriptor(str::from_utf8(number).ok()?.parse().ok()?);
    }
    let flags = if follows { ONLY_PATH } else { ONLY_PATH | OFlags::NOFOLLOW };
    // The links in `/proc/self` would lead to this process's own files.
    let (path, resolve) = (Path::new(std::ffi::OsStr::from_bytes(&path)), ResolveFlags::NO_MAGICLINKS);
    match path.is_absolute() {
        true => fs::openat2(CWD, path, flags, Mode::empty(), resolve).ok(),
        false => fs::openat2(descriptor(folder)?, path, flags, Mode::empty(), resolve).ok(),
    }
}

fn identity(file: &OwnedFd) -> Result<(u64, u64)> {
    let file = fs::fstat(file)?;
    Ok((file.st_dev, file.st_ino))
}
