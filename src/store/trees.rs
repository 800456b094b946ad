//! Layers unpacked into folders, for the runners that have no store of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use super::blobs::{Store, note_use};
use super::scratch::Scratch;
use crate::model::{ImagePath, Sha256};

/// Written last and removed first, so a tree that has it is whole.
pub(super) const CONTENTS: &str = "contents.json";
const FILES: &str = "files";

/// An unpacked layer in the cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredTree {
    pub files: PathBuf,
    pub contents: TreeContents,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TreeContents {
    pub bytes: u64,
    /// What the layer deletes from those below. Whiteouts are not kept as files, since NFS has no form for them.
    pub deletions: BTreeSet<ImagePath>,
    /// The hash of its `Checksums`.
    pub fingerprint: Sha256,
}

/// The CRC-32 of each file's content and each link's target, and zero for a folder.
pub type Checksums = BTreeMap<ImagePath, u32>;

/// A tree being written. Dropped unfinished, it leaves nothing behind.
pub struct NewTree(Scratch);

impl NewTree {
    pub fn files(&self) -> PathBuf {
        self.0.join("tree").join(FILES)
    }
}

impl Store {
    /// The tree of the layer with this diff ID. Asking counts as using it, when the cache is pruned.
    pub fn tree(&self, diff_id: Sha256) -> Option<StoredTree> {
        let folder = self.tree_folder(diff_id);
        let tree = StoredTree::at(&folder)?;
        note_use(&folder.join(CONTENTS), SystemTime::now());
        Some(tree)
    }

    pub fn new_tree(&self) -> Result<NewTree> {
        let tree = NewTree(self.scratch()?);
        self.writing(fs_err::create_dir_all(tree.files()))?;
        // A layer's /tmp is open to all, and must not be so to this machine's other users.
        self.writing(rustix::fs::chmod(tree.files(), rustix::fs::Mode::RWXU).map_err(Into::into))?;
        Ok(tree)
    }

    /// Publishes a tree, unless another command has been quicker.
    pub fn commit_tree(
        &self,
        NewTree(scratch): NewTree,
        diff_id: Sha256,
        contents: &TreeContents,
    ) -> Result<()> {
        let _open = self.gate.read();
        let (made, folder) = (scratch.join("tree"), self.tree_folder(diff_id));
        self.writing(fs_err::write(made.join(CONTENTS), serde_json::to_vec(contents)?))?;
        self.writing(fs_err::create_dir_all(self.tree_dir()))?;
        if folder.exists() && self.tree(diff_id).is_none() {
            // What an interrupted removal has left. Another command may be moving it too.
            let _ = std::fs::rename(&folder, scratch.join("damaged"));
        }
        match fs_err::rename(made, folder) {
            Err(_) if self.tree(diff_id).is_some() => Ok(()),
            renamed => self.writing(renamed),
        }
    }

    /// All that the cache keeps lies in these.
    pub fn folders(&self) -> [PathBuf; 2] {
        [self.root.clone(), self.root.with_file_name("trees")]
    }

    /// Beside `v1`, since the `cache prune` of 0.1.0 would remove some of a tree's files and leave others.
    pub(super) fn tree_dir(&self) -> PathBuf {
        self.root.with_file_name("trees").join("v1")
    }

    /// A user namespace knows one user and one group, and cannot change the files of another.
    pub(super) fn tree_folder(&self, diff_id: Sha256) -> PathBuf {
        self.tree_dir().join(format!("{diff_id}.{}.{}", geteuid().as_raw(), getegid().as_raw()))
    }
}

impl StoredTree {
    pub(super) fn at(folder: &Path) -> Option<Self> {
        let contents = serde_json::from_slice(&std::fs::read(folder.join(CONTENTS)).ok()?).ok()?;
        Some(Self { files: folder.join(FILES), contents })
    }

    /// Every path in it, each folder before what it holds.
    pub fn walk(&self) -> impl Iterator<Item = Result<(ImagePath, walkdir::DirEntry)>> {
        walkdir::WalkDir::new(&self.files).min_depth(1).into_iter().map(|entry| {
            let entry = entry.map_err(io::Error::from)?;
            Ok((ImagePath::new(entry.path().strip_prefix(&self.files)?.as_os_str().as_bytes())?, entry))
        })
    }

    /// Reads every file to see that the tree is as it was unpacked.
    pub(super) fn is_intact(&self) -> Result<bool> {
        let mut checksums = Checksums::new();
        for found in self.walk() {
            let (path, entry) = found?;
            let mut checksum = flate2::CrcWriter::new(io::sink());
            if entry.file_type().is_symlink() {
                io::copy(&mut entry.path().read_link()?.as_os_str().as_bytes(), &mut checksum)?;
            } else if entry.file_type().is_file() {
                io::copy(
                    &mut BufReader::with_capacity(256 << 10, std::fs::File::open(entry.path())?),
                    &mut checksum,
                )?;
            }
            checksums.insert(path, checksum.crc().sum());
        }
        Ok(Sha256::of_json(&checksums)? == self.contents.fingerprint)
    }
}
