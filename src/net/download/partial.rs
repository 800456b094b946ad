//! An unfinished download, kept on disk so that the next run can resume it.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;

use super::origin::Download;
use crate::cache::Store;
use crate::model::{HashingWriter, Sha256};
use crate::util::{locked, report};

/// Holds a file lock, so that only one of the builds sharing a cache downloads a file.
pub struct Partial {
    path: PathBuf,
    file: File,
    /// The running hash of the file; `None` if another run wrote part of it.
    hashing: Mutex<Option<HashingWriter<io::Sink>>>,
}

impl Partial {
    pub fn lock(store: &Store, download: &Download) -> Result<Self> {
        let path = Self::path_of(store, download);
        loop {
            let file = store.writing(File::options().append(true).create(true).open(&path))?;
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                report::note(format_args!("Waiting for another cudaimg to download {}", download.name()));
                store.writing(file.lock())?;
            }
            // The previous holder of the lock may have moved or removed the file.
            if is_at(&file, &path) {
                let hashing = (file.metadata()?.len() == 0).then(|| HashingWriter::new(io::sink()));
                return Ok(Self { path, file, hashing: Mutex::new(hashing) });
            }
        }
    }

    /// The number of bytes that an earlier run has downloaded.
    pub fn bytes_of(store: &Store, download: &Download) -> u64 {
        Self::path_of(store, download).metadata().map_or(0, |file| file.len())
    }

    fn path_of(store: &Store, download: &Download) -> PathBuf {
        let key = download.pin.sha256.unwrap_or_else(|| Sha256::of(&download.pin.file));
        store.temp_dir().join(format!("{key}.part"))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.file).write_all(bytes)?;
        locked(&self.hashing).as_mut().map_or(Ok(()), |hashing| hashing.write_all(bytes))
    }

    pub fn clear(&self) -> io::Result<()> {
        self.file.set_len(0)?;
        *locked(&self.hashing) = Some(HashingWriter::new(io::sink()));
        Ok(())
    }

    /// The file's SHA-256 and size, if they are known without reading it.
    pub fn take_hash(&self) -> Option<(Sha256, u64)> {
        let (_, sha256, size) = locked(&self.hashing).take()?.finish();
        (size == self.len()).then_some((sha256, size))
    }

    /// An empty folder for pip or apt. Each is new, because a killed run's client may still be writing.
    pub fn client_folder(&self) -> io::Result<PathBuf> {
        fs_err::create_dir_all(self.client_folders())?;
        Ok(tempfile::tempdir_in(self.client_folders())?.keep())
    }

    fn client_folders(&self) -> PathBuf {
        self.path.with_extension("clients")
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        // `cache prune` removes anything left behind.
        let _ = std::fs::remove_dir_all(self.client_folders());
        // A finished download has moved into the cache, and another build may have reused its path.
        if self.len() == 0 && is_at(&self.file, &self.path) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}
