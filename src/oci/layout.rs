//! Adds images to an OCI layout folder.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use oci_spec::image::{Descriptor, ImageIndex};
use rayon::prelude::*;

use super::copy::{
    BLOB_FOLDER, INDEX_FILE, MARKER, MARKER_FILE, TEMP_PREFIX, blob_name, empty_index, temp_file,
};
use super::image::{Image, canonical_json, digest_of};
use super::name::{self, Name};
use crate::model::Sha256;

/// Adds `image` to the layout in `dir`, which is made if need be, and keeps its other images.
/// `index.json` is replaced last, so a reader or a killed run sees the old state or the new.
pub fn write_layout(image: &Image, dir: &Path, names: &[String]) -> Result<()> {
    let names = Name::parse_all(names)?;
    add(image, dir, &names).with_context(|| format!("cannot write the OCI layout {}", dir.display()))
}

fn add(image: &Image, dir: &Path, names: &[Name]) -> Result<()> {
    let blobs = image.all_blobs()?;
    fs_err::create_dir_all(dir)?;
    // The lock keeps concurrent writers from losing each other's tags.
    let lock = std::fs::File::open(dir)?;
    lock.lock()?;
    prepare(dir)?;
    let mut index = read_index(dir)?;
    blobs.par_iter().try_for_each(|blob| add_blob(image, blob, dir))?;
    let mut entries = index.manifests().clone();
    name::list(&mut entries, &image.root, names);
    index.set_manifests(entries);
    replace(dir, INDEX_FILE, &canonical_json(&index)?)
}

/// Refuses a folder that holds files and is no layout.
pub fn check_folder(dir: &Path) -> Result<()> {
    for entry in fs_err::read_dir(dir)? {
        let name = entry?.file_name();
        ensure!(
            name.to_string_lossy().starts_with(TEMP_PREFIX)
                || name == "lost+found"
                || dir.join(MARKER_FILE).exists(),
            "{} holds {name:?} and is no layout; choose a new or empty folder",
            dir.display()
        );
    }
    Ok(())
}

/// Makes an empty folder a layout, and clears what a killed run left in one.
fn prepare(dir: &Path) -> Result<()> {
    check_folder(dir)?;
    for entry in fs_err::read_dir(dir)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(TEMP_PREFIX) {
            fs_err::remove_file(entry.path())?;
        }
    }
    if !dir.join(MARKER_FILE).exists() {
        replace(dir, MARKER_FILE, MARKER)?;
    }
    Ok(fs_err::create_dir_all(dir.join(BLOB_FOLDER))?)
}

pub fn read_index(dir: &Path) -> Result<ImageIndex> {
    match fs_err::read(dir.join(INDEX_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(empty_index()),
        read => serde_json::from_slice(&read?)
            .context("its index.json is damaged; delete that file to start again with no tags"),
    }
}

/// Adds a blob as a hard link to the cache's file if possible, or else as a copy.
fn add_blob(image: &Image, blob: &Descriptor, dir: &Path) -> Result<()> {
    let target = dir.join(blob_name(blob)?);
    let is_there = || anyhow::Ok(Sha256::of_file(&target).ok() == Some((digest_of(blob)?, blob.size())));
    if image.blobs.cached_path(blob).is_none() && is_there()? {
        return Ok(());
    }
    image.blobs.pull_into_cache(blob)?;
    if let Some(cached) = image.blobs.cached_path(blob) {
        let identity = |path: &Path| fs_err::metadata(path).map(|file| (file.dev(), file.ino()));
        if identity(&target).ok() == Some(identity(&cached)?) {
            return Ok(());
        }
        let link = |temp: &Path| std::fs::hard_link(&cached, temp);
        if let Ok(link) = tempfile::Builder::new().prefix(TEMP_PREFIX).make_in(dir, link) {
            return Ok(link.persist(target).map_err(|failed| failed.error)?);
        }
    }
    if !is_there()? {
        let mut copy = temp_file(dir)?;
        image.copy_blob(blob, copy.as_file_mut())?;
        copy.persist(target).map_err(|failed| failed.error)?;
    }
    Ok(())
}

fn replace(dir: &Path, name: &str, content: &[u8]) -> Result<()> {
    let mut file = temp_file(dir)?;
    file.write_all(content)?;
    file.persist(dir.join(name)).map_err(|failed| failed.error)?;
    Ok(())
}
