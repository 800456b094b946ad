use std::ffi::OsString;
use std::fs::TryLockError;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::util::files;

const PARTIAL: &str = ".cudaimg-partial";

/// A folder that is written under another name, and appears only once it is complete.
pub struct NewFolder {
    destination: PathBuf,
    partial: PathBuf,
    /// An empty folder may be a mount point or somebody's working folder, so it is filled, not replaced.
    existed: bool,
    _lock: std::fs::File,
}

impl NewFolder {
    /// `destination` must be empty, or not exist.
    pub fn start(destination: &Path) -> Result<Self> {
        let destination = files::real_path(destination)?;
        let shown = destination.display();
        let existed = match fs_err::read_dir(&destination) {
            Ok(mut entries) => {
                let is_empty = entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == PARTIAL));
                ensure!(is_empty, "{shown} is not empty; name a new folder, or remove this one first");
                true
            }
            Err(error) if error.kind() == ErrorKind::NotFound && !destination.is_symlink() => false,
            Err(error) => {
                return Err(error).with_context(|| format!("{shown} cannot be used; name a new folder"));
            }
        };
        let mut name = OsString::from(".");
        name.extend([destination.file_name().unwrap_or_default(), PARTIAL.as_ref()]);
        let partial = if existed { destination.join(PARTIAL) } else { destination.with_file_name(name) };
        fs_err::create_dir_all(&partial)
            .with_context(|| format!("cannot write {shown}; choose another folder"))?;
        ensure!(!partial.is_symlink(), "{} is in the way; remove it", partial.display());

        let lock = fs_err::File::open(&partial)?.into_file();
        // Some network file systems have no locks, which is no reason to give up.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another cudaimg is writing {shown}");
        }
        let folder = Self { destination, partial, existed, _lock: lock };
        // A killed run may have left files here.
        if folder.path().exists() {
            fs_err::remove_dir_all(folder.path())?;
        }
        fs_err::create_dir(folder.path())?;
        Ok(folder)
    }

    /// The folder to write into until `finish`.
    pub fn path(&self) -> PathBuf {
        self.partial.join("content")
    }

    pub fn finish(self) -> Result<PathBuf> {
        if self.existed {
            for entry in fs_err::read_dir(self.path())? {
                let entry = entry?;
                fs_err::rename(entry.path(), self.destination.join(entry.file_name()))?;
            }
        } else {
            fs_err::rename(self.path(), &self.destination)?;
        }
        Ok(self.destination.clone())
    }
}

impl Drop for NewFolder {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.partial);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_folder_leaves_nothing_and_admits_one_writer() {
        let parent = tempfile::tempdir().unwrap();
        let folder = NewFolder::start(&parent.path().join("new")).unwrap();
        fs_err::write(folder.path().join("file"), "").unwrap();
        let second = NewFolder::start(&parent.path().join("new")).err().unwrap();
        assert!(second.to_string().contains("another cudaimg"));
        drop(folder);
        assert_eq!(parent.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn what_a_killed_run_left_is_not_published() {
        let destination = tempfile::tempdir().unwrap();
        fs_err::create_dir_all(destination.path().join(PARTIAL).join("content/stale")).unwrap();
        let folder = NewFolder::start(destination.path()).unwrap();
        fs_err::write(folder.path().join("file"), "").unwrap();
        let names = folder.finish().unwrap().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(names.collect::<Vec<_>>(), ["file"]);
    }
}
