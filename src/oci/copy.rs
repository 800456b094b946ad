//! Lists, names and copies an image's blobs, for both layouts and archives.

use std::collections::HashSet;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use oci_spec::image::{Descriptor, ImageIndex, ImageManifest, MediaType};
use tempfile::NamedTempFile;

use super::image::{DamagedBlob, Image, digest_of, is_index};
use crate::model::HashingWriter;
use crate::util::files;

pub const INDEX_FILE: &str = "index.json";
pub const MARKER_FILE: &str = "oci-layout";
pub const MARKER: &[u8] = br#"{"imageLayoutVersion":"1.0.0"}"#;
pub const BLOB_FOLDER: &str = "blobs/sha256";
pub const TEMP_PREFIX: &str = ".cudaimg-partial-";

/// A blob's path inside a layout or an archive.
pub fn blob_name(blob: &Descriptor) -> Result<String> {
    Ok(format!("{BLOB_FOLDER}/{}", digest_of(blob)?))
}

pub fn empty_index() -> ImageIndex {
    ImageIndex::default().set_media_type(Some(MediaType::ImageIndex)).clone()
}

pub fn temp_file(folder: &Path) -> io::Result<NamedTempFile> {
    files::scratch(folder, TEMP_PREFIX)
}

impl Image {
    /// Every blob of the image, without duplicates: indexes and manifests first, from the root down.
    pub fn all_blobs(&self) -> Result<Vec<Descriptor>> {
        let (mut documents, mut leaves) = (vec![self.root.clone()], Vec::new());
        let mut seen = HashSet::from([self.root.digest().to_string()]);
        let mut is_new = |blob: &Descriptor| seen.insert(blob.digest().to_string());
        let mut next = 0;
        while let Some(document) = documents.get(next) {
            if is_index(document) {
                let index: ImageIndex = self.parse(document)?;
                documents.extend(index.manifests().iter().filter(|child| is_new(child)).cloned());
            } else {
                let manifest: ImageManifest = self.parse(document)?;
                let parts = std::iter::once(manifest.config()).chain(manifest.layers());
                leaves.extend(parts.filter(|part| is_new(part)).cloned());
            }
            next += 1;
        }
        documents.extend(leaves);
        Ok(documents)
    }

    /// Copies a blob, which is checked against its digest unless it comes from the cache.
    pub fn copy_blob(&self, blob: &Descriptor, to: &mut impl Write) -> Result<()> {
        match self.blobs.cached_path(blob) {
            Some(_) => ensure_size(blob, io::copy(&mut self.reader(blob)?, to)?),
            None => self.copy_checked(blob, to),
        }
    }

    /// Copies a blob, and then fails with `DamagedBlob` if its digest does not match.
    pub fn copy_checked(&self, blob: &Descriptor, to: &mut impl Write) -> Result<()> {
        let mut hashing = HashingWriter::new(to);
        io::copy(&mut self.reader(blob)?, &mut hashing)?;
        let (_, found, size) = hashing.finish();
        let expected = digest_of(blob)?;
        ensure!(found == expected, DamagedBlob { expected, found });
        ensure_size(blob, size)
    }

    fn reader(&self, blob: &Descriptor) -> Result<impl Read> {
        Ok(BufReader::with_capacity(1 << 20, self.blobs.open(blob)?.take(blob.size())))
    }
}

fn ensure_size(blob: &Descriptor, size: u64) -> Result<()> {
    ensure!(size == blob.size(), "blob {} ends after {size} of its {} bytes", blob.digest(), blob.size());
    Ok(())
}
