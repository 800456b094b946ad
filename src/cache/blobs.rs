//! Reading and writing blobs and records.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::RwLock;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tempfile::NamedTempFile;

use super::names;
use super::scratch::{Scratch, remove};
use crate::model::{HashingWriter, Sha256};
use crate::util::files;

/// The cache format. A later one gets a folder beside it.
const FORMAT: &str = "v1";

pub struct Store {
    pub(super) root: PathBuf,
    /// Held shared while the store is open. A read-only cache may have none.
    pub(super) lock: Option<File>,
    /// The start of this command's scratch names, which no other command shares.
    prefix: String,
    /// Read while something is published, and closed for good by `abandon`.
    pub(super) gate: RwLock<()>,
}

/// How far a cached blob is checked before it is used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    /// By its size and time, which is enough to print a digest.
    Stamp,
    /// By its hash, for whatever leaves the cache.
    Hash,
}

/// A blob being written. Dropped unfinished, it leaves nothing behind.
pub type BlobWriter = HashingWriter<NamedTempFile>;

impl Store {
    pub fn open(cache_dir: &Path) -> Result<Self> {
        let root = std::path::absolute(cache_dir)?.join(FORMAT);
        let prefix = format!("{}{:016x}", files::SCRATCH_PREFIX, RandomState::new().hash_one(()));
        let mut store = Self { root, lock: None, prefix, gate: RwLock::default() };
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

    pub fn scratch(&self) -> Result<Scratch> {
        let _open = self.gate.read();
        self.writing(Scratch::new_in(&self.temp_dir(), &self.prefix))
    }

    /// Scratch space for a job to write in, which it cannot do in the cache's other folders.
    pub fn view_scratch(&self) -> Result<Scratch> {
        self.writing(
            fs_err::create_dir_all(self.view_dir())
                .and_then(|()| Scratch::new_in(&self.view_dir(), &self.prefix)),
        )
    }

    pub fn view_dir(&self) -> PathBuf {
        self.root.with_file_name("views")
    }

    /// Where a blob lies, if it is there. Asking counts as using it, when the cache is pruned.
    pub fn blob_path(&self, digest: Sha256) -> PathBuf {
        let path = self.blob_dir().join(digest.to_string());
        note_use(&path, SystemTime::now());
        path
    }

    pub fn blob_writer(&self) -> Result<BlobWriter> {
        Ok(HashingWriter::new(self.temp_file()?))
    }

    /// Publishes a blob under its hash, and gives that and its size.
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
        let found = self.blob_path(digest).metadata().ok()?;
        Some((found.len(), found.mtime(), found.mtime_nsec()))
    }

    /// Removes the scratch files of killed runs, but no partial download, which can be resumed.
    /// The caller must hold the cache's lock alone.
    pub(super) fn clear_abandoned(&self) {
        for folder in [self.temp_dir(), self.view_dir()] {
            for path in names::entries(&folder, &names::SCRATCH) {
                // A leftover does no harm, and `cache prune` reports it.
                let _ = remove(&path);
            }
        }
    }

    /// Removes this command's scratch files, just before a signal ends it. Other threads are then
    /// kept from making more, and from publishing a tree that has lost files.
    pub fn abandon(&self) {
        std::mem::forget(self.gate.write());
        // A thread that is still writing can fill a folder again.
        for _ in 0..5 {
            let entries = std::fs::read_dir(self.temp_dir()).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&self.prefix))
            {
                let _ = remove(&entry.path());
            }
        }
    }

    /// A record that is missing or damaged reads as `None`: whatever it described is made again.
    pub fn record<T: DeserializeOwned>(&self, kind: &str, key: Sha256) -> Option<T> {
        let path = self.record_path(kind, key);
        note_use(&path, SystemTime::now());
        serde_json::from_str(unseal(&std::fs::read(&path).ok()?, &path)?).ok()
    }

    pub fn put_record(&self, kind: &str, key: Sha256, record: &impl Serialize) -> Result<()> {
        // Written as it is made: the index of a layer can take tens of megabytes.
        let sealed = Sealed { key: Some(key), sha256: Sha256::of_json(record)?, record };
        let file = self.temp_file()?;
        let mut text = BufWriter::new(file.as_file());
        self.writing(
            serde_json::to_writer(&mut text, &sealed).map_err(io::Error::from).and_then(|()| text.flush()),
        )?;
        drop(text);
        self.writing(fs_err::create_dir_all(self.root.join("records").join(kind)))?;
        self.writing(file.persist(self.record_path(kind, key)).map_err(|error| error.error))?;
        Ok(())
    }

    /// Gives a failed write (a full disk, a quota, a read-only folder) its folder and remedy.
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

    fn record_path(&self, kind: &str, key: Sha256) -> PathBuf {
        self.root.join("records").join(kind).join(format!("{key}.json"))
    }

    fn temp_file(&self) -> Result<NamedTempFile> {
        let _open = self.gate.read();
        self.writing(files::scratch(&self.temp_dir(), &self.prefix))
    }
}

/// A record with its key and its own hash, so that an altered or misplaced one cannot change an image.
#[derive(serde::Serialize, serde::Deserialize)]
struct Sealed<T> {
    /// Records of cudaimg 0.1.0 have none.
    key: Option<Sha256>,
    sha256: Sha256,
    record: T,
}

pub fn unseal<'a>(stored: &'a [u8], path: &Path) -> Option<&'a str> {
    let Sealed::<&RawValue> { key, sha256, record } = serde_json::from_slice(stored).ok()?;
    let is_in_place = key.is_none_or(|key| path.ends_with(format!("{key}.json")));
    (is_in_place && Sha256::of(record.get()) == sha256).then(|| record.get())
}

pub fn note_use(path: &Path, time: SystemTime) {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let times = Timestamps {
        last_access: since_1970.try_into().unwrap_or_default(),
        last_modification: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
    };
    // The file may be absent, read-only or another user's; it then merely looks older.
    let _ = rustix::fs::utimensat(CWD, path, &times, AtFlags::empty());
}
