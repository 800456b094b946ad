//! Filling a folder that `--mirror` can name.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use tempfile::TempPath;

use super::check::Checked;
use super::disk_space;
use super::origin::Download;
use crate::model::Sha256;
use crate::util::report;

/// The temporary name of a copy. A fixed name lets the next run replace what a killed run left.
const UNFINISHED: &str = ".cudaimg.part";

/// The file by which a folder that `fetch` made is kept out of a project's `files` and sources.
const MARK: &str = ".cudaimg-mirror";

/// Creates the folder. A folder that holds other files already is not marked as a mirror.
pub fn create(folder: &Path) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    if fs_err::read_dir(folder)?.next().is_none() {
        fs_err::write(folder.join(MARK), "")?;
    }
    Ok(())
}

pub fn is_marked(folder: &Path) -> bool {
    folder.join(MARK).exists()
}

/// Copies each file to `folder` unless it is there already, and returns the copies.
pub fn fill(folder: &Path, downloads: &[Download], files: &[Checked]) -> Result<Vec<Checked>> {
    let lock = File::open(folder)?;
    // Network file systems cannot lock a folder. If two runs collide there, a build's checksum test finds the
    // damage.
    let _ = lock.lock();
    let in_folder =
        |(download, file): (&Download, &Checked)| Checked { path: folder.join(download.name()), ..*file };
    let copies = downloads.iter().zip(files).map(in_folder).collect_vec();
    let is_there = |copy: &Checked| Sha256::of_file(&copy.path).is_ok_and(|(found, _)| found == copy.sha256);
    let new = files.iter().zip(&copies).filter(|(_, copy)| !is_there(copy)).collect_vec();
    if let Some((_, other)) = new.iter().find(|(_, copy)| copy.path.exists()) {
        bail!(
            "{} is not the pinned file of that name; remove it, or give -o another folder",
            other.path.display()
        );
    }
    let bytes = new.iter().map(|(file, _)| file.size).sum();
    disk_space::require(folder, bytes, "-o")?;
    if !new.is_empty() {
        let progress = report::progress("Copying to", &folder.display().to_string(), Some(bytes));
        for (from, to) in new {
            let copied = copy(&from.path, &to.path);
            progress.inc(copied.with_context(|| format!("cannot write {}", to.path.display()))?);
        }
    }
    Ok(copies)
}

/// A hard link would let an edit of the copy change the cache.
fn copy(from: &Path, to: &Path) -> Result<u64> {
    to.parent().map(fs_err::create_dir_all).transpose()?;
    let unfinished = TempPath::try_from_path(to.with_file_name(UNFINISHED))?;
    let size = std::io::copy(&mut File::open(from)?, &mut File::create(&unfinished)?)?;
    unfinished.persist(to).map_err(|failure| failure.error)?;
    Ok(size)
}
