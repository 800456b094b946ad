//! Lists, checks and prunes the cache.
//!
//! A file's access time says when it was last used. cudaimg sets that time itself, since most disks are
//! mounted not to.

use std::cmp::Reverse;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::Serialize;

use super::names;
use super::records::unseal;
use super::scratch::remove;
use super::store::{Store, mark_used};
use super::trees::{CONTENTS, StoredTree};
use crate::model::Sha256;
use crate::util::{files, report};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheFileKind {
    Runfiles,
    Wheels,
    Packages,
    Layers,
    /// Unpacked layers, each of which counts as one file.
    Trees,
    /// Compilers' own caches, each of which counts as one file.
    Compiled,
    /// Manifests, configurations and the indexes of package archives.
    Documents,
    Records,
    Unfinished,
}

/// A file in the cache.
#[derive(Clone, Debug)]
pub struct CacheFile {
    pub path: PathBuf,
    pub kind: CacheFileKind,
    pub size: u64,
    pub last_used: SystemTime,
    /// Whether a layout has a hard link to the file, so that removing it frees no space.
    pub linked: bool,
}

/// The size and age beyond which files are pruned.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub max_size: Option<u64>,
    pub max_age: Option<Duration>,
}

impl Store {
    /// Every file, the most recently used first.
    pub fn items(&self) -> Result<Vec<CacheFile>> {
        let mut folders = vec![(self.blob_dir(), &names::BLOB, None)];
        folders.push((self.compiled_dir(), &names::BLOB, Some(CacheFileKind::Compiled)));
        let record_kinds = std::fs::read_dir(self.root.join("records")).into_iter().flatten().flatten();
        folders.extend(record_kinds.map(|kind| (kind.path(), &names::RECORD, Some(CacheFileKind::Records))));
        folders.extend(
            [&names::SCRATCH, &names::DOWNLOAD, &names::LOG]
                .map(|name| (self.temp_dir(), name, Some(CacheFileKind::Unfinished))),
        );
        let mut items = Vec::new();
        for (folder, name, kind) in folders {
            for path in names::entries(&folder, name) {
                match item(path, kind) {
                    // A running build has renamed the file.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    item => items.extend(item?),
                }
            }
        }
        items.extend(names::entries(&self.tree_dir(), &names::TREE).into_iter().map(tree_item));
        items.sort_by_key(|item| (Reverse(item.last_used), item.path.clone()));
        Ok(items)
    }

    /// Waits until no other command has the cache open, and keeps others out until the store is dropped.
    pub fn lock_exclusive(&self) -> Result<()> {
        let lock = self.lock_file()?;
        if lock.try_lock().is_err() {
            report::note("waiting for the other cudaimg commands that use this cache");
            self.writing(lock.lock())?;
        }
        Ok(())
    }

    /// Prunes to a size in the middle of a command, sparing the trees of these layers.
    /// Gives false, and removes nothing, if another command has the cache open.
    pub fn shrink(&self, max_size: u64, spared: &[Sha256]) -> Result<bool> {
        let lock = self.lock_file()?;
        let spared: Vec<_> = spared.iter().map(|&diff_id| self.tree_folder(diff_id)).collect();
        let prune = || {
            let mut items = self.items()?;
            items.sort_by_key(|item| !spared.contains(&item.path));
            let limits = Limits { max_size: Some(max_size), max_age: None };
            let (_, mut excess) = limits.split(items, SystemTime::now());
            excess.retain(|item| !spared.contains(&item.path));
            self.remove(&excess)
        };
        let pruned = lock.try_lock().is_ok().then(prune).transpose();
        // A failed `try_lock` releases the shared lock too.
        self.writing(lock.lock_shared())?;
        Ok(pruned?.is_some())
    }

    fn lock_file(&self) -> Result<&std::fs::File> {
        self.writing(self.lock.as_ref().ok_or(io::ErrorKind::ReadOnlyFilesystem.into()))
    }

    /// Removes these items, and the scratch files of killed commands. Call `lock_exclusive` first.
    pub fn remove(&self, items: &[CacheFile]) -> Result<()> {
        self.clear_abandoned();
        for item in items.iter().filter(|item| item.path.symlink_metadata().is_ok()) {
            if item.kind == CacheFileKind::Trees {
                remove(&item.path.join(CONTENTS)).context("cannot prune the cache")?;
            }
            remove(&item.path).context("cannot prune the cache")?;
        }
        Ok(())
    }
}

/// With no `kind`, the file is a blob, whose first bytes tell its kind.
fn item(path: PathBuf, kind: Option<CacheFileKind>) -> io::Result<Option<CacheFile>> {
    let file = fs_err::symlink_metadata(&path)?;
    // Measuring a folder changes its access time.
    let last_used = if file.is_dir() { file.modified()? } else { file.accessed()?.max(file.modified()?) };
    let kind = match kind {
        Some(CacheFileKind::Unfinished) => CacheFileKind::Unfinished,
        Some(CacheFileKind::Compiled) => CacheFileKind::Compiled,
        _ if !file.is_file() => return Ok(None),
        Some(kind) => kind,
        None => kind_of_blob(&path).inspect(|_| mark_used(&path, last_used))?,
    };
    let size = if file.is_dir() { size_of_folder(&path) } else { file.len() };
    Ok(Some(CacheFile { path, kind, size, last_used, linked: file.is_file() && file.nlink() > 1 }))
}

/// Skips the folders that a job has made unreadable.
fn size_of_folder(folder: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|file| file.is_file());
    files.map(|file| file.len()).sum()
}

impl CacheFile {
    /// Reads the whole file to see that it still has its hash. The file is not marked as used.
    pub fn is_intact(&self) -> bool {
        let intact = match self.kind {
            CacheFileKind::Unfinished | CacheFileKind::Compiled => return true,
            CacheFileKind::Trees => return tree_is_intact(&self.path, self.last_used),
            CacheFileKind::Records => {
                std::fs::read(&self.path).is_ok_and(|stored| unseal(&stored, &self.path).is_some())
            }
            _ => Sha256::of_file(&self.path).is_ok_and(|(hash, _)| self.path.ends_with(hash.to_string())),
        };
        mark_used(&self.path, self.last_used);
        intact
    }
}

impl Limits {
    /// Splits items, the most recently used first, into those that stay and those that go.
    pub fn split(self, items: Vec<CacheFile>, now: SystemTime) -> (Vec<CacheFile>, Vec<CacheFile>) {
        let mut total = 0;
        items.into_iter().partition(|item| {
            let age = now.duration_since(item.last_used).unwrap_or_default();
            if item.kind == CacheFileKind::Unfinished || self.max_age.is_some_and(|max| age > max) {
                return false;
            }
            total += item.size;
            self.max_size.is_none_or(|max| total <= max)
        })
    }
}

fn tree_item(path: PathBuf) -> CacheFile {
    let contents = path.join(CONTENTS);
    let last_used = contents.metadata().and_then(|file| Ok(file.accessed()?.max(file.modified()?)));
    let last_used = last_used.unwrap_or(SystemTime::UNIX_EPOCH);
    let size = StoredTree::at(&path).map(|tree| tree.contents.bytes);
    mark_used(&contents, last_used);
    let kind = size.map_or(CacheFileKind::Unfinished, |_| CacheFileKind::Trees);
    CacheFile { path, kind, size: size.unwrap_or(0), last_used, linked: false }
}

/// Another user's tree cannot be read, and counts as intact.
fn tree_is_intact(folder: &Path, last_used: SystemTime) -> bool {
    let is_foreign =
        folder.metadata().is_ok_and(|folder| folder.uid() != rustix::process::geteuid().as_raw());
    let intact = StoredTree::at(folder).is_some_and(|tree| tree.is_intact().unwrap_or(is_foreign));
    mark_used(&folder.join(CONTENTS), last_used);
    intact
}

fn kind_of_blob(path: &Path) -> io::Result<CacheFileKind> {
    Ok(match files::first_bytes(fs_err::File::open(path)?, 4)?[..] {
        [b'#', b'!', ..] => CacheFileKind::Runfiles,
        [b'P', b'K', ..] => CacheFileKind::Wheels,
        [b'!', b'<', ..] => CacheFileKind::Packages,
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd] => CacheFileKind::Layers,
        _ => CacheFileKind::Documents,
    })
}
