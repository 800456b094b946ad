//! A clean view: a copy of a folder's sources, which one job sees in the folder's place.

mod git;
mod sources;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::job::{Mount, MountKind};
use super::signals::{Signalled, Tracked};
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

    /// For the mounts below `place`, where the job sees the view. An engine would make them as root,
    /// and Apptainer not at all.
    pub(super) fn make_mount_points(&self, place: &Path, mounts: &[Mount]) -> Result<()> {
        for Mount { kind, source, target, .. } in mounts {
            let Ok(inside) = Path::new(target).strip_prefix(place) else { continue };
            let point = self.path().join(inside);
            let leads_out = inside.iter().any(|part| part == "..")
                || inside.ancestors().any(|part| self.path().join(part).is_symlink());
            if leads_out || point.exists() {
                continue;
            }
            if *kind == MountKind::Bind && source.as_ref().is_some_and(|it| !Path::new(it).is_dir()) {
                point.parent().map(fs_err::create_dir_all).transpose()?;
                fs_err::write(point, "")?;
            } else {
                fs_err::create_dir_all(point)?;
            }
        }
        Ok(())
    }
}

impl Signalled for Folder {
    fn signal(&self, _: i32) {}

    fn remove(&self) {
        // Under another name, it gets no more files from a copy that is under way.
        let _ = std::fs::rename(&self.files, self.scratch.join("removed"));
        let _ = cache::remove(&self.scratch);
    }
}
