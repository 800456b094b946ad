//! Unpacks layers into a folder, and keeps every entry inside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Permissions;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, Timestamps};

use super::tree::{Tree, Whiteout};
use crate::cache::{self, Checksums, Store, StoredTree, TreeContents};
use crate::model::{HashingReader, ImagePath, LinkTarget, Sha256};
use crate::oci::entry::{Kind, Meta};
use crate::oci::tarball;

/// Links are followed in memory, as if the folder were the root, so the kernel never follows one.
/// Creating a path fails if it exists on disk but not in `tree`, as on a case-insensitive file system.
pub struct Unpacker {
    root: PathBuf,
    tree: Tree,
    checksums: Checksums,
    deletions: BTreeSet<ImagePath>,
    /// Folders and links get their times last, since each new entry changes its folder's.
    times: BTreeMap<ImagePath, SystemTime>,
    buffer: Vec<u8>,
}

/// Puts the tree of a layer in the cache, if its tar has the stated hash.
pub fn unpack(store: &Store, blob: impl Read, diff_id: Sha256) -> Result<()> {
    let (tree, mut tar) = (store.new_tree()?, HashingReader::new(tarball::decompress(blob)?));
    let mut unpacker = Unpacker::new(tree.files());
    unpacker.add_tar(&mut tar).map_err(|error| explain_full_disk(store, error))?;
    let (found, _) = tar.finish()?;
    ensure!(
        found == diff_id,
        "it is damaged: its content has the digest sha256:{found}, not sha256:{diff_id}"
    );
    store.commit_tree(tree, diff_id, &unpacker.finish()?)
}

pub(super) fn explain_full_disk(store: &Store, error: anyhow::Error) -> anyhow::Error {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    let full = kind.filter(|kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded));
    full.and_then(|kind| store.writing::<()>(Err(kind.into())).err()).unwrap_or(error)
}

impl Unpacker {
    /// `root` is an empty folder.
    pub fn new(root: PathBuf) -> Self {
        let (tree, checksums, deletions, times) = Default::default();
        Self { root, tree, checksums, deletions, times, buffer: vec![0; 256 << 10] }
    }

    /// Device nodes, pipes, owners and the setuid and setgid bits are left out.
    pub fn add_tar(&mut self, tar: &mut dyn Read) -> Result<()> {
        tarball::members(tar, &mut |path, member| {
            let Some(meta) = tarball::meta_of(member)?.filter(|_| !path.is_root()) else { return Ok(()) };
            let seconds = Duration::from_secs(member.header().mtime().unwrap_or(0));
            let time = SystemTime::UNIX_EPOCH.checked_add(seconds).unwrap_or(SystemTime::UNIX_EPOCH);
            self.add(&path, meta, time, member).map(drop).with_context(|| format!("unpacking /{path}"))
        })
    }

    /// Puts an unpacked layer on top, with hard links to its files.
    pub fn add_tree(&mut self, layer: &StoredTree) -> Result<()> {
        for deleted in &layer.contents.deletions {
            self.remove(deleted)?;
        }
        for found in layer.walk() {
            let (path, entry) = found?;
            let meta = if entry.file_type().is_dir() {
                Meta { mode: fs_err::symlink_metadata(entry.path())?.permissions().mode(), ..Meta::dir() }
            } else if entry.file_type().is_symlink() {
                Meta::symlink(LinkTarget::new(entry.path().read_link()?.as_os_str().as_bytes()))
            } else {
                let path = self.prepare_path(&path, &Meta::file(0, false))?;
                fs_err::hard_link(entry.path(), self.disk_path(&path))?;
                continue;
            };
            self.add(&path, meta, SystemTime::UNIX_EPOCH, &mut io::empty())?;
        }
        Ok(())
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn finish(self) -> Result<TreeContents> {
        for (path, time) in self.times.iter().filter(|(path, _)| self.tree.get(path).is_some()) {
            let time = time.duration_since(SystemTime::UNIX_EPOCH)?.try_into()?;
            let times = Timestamps { last_access: time, last_modification: time };
            rustix::fs::utimensat(CWD, self.disk_path(path), &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        let checksum = |path| self.checksums.get(path).copied().unwrap_or(0);
        let checksums: Checksums = self.tree.iter().map(|(path, _)| (path.clone(), checksum(path))).collect();
        Ok(TreeContents {
            bytes: self.tree.iter().map(|(_, node)| node.meta.size()).sum(),
            deletions: self.deletions,
            fingerprint: Sha256::of_json(&checksums)?,
            stamp: None,
        })
    }

    /// Returns the entry's checksum.
    pub(super) fn add(
        &mut self,
        path: &ImagePath,
        meta: Meta,
        time: SystemTime,
        body: &mut dyn Read,
    ) -> Result<u32> {
        if let Some(Whiteout::Delete(deleted) | Whiteout::Opaque(deleted)) =
            Whiteout::of(&self.tree.resolve_parent(path)?)
        {
            // The layer creates the folder again, so an opaque folder can count as deleted.
            self.make_folder(&self.tree.resolve(&path.parent())?)?;
            self.deletions.insert(ImagePath::new(deleted.as_bytes())?);
            return Ok(0);
        }
        let path = self.prepare_path(path, &meta)?;
        let disk_path = self.disk_path(&path);
        let checksum = match &meta.kind {
            Kind::Dir => {
                // The folder's owner must be able to fill and empty it.
                fs_err::set_permissions(disk_path, Permissions::from_mode(meta.mode & 0o1777 | 0o700))?;
                0
            }
            Kind::Symlink(target) => {
                fs_err::os::unix::fs::symlink(target.as_path(), disk_path)?;
                crc32fast::hash(&target.0)
            }
            Kind::Hardlink(first) => {
                let first = self.tree.resolve_parent(first)?;
                let node = self.tree.get(&first).filter(|node| first != path && node.meta.kind != Kind::Dir);
                let node =
                    node.with_context(|| format!("it is a hard link to /{first}, which the layer lacks"))?;
                // A hard link to a symbolic link is a symbolic link too.
                if matches!(node.meta.kind, Kind::Symlink(_)) {
                    self.tree.insert(path.clone(), node.clone());
                }
                fs_err::hard_link(self.disk_path(&first), disk_path)?;
                self.checksums.get(&first).copied().unwrap_or(0)
            }
            Kind::File { size } => {
                let mut file = fs_err::File::create_new(disk_path)?;
                let (mut checksum, mut written) = (crc32fast::Hasher::new(), 0);
                while let count @ 1.. = body.read(&mut self.buffer)? {
                    checksum.update(&self.buffer[..count]);
                    file.write_all(&self.buffer[..count])?;
                    written += count as u64;
                }
                ensure!(written == *size, "the layer ends within it");
                file.set_permissions(Permissions::from_mode(meta.mode & 0o777 | 0o400))?;
                file.file().set_modified(time)?;
                checksum.finalize()
            }
        };
        if matches!(meta.kind, Kind::Dir | Kind::Symlink(_)) {
            self.times.insert(path.clone(), time);
        }
        self.checksums.insert(path, checksum);
        Ok(checksum)
    }

    /// Creates the parents, removes any earlier entry, and returns the real path. A folder is created or kept.
    fn prepare_path(&mut self, path: &ImagePath, meta: &Meta) -> Result<ImagePath> {
        let path = self.tree.resolve_parent(path)?;
        self.make_folder(&path.parent())?;
        if meta.kind != Kind::Dir || !self.is_folder(&path) {
            self.remove(&path)?;
        }
        if meta.kind == Kind::Dir {
            self.make_folder(&path)?;
        } else {
            self.tree.insert(path.clone(), meta.clone().into());
        }
        Ok(path)
    }

    fn make_folder(&mut self, real: &ImagePath) -> Result<()> {
        if self.is_folder(real) {
            return Ok(());
        }
        for folder in real.prefixes() {
            if self.tree.get(&folder).is_none() {
                fs_err::create_dir(self.disk_path(&folder))?;
                fs_err::set_permissions(self.disk_path(&folder), Permissions::from_mode(0o755))?;
                self.checksums.remove(&folder);
                self.tree.insert(folder.clone(), Meta::dir().into());
            }
            ensure!(self.is_folder(&folder), "/{folder} is needed as a folder, but is a file");
        }
        Ok(())
    }

    fn remove(&mut self, real: &ImagePath) -> Result<()> {
        if real.is_root() {
            cache::remove(&self.root)?;
            fs_err::create_dir(&self.root)?;
        } else if self.tree.get(real).is_some() {
            cache::remove(&self.disk_path(real))?;
        }
        self.tree.remove(real);
        Ok(())
    }

    fn is_folder(&self, real: &ImagePath) -> bool {
        self.tree.get(real).is_some_and(|node| node.meta.kind == Kind::Dir)
    }

    fn disk_path(&self, real: &ImagePath) -> PathBuf {
        self.root.join(real.as_path())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::header;
    use super::*;
    use crate::util::seeded;

    /// `outside` stands for the absolute path of a folder beside the tree.
    fn entry() -> impl Strategy<Value = (String, u8, String)> {
        let target = r"(/|\.\./|\.\./\.\./|outside/)?(a|b|\.\.|\.|secret)?(/a|/secret|/\.\.)?";
        (r"(a|b|secret)(/(a|b|secret|\.wh\.a|\.wh\.\.\.|\.wh\.\.wh\.\.opq)){0,2}", 0..4_u8, target)
    }

    proptest! {
        #![proptest_config(seeded(400))]

        #[test]
        fn no_layer_reaches_outside_its_tree(entries in prop::collection::vec(entry(), 1..7)) {
            let top = tempfile::tempdir().unwrap();
            let (root, secret) = (top.path().join("root"), top.path().join("secret"));
            std::fs::create_dir(&root).unwrap();
            std::fs::write(&secret, "kept").unwrap();
            let mut tar = Vec::new();
            for (path, kind, target) in entries {
                let target = target.replace("outside", top.path().to_str().unwrap());
                let kind = match kind {
                    0 => Kind::Dir,
                    1 => Kind::File { size: 0 },
                    2 => Kind::Hardlink(ImagePath::lexical(&target)),
                    _ => Kind::Symlink(LinkTarget::new(target)),
                };
                tar.extend(header::encode(&ImagePath::new(path).unwrap(), &Meta { kind, ..Meta::dir() }, 0));
            }
            let mut unpacker = Unpacker::new(root);
            let _ = unpacker.add_tar(&mut tar.as_slice());
            prop_assert!(unpacker.deletions.iter().all(|path| path.parts().all(|part| part != b"..")));
            prop_assert_eq!(std::fs::read_dir(top.path()).unwrap().count(), 2);
            prop_assert_eq!(std::fs::read_to_string(&secret).unwrap(), "kept");
            prop_assert_eq!(std::os::unix::fs::MetadataExt::nlink(&secret.metadata().unwrap()), 1);
        }
    }
}
