//! Temporary folders, which are removed even if a job has changed their modes.

use std::fs::Permissions;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// A folder that only this user can enter, and that is removed when it is dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub(super) fn new_in(folder: &Path, prefix: &str) -> io::Result<Self> {
        let private = || Permissions::from_mode(0o700);
        let scratch =
            Self(tempfile::Builder::new().prefix(prefix).permissions(private()).tempdir_in(folder)?.keep());
        // A setgid parent passes on its group, which a user namespace does not map. `chown` fails only on
        // file systems without owners, where no group is passed on.
        let _ = std::os::unix::fs::chown(&*scratch, None, Some(rustix::process::getegid().as_raw()));
        fs_err::set_permissions(&*scratch, private())?;
        Ok(scratch)
    }
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The next command that gets the exclusive lock removes any leftover.
        let _ = remove(&self.0);
    }
}

/// Removes a file, or a folder with all that it holds. No link is followed.
pub fn remove(path: &Path) -> io::Result<()> {
    if !fs_err::symlink_metadata(path)?.is_dir() {
        return fs_err::remove_file(path);
    }
    fs_err::remove_dir_all(path).or_else(|_| {
        make_accessible(path)?;
        fs_err::remove_dir_all(path)
    })
}

fn make_accessible(top: &Path) -> io::Result<()> {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        fs_err::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in fs_err::read_dir(&folder)? {
            let entry = entry?;
            folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
        }
    }
    Ok(())
}
