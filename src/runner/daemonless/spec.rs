//! A job in which all defaults, users and paths are resolved.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::cache::StoredTree;
use crate::runner::step::Owners;

#[derive(Default, Serialize, Deserialize)]
pub struct Spec {
    /// The job's scratch folder, which holds only the archives. The path has no link in it.
    pub scratch: PathBuf,
    /// The lowest layer comes first.
    pub layers: Vec<StoredTree>,
    /// The tar files are unpacked at the root before the start.
    pub archives: Vec<PathBuf>,
    /// Each mount comes before the mounts inside it.
    pub mounts: Vec<Bind>,
    pub devices: Vec<PathBuf>,
    /// With an empty command, the job ends as soon as it is set up.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// The uid that the caller has in the job.
    pub uid: u32,
    pub gid: u32,
    /// Whether the caller is root, and keeps root's rights over other users' files.
    pub privileged: bool,
    pub own_network: bool,
    pub own_ipc: bool,
    pub shm_size: Option<u64>,
    pub hostname: Option<String>,
    pub terminal: bool,
    /// With this, the job's one user is root, and the sandbox imitates the others.
    pub fake_root: Option<Owners>,
    /// Whether calls that change owners and users succeed and do nothing. Unlike `fake_root`, this lets a debugger work.
    pub pretends_root: bool,
    /// A step sees no `/sys` and no umask of this machine, and its sandbox waits for requests.
    pub is_step: bool,
    /// The path is copied out if the command succeeds.
    pub collect: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    /// The source is a canonical path, or `None` for an empty folder.
    pub source: Option<PathBuf>,
    pub target: PathBuf,
    pub read_only: bool,
}

/// Writes a tar archive of a file or folder. The top entry is named by the path's last part.
pub fn write_tar(path: &Path, into: &mut dyn Write) -> io::Result<()> {
    let (mut archive, name) = (tar::Builder::new(into), path.file_name().unwrap_or_default());
    archive.follow_symlinks(false);
    archive.sparse(false);
    if fs_err::symlink_metadata(path)?.is_dir() {
        archive.append_dir_all(name, path)?;
    } else {
        archive.append_path_with_name(path, name)?;
    }
    archive.into_inner()?.flush()
}
