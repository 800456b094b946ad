//! Opens the cache, and reads and writes its blobs and scratch files.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Once, RwLock};
use std::time::SystemTime;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};
use tempfile::NamedTempFile;

use super::names;
use super::scratch::{Scratch, remove};
use crate::model::{HashingWriter, Sha256};
use crate::util::files;

/// The cache format. Each format has its own folder.
const FORMAT: &str = "v1";

pub struct Store {
    pub(super) root: PathBuf,
    /// A shared lock, held while the store is open. A read-only cache may have none.
    pub(super) lock: Option<File>,
    /// The prefix of this command's scratch files, which no other command shares.
    prefix: String,
    /// Read-locked while scratch files are created or trees published. `abandon` write-locks it for ever.
    pub(super) gate: RwLock<()>,
    abandoned: Once,
}

/// How thoroughly a cached blob is checked before it is used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    /// Compares the size and modification time, which is enough for printing a digest.
    Stamp,
    /// Hashes the content, as is needed before a blob leaves the cache.
    Hash,
}

/// A blob being written, whose file is removed unless it is committed.
pub type BlobWriter = HashingWriter<NamedTempFile>;

impl Store {
    pub fn open(cache_dir: &Path) -> Result<Self> {
        let root = std::path::absolute(cache_dir)?.join(FORMAT);
        let prefix = format!("{}{:016x}", files::SCRATCH_PREFIX, RandomState::new().hash_one(()));
        let mut store = Self { root, lock: None, prefix, gate: RwLock::default(), abandoned: Once::new() };
        for folder in [store.blob_dir(), store.temp_dir()] {
            store.writing(fs_err::create_dir_all(folder))?;
        }
        let path = store.root.join("lock");
        let writable = File::options().read(true).append(true).create(true).open(&path);
        store.lock = writable.or_else(|_| File::open(&path)).ok();
        if let Some(lock) = &store.lock {
            if lock.try_lock().is_ok() {
                store.clear_abandoned();
            }
            store.writing(lock.lock_shared())?;
        }
        Ok(store)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Scratch space on the cache's own disk, so that `TMPDIR` never matters.
    pub fn temp_dir(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// The place for the log of a failed step, until the cache is pruned.
    pub fn log_path(&self, key: Sha256) -> PathBuf {
        self.temp_dir().join(format!("{key}.log"))
    }

    pub fn scratch(&self) -> Result<Scratch> {
        let _open = self.gate.read();
        self.writing(Scratch::new_in(&self.temp_dir(), &self.prefix))
    }

    /// Scratch space that a job may write in, unlike the cache's other folders.
    pub fn view_scratch(&self) -> Result<Scratch> {
        self.writing(fs_err::create_dir_all(self.view_dir()))?;
        self.writing(Scratch::new_in(&self.view_dir(), &self.prefix))
    }

    pub fn view_dir(&self) -> PathBuf {
        self.root.with_file_name("views")
    }

    /// A lasting folder in which a job's compiler keeps its results. The compiler checks them itself.
    pub fn compiler_cache(&self, key: Sha256) -> Result<PathBuf> {
        let path = self.compiled_dir().join(key.to_string());
        self.writing(
            fs_err::create_dir_all(&path).and_then(|()| File::open(&path)?.set_modified(SystemTime::now())),
        )?;
        Ok(path)
    }

    pub(super) fn compiled_dir(&self) -> PathBuf {
        self.root.with_file_name("compiled")
    }

    /// The path of a blob, which may not exist. Marks the blob as used, for pruning.
    pub fn blob_path(&self, digest: Sha256) -> PathBuf {
        let path = self.blob_dir().join(digest.to_string());
        mark_used(&path, SystemTime::now());
        path
    }

    pub fn blob_writer(&self) -> Result<BlobWriter> {
        Ok(HashingWriter::new(self.temp_file()?))
    }

    /// Publishes a blob under its hash, and returns the hash and the size.
    pub fn commit(&self, writer: BlobWriter) -> Result<(Sha256, u64)> {
        let (file, digest, size) = writer.finish();
        self.writing(file.persist(self.blob_path(digest)).map_err(|error| error.error))?;
        self.stamp(digest);
        Ok((digest, size))
    }

    pub fn put_blob(&self, content: &[u8]) -> Result<Sha256> {
        let mut writer = self.blob_writer()?;
        self.writing(writer.write_all(content))?;
        Ok(self.commit(writer)?.0)
    }

    /// Reads the whole blob to see that it still has its hash.
    pub fn holds_intact(&self, digest: Sha256) -> bool {
        Sha256::of_file(&self.blob_path(digest)).is_ok_and(|(found, _)| found == digest)
    }

    pub fn holds(&self, digest: Sha256, check: Check) -> bool {
        let Some(stamp) = self.stamp_of(digest) else { return false };
        let is_stamped = self.record("stamps", digest) == Some(stamp);
        if is_stamped && check == Check::Stamp {
            return true;
        }
        let intact = self.holds_intact(digest);
        if intact && !is_stamped {
            self.stamp(digest);
        }
        intact
    }

    /// Without a stamp the blob is hashed next time, so a failure here costs only time.
    fn stamp(&self, digest: Sha256) {
        let _ = self.put_record("stamps", digest, &self.stamp_of(digest));
    }

    fn stamp_of(&self, digest: Sha256) -> Option<(u64, i64, i64)> {
        let file = self.blob_path(digest).metadata().ok()?;
        Some((file.len(), file.mtime(), file.mtime_nsec()))
    }

    /// Removes the scratch files of killed runs, but no partial download, which can be resumed.
    /// The caller must hold the exclusive lock.
    pub(super) fn clear_abandoned(&self) {
        for folder in [self.temp_dir(), self.view_dir()] {
            for path in names::entries(&folder, &names::SCRATCH) {
                // A leftover does no harm, and `cache prune` reports it.
                let _ = remove(&path);
            }
        }
    }

    /// Removes this command's scratch files, just before a signal ends it. Other threads then block,
    /// so that they create no more files and publish no incomplete tree.
    pub fn abandon(&self) {
        self.abandoned.call_once(|| std::mem::forget(self.gate.write()));
        // A thread that is still writing can fill a folder again.
        for _ in 0..5 {
            for entry in std::fs::read_dir(self.temp_dir()).into_iter().flatten().flatten() {
                if entry.file_name().to_string_lossy().starts_with(&self.prefix) {
                    let _ = remove(&entry.path());
                }
            }
        }
    }

    /// Adds the cache's folder and a remedy to the error of a write, such as a full disk.
    pub fn writing<T>(&self, result: io::Result<T>) -> Result<T> {
        result.with_context(|| {
            format!(
                "cannot write to the cache in {}; make room there, or choose another folder with --cache-dir",
                self.root.display()
            )
        })
    }

    pub(super) fn blob_dir(&self) -> PathBuf {
        self.root.join("blobs")
    }

    pub(super) fn temp_file(&self) -> Result<NamedTempFile> {
        let _open = self.gate.read();
        self.writing(files::scratch(&self.temp_dir(), &self.prefix))
    }
}

/// Sets the access time, by which the cache is pruned.
pub fn mark_used(path: &Path, time: SystemTime) {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let times = Timestamps {
        last_access: since_1970.try_into().unwrap_or_default(),
        last_modification: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
    };
    // The file may be absent, read-only or another user's; it then merely looks older.
    let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::empty());
}
