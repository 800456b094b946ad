//! Files and folders on disk as a source of entries.

use std::fs::FileType;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::Store;
use crate::model::{ImagePath, LinkTarget, Local, Plan, Sha256};
use crate::oci::{Body, Entry, Kind, Meta, Visit};

/// A sorted list of files on disk. Owners and modes are normalised, so that neither the user nor the umask
/// affects an image.
pub struct Listing {
    root: PathBuf,
    items: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
    path: ImagePath,
    meta: Meta,
    /// The inode, mtime and ctime: any edit changes at least one.
    stamp: (u64, [i64; 4]),
    /// Whether the item describes the target of the link at its path.
    #[serde(skip)]
    is_followed: bool,
}

/// The action of a walk for one path.
pub enum WalkAction {
    Skip,
    Keep,
    /// Lists the link's target in place of the link.
    Follow,
    /// Lists this link with another target.
    Relink(LinkTarget),
}

impl Listing {
    /// Lists a file or a folder; `path` may be a link. Paths are relative to `path`, so the first entry has
    /// the root path.
    pub fn of(path: &Path) -> Result<Self> {
        Self::filtered(path, |_| true)
    }

    /// Lists the paths that `keep` accepts, and does not enter a folder that it refuses.
    pub fn filtered(path: &Path, keep: impl Fn(&ImagePath) -> bool) -> Result<Self> {
        Self::walk(path, |path, _| Ok(if keep(path) { WalkAction::Keep } else { WalkAction::Skip }))
    }

    /// Lists each path below the root as `choose` says.
    pub fn walk(
        path: &Path,
        mut choose: impl FnMut(&ImagePath, FileType) -> Result<WalkAction>,
    ) -> Result<Self> {
        let root = fs_err::canonicalize(path)?;
        let mut items = Vec::new();
        let mut pending = vec![(ImagePath::default(), WalkAction::Keep)];
        while let Some((path, action)) = pending.pop() {
            let on_disk = disk_path(&root, &path);
            let item = match action {
                WalkAction::Skip => continue,
                WalkAction::Keep => Item::of(path, &on_disk, false)?,
                WalkAction::Follow => Item::of(path, &on_disk, true)?,
                WalkAction::Relink(target) => {
                    Item { meta: Meta::symlink(target), ..Item::of(path, &on_disk, false)? }
                }
            };
            if item.meta.kind == Kind::Dir {
                for child in fs_err::read_dir(&on_disk)? {
                    let child = child?;
                    let path = item.path.join(child.file_name().as_bytes())?;
                    let action = choose(&path, child.file_type()?)?;
                    pending.push((path, action));
                }
            }
            items.push(item);
        }
        items.sort_by(|a, b| a.path.parts().cmp(b.path.parts()));
        Ok(Self { root, items })
    }

    /// Lists a local input of `plan` again, and fails if it has changed since it was planned.
    pub fn list_planned(
        plan: &Plan,
        input: Local,
        list: impl Fn(&Path) -> Result<Self>,
        store: &Store,
    ) -> Result<Self> {
        let path = plan.path_of(input)?;
        let listing = list(path)?;
        let is_same = listing.fingerprint(store)? == input.sha256;
        ensure!(is_same, "{} changed during the build; try again", path.display());
        Ok(listing)
    }

    /// Makes absolute links into this folder relative, so that the folder can be moved.
    pub fn with_relative_links(mut self) -> Result<Self> {
        for item in &mut self.items {
            let Kind::Symlink(target) = &mut item.meta.kind else { continue };
            let real = target.as_path().canonicalize().ok().filter(|_| target.as_path().is_absolute());
            if let Some(inside) = real.as_deref().and_then(|real| real.strip_prefix(&self.root).ok()) {
                *target = item.path.link_to(&ImagePath::new(inside.as_os_str().as_bytes())?);
            }
        }
        Ok(self)
    }

    pub fn retain(&mut self, keep: impl Fn(&ImagePath) -> bool) {
        self.items.retain(|item| keep(&item.path));
    }

    /// Removes the empty folders that `can_drop` accepts.
    pub fn drop_empty_folders(&mut self, can_drop: impl Fn(&ImagePath) -> bool) {
        let mut kept: Vec<Item> = Vec::new();
        for item in std::mem::take(&mut self.items).into_iter().rev() {
            let is_empty =
                item.meta.kind == Kind::Dir && kept.last().is_none_or(|next| next.path.parent() != item.path);
            if !is_empty || item.path.is_root() || !can_drop(&item.path) {
                kept.push(item);
            }
        }
        self.items = kept.into_iter().rev().collect();
    }

    pub fn entries(&self) -> impl Iterator<Item = (&ImagePath, &Meta)> {
        self.items.iter().map(|item| (&item.path, &item.meta))
    }

    pub fn on_disk(&self, path: &ImagePath) -> PathBuf {
        disk_path(&self.root, path)
    }

    /// The total size of the files.
    pub fn size(&self) -> u64 {
        self.items.iter().map(|item| item.meta.size()).sum()
    }

    pub fn read(&self, visit: Visit) -> Result<()> {
        for item in &self.items {
            let (path, meta) = (item.path.clone(), item.meta.clone());
            let Kind::File { size } = meta.kind else {
                visit(Entry { path, meta, body: Body::Empty })?;
                continue;
            };
            let mut content = fs_err::File::open(self.on_disk(&path))?.take(size);
            visit(Entry { path, meta, body: Body::Plain(&mut content) })?;
            self.check_unchanged(item)?;
        }
        Ok(())
    }

    /// A hash of the names, modes, links and contents.
    pub fn fingerprint(&self, store: &Store) -> Result<Sha256> {
        self.cached("fingerprints", store, || {
            let hashed =
                self.items.par_iter().map(|item| Ok((&item.path, &item.meta, self.content_hash(item)?)));
            Sha256::of_json(&hashed.collect::<Result<Vec<_>>>()?)
        })
    }

    /// Runs `find` on every file, and returns the findings. `kind` names the search in the cache.
    pub fn search<T: Serialize + DeserializeOwned + Send>(
        &self,
        kind: &str,
        store: &Store,
        find: fn(&Path) -> Result<Option<T>>,
    ) -> Result<Vec<(ImagePath, T)>> {
        self.cached(kind, store, || {
            let files = self.items.par_iter().filter(|item| matches!(item.meta.kind, Kind::File { .. }));
            let found = files
                .map(|item| Ok(find(&self.on_disk(&item.path))?.map(|found| (item.path.clone(), found))));
            found.filter_map(Result::transpose).collect()
        })
    }

    /// Caches a result of reading the files, until a size, a time or cudaimg's version changes.
    fn cached<T: Serialize + DeserializeOwned>(
        &self,
        kind: &str,
        store: &Store,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let key =
            Sha256::of_json(&(env!("CARGO_PKG_VERSION"), self.root.as_os_str().as_bytes(), &self.items))?;
        if let Some(result) = store.record(kind, key) {
            return Ok(result);
        }
        let result = compute()?;
        store.put_record(kind, key, &result)?;
        Ok(result)
    }

    fn content_hash(&self, item: &Item) -> Result<Option<Sha256>> {
        let Kind::File { .. } = item.meta.kind else { return Ok(None) };
        let (hash, _) = Sha256::of_file(&self.on_disk(&item.path))?;
        self.check_unchanged(item)?;
        Ok(Some(hash))
    }

    fn check_unchanged(&self, listed: &Item) -> Result<()> {
        let on_disk = self.on_disk(&listed.path);
        let now = Item::of(listed.path.clone(), &on_disk, listed.is_followed)?;
        let same = now.stamp == listed.stamp && now.meta == listed.meta;
        ensure!(same, "{} changed while it was being read; try again", on_disk.display());
        Ok(())
    }
}

impl Item {
    fn of(path: ImagePath, on_disk: &Path, is_followed: bool) -> Result<Self> {
        let stat = if is_followed { fs_err::metadata(on_disk) } else { fs_err::symlink_metadata(on_disk) }?;
        let meta = if stat.is_dir() {
            Meta::dir()
        } else if stat.is_file() {
            Meta::file(stat.len(), stat.mode() & 0o111 != 0)
        } else if stat.is_symlink() {
            let target = fs_err::read_link(on_disk).context("reading a link")?;
            Meta::symlink(LinkTarget::new(target.as_os_str().as_bytes()))
        } else {
            bail!("{} is a socket, pipe or device, which an image cannot hold", on_disk.display());
        };
        let times = [stat.mtime(), stat.mtime_nsec(), stat.ctime(), stat.ctime_nsec()];
        Ok(Self { path, meta, stamp: (stat.ino(), times), is_followed })
    }
}

/// Joins the paths. If the root is a single file, `join` alone would add a trailing slash.
fn disk_path(root: &Path, path: &ImagePath) -> PathBuf {
    if path.is_root() { root.to_owned() } else { root.join(path.as_path()) }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn sample(mode: u32) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("a")).unwrap();
        for name in ["a.txt", "a/z"] {
            fs::write(dir.path().join(name), name).unwrap();
            fs::set_permissions(dir.path().join(name), Permissions::from_mode(mode)).unwrap();
        }
        symlink("a", dir.path().join("link")).unwrap();
        dir
    }

    fn contents(path: &Path) -> Vec<String> {
        let mut seen = Vec::new();
        let mut visit = |entry: Entry| {
            seen.push(format!("{}={}", entry.path.clone(), String::from_utf8(entry.read_all()?)?));
            Ok(())
        };
        Listing::of(path).unwrap().read(&mut visit).unwrap();
        seen
    }

    #[test]
    fn a_folder_is_read_in_order_without_following_links() {
        let dir = sample(0o644);
        assert_eq!(contents(dir.path()), ["=", "a=", "a/z=a/z", "a.txt=a.txt", "link="]);
        assert_eq!(contents(&dir.path().join("link")), ["=", "z=a/z"]);
        assert_eq!(contents(&dir.path().join("a.txt")), ["=a.txt"]);
    }

    #[test]
    fn the_fingerprint_follows_contents_and_not_the_umask() {
        let cache = tempfile::tempdir().unwrap();
        let store = Store::open(cache.path()).unwrap();
        let of = |dir: &tempfile::TempDir| Listing::of(dir.path()).unwrap().fingerprint(&store).unwrap();
        let dir = sample(0o644);
        let first = of(&dir);
        assert_eq!(first, of(&sample(0o600)));
        assert_ne!(first, of(&sample(0o755)));
        fs::write(dir.path().join("a/z"), "other").unwrap();
        assert_ne!(first, of(&dir));
    }
}
