//! A clean view: a copy of a folder's sources, which one job sees in the folder's place.

mod sources;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::host::signals::{Signalled, Tracked};
use super::job::{Mount, MountKind, create_mount_point};
use crate::cache::{self, Scratch, Store};
pub use sources::Sources;

/// The copy is removed on drop, or when a signal ends the program.
pub struct View(Tracked<Folder>);

struct Folder {
    scratch: Scratch,
    files: PathBuf,
}

impl View {
    pub fn of(sources: &Sources, store: &Store) -> Result<Self> {
        let folder = Tracked::new(|| {
            let scratch = store.view_scratch()?;
            let files = fs_err::canonicalize(&*scratch)?.join("files");
            store.writing(fs_err::create_dir(&files))?;
            Ok(Folder { scratch, files })
        })?;
        sources.copy_to(&folder.files).context("cannot copy the folder; --in-place needs no copy")?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        &self.0.files
    }

    /// Creates the mount points below `place`, the view's path in the job. An engine would create them
    /// as root, and Apptainer not at all.
    pub(super) fn make_mount_points(&self, place: &Path, mounts: &[Mount]) -> Result<()> {
        for Mount { kind, source, target, .. } in mounts {
            let Ok(inside) = Path::new(target).strip_prefix(place) else { continue };
            let point = self.path().join(inside);
            let leads_out = inside.iter().any(|part| part == "..")
                || inside.ancestors().any(|part| self.path().join(part).is_symlink());
            if leads_out || point.exists() {
                continue;
            }
            let is_file =
                *kind == MountKind::Bind && source.as_ref().is_some_and(|path| !Path::new(path).is_dir());
            create_mount_point(&point, !is_file)?;
        }
        Ok(())
    }
}

impl Signalled for Folder {
    fn remove(&self) {
        // The rename stops a copy that is still under way from adding files.
        let _ = std::fs::rename(&self.files, self.scratch.join("removed"));
        let _ = cache::remove(&self.scratch);
    }
}
