//! Writes a tar that is both an OCI layout and what `docker save` used to write.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use oci_spec::image::{Descriptor, ImageManifest};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::copy::{
    BLOB_FOLDER, INDEX_FILE, MARKER, MARKER_FILE, TEMP_PREFIX, blob_name, empty_index, temp_file,
};
use super::entry::Meta;
use super::image::{Image, canonical_json};
use super::layer::header;
use super::name::{self, Name};
use crate::model::ImagePath;
use crate::util::first_bytes;

pub const DOCKER_MANIFEST_FILE: &str = "manifest.json";

/// An entry of `manifest.json`, which is all that Docker's classic store reads.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct DockerEntry {
    pub config: String,
    pub repo_tags: Option<Vec<String>>,
    pub layers: Vec<String>,
}

/// Streams the archive; the same image and names give the same bytes.
/// Docker's classic store allows one platform for a name, so the names go to the first platform.
pub fn write_archive(image: &Image, names: &[String], out: impl Write) -> Result<()> {
    let blobs = image.all_blobs()?;
    blobs.par_iter().try_for_each(|blob| image.blobs.pull_into_cache(blob))?;
    write(image, names, &blobs, false, out, Image::copy_blob)
}

/// Streams an archive with only these layers, for an engine that has the others. Each blob is hashed.
/// With `docker_only`, the archive has no index, so that Podman reads it in Docker's format.
pub fn write_thin_archive(
    image: &Image,
    names: &[String],
    layers: &[Descriptor],
    docker_only: bool,
    out: impl Write,
) -> Result<()> {
    let manifest: ImageManifest = image.parse(&image.root)?;
    let blobs = [&[image.root.clone(), manifest.config().clone()], layers].concat();
    write(image, names, &blobs, docker_only, out, Image::copy_checked)
}

fn write<W: Write>(
    image: &Image,
    names: &[String],
    blobs: &[Descriptor],
    docker_only: bool,
    out: W,
    copy: impl Fn(&Image, &Descriptor, &mut BufWriter<W>) -> Result<()>,
) -> Result<()> {
    let names = Name::parse_all(names)?;
    let mut entries = Vec::new();
    name::list(&mut entries, &image.root, &names);
    let documents = [
        (MARKER_FILE, MARKER.to_vec()),
        (INDEX_FILE, canonical_json(empty_index().set_manifests(entries))?),
        (DOCKER_MANIFEST_FILE, canonical_json(&docker_manifest(image, &names)?)?),
    ];
    let mut out = BufWriter::with_capacity(64 << 10, out);
    for (name, content) in
        documents.into_iter().filter(|(name, _)| !docker_only || *name == DOCKER_MANIFEST_FILE)
    {
        add_file(&mut out, name, content.len() as u64, |out| Ok(out.write_all(&content)?))?;
    }
    for folder in ["blobs", BLOB_FOLDER] {
        out.write_all(&header::encode(&ImagePath::new(folder)?, &Meta::dir(), 0))?;
    }
    for blob in blobs {
        add_file(&mut out, &blob_name(blob)?, blob.size(), |out| copy(image, blob, out))?;
    }
    out.write_all(header::END_OF_ARCHIVE)?;
    Ok(out.flush()?)
}

/// Whether an output of this name is an archive, and not a layout.
pub fn is_archive_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("tar"))
}

/// Whether a file starts as `write_archive` starts one. `docker save` and `tar` write other headers.
pub fn has_own_header(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    add_file(&mut start, MARKER_FILE, MARKER.len() as u64, |out| Ok(out.write_all(MARKER)?))?;
    Ok(first_bytes(fs_err::File::open(path)?, start.len() as u64)? == start)
}

/// Writes the archive to a file, which appears whole or not at all.
pub fn save_archive(image: &Image, names: &[String], path: &Path) -> Result<()> {
    let save = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().context("it is not a file name")?;
        fs_err::create_dir_all(folder)?;
        clear_abandoned(folder);
        let mut file = temp_file(folder)?;
        file.as_file().lock()?;
        write_archive(image, names, file.as_file_mut())?;
        file.persist(&path).map_err(|failed| failed.error)?;
        anyhow::Ok(())
    };
    save().with_context(|| format!("cannot write the archive {}", path.display()))
}

/// Removes the partial archives of killed runs. A running build locks its file before it writes.
fn clear_abandoned(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(TEMP_PREFIX)
            && entry.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
            && std::fs::File::open(entry.path()).is_ok_and(|file| file.try_lock_shared().is_ok())
        {
            // Another user's file cannot be removed.
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

fn docker_manifest(image: &Image, names: &[Name]) -> Result<Vec<DockerEntry>> {
    let mut repo_tags = Some(names.iter().map(Name::familiar).collect());
    let entry = |descriptor| {
        let manifest: ImageManifest = image.parse(&descriptor)?;
        let layers = manifest.layers().iter().map(blob_name).collect::<Result<_>>()?;
        Ok(DockerEntry { config: blob_name(manifest.config())?, repo_tags: repo_tags.take(), layers })
    };
    image.manifests()?.into_iter().map(entry).collect()
}

fn add_file<W: Write>(
    out: &mut W,
    name: &str,
    size: u64,
    body: impl FnOnce(&mut W) -> Result<()>,
) -> Result<()> {
    out.write_all(&header::encode(&ImagePath::new(name)?, &Meta::file(size, false), 0))?;
    body(out)?;
    Ok(out.write_all(header::padding(size))?)
}
