use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use oci_spec::image::{
    ANNOTATION_TITLE, Descriptor, ImageConfiguration, ImageIndex, ImageManifest, MediaType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cache::Store;
use crate::model::{Platform, Sha256};
use crate::util::first_bytes;

/// Registries refuse larger manifests, and configurations are of similar size.
pub(super) const MAX_DOCUMENT_BYTES: u64 = 8 << 20;
const MAX_INDEX_DEPTH: usize = 4;
/// The total over all of an image's indexes, which could list each other many times.
const MAX_INDEX_ENTRIES: usize = 1000;

/// A place that holds an image's blobs: the cache, a layout, an archive or a registry.
pub trait Blobs: Send + Sync {
    /// The stored bytes, unverified: the caller checks them against the digest.
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>>;

    /// The blob's file in the cache. The build has verified it, so an output may link to it.
    fn cached_path(&self, _blob: &Descriptor) -> Option<PathBuf> {
        None
    }

    /// Downloads a blob that `--cache-from` left in the registry, so that it has a `cached_path`.
    fn pull_into_cache(&self, _blob: &Descriptor) -> Result<()> {
        Ok(())
    }

    /// Reasons why an engine could load another image than `root` from this place.
    fn ambiguities(&self, _root: &Descriptor) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

impl Blobs for Store {
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(fs_err::File::open(self.blob_path(digest_of(blob)?))?))
    }

    fn cached_path(&self, blob: &Descriptor) -> Option<PathBuf> {
        Some(self.blob_path(digest_of(blob).ok()?))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("blob sha256:{expected} is damaged: its content has the digest sha256:{found}")]
pub struct DamagedBlob {
    pub(super) expected: Sha256,
    pub(super) found: Sha256,
}

/// A manifest or an index, and the place to read the rest from.
#[derive(Clone)]
pub struct Image {
    pub root: Descriptor,
    pub blobs: Arc<dyn Blobs>,
}

/// The image of one platform.
#[derive(Clone)]
pub struct Variant {
    pub descriptor: Descriptor,
    pub manifest: ImageManifest,
    pub config: ImageConfiguration,
}

impl Variant {
    /// The hash of each layer's tar, lowest first.
    pub fn diff_ids(&self) -> Result<Vec<Sha256>> {
        self.config.rootfs().diff_ids().iter().map(|diff_id| diff_id.parse()).collect()
    }
}

impl Image {
    /// A manifest, index or configuration, checked against its digest.
    pub fn read(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        let digest = blob.digest();
        ensure!(
            blob.size() <= MAX_DOCUMENT_BYTES,
            "{digest} is over the limit of 8 MiB for a manifest or configuration"
        );
        let content = first_bytes(self.blobs.open(blob)?, MAX_DOCUMENT_BYTES)?;
        let (expected, found) = (digest_of(blob)?, Sha256::of(&content));
        ensure!(found == expected, DamagedBlob { expected, found });
        Ok(content)
    }

    pub fn parse<T: DeserializeOwned>(&self, blob: &Descriptor) -> Result<T> {
        serde_json::from_slice(&self.read(blob)?)
            .with_context(|| format!("{} is not a valid {}", blob.digest(), blob.media_type()))
    }

    /// The descriptor of every image manifest, in the index's order.
    pub fn manifests(&self) -> Result<Vec<Descriptor>> {
        let documents = self.documents_below(&self.root, 0, &mut 0)?;
        Ok(documents.into_iter().filter(|document| !is_index(document)).collect())
    }

    pub(super) fn indexes(&self) -> Result<Vec<Descriptor>> {
        Ok(self.documents_below(&self.root, 0, &mut 0)?.into_iter().filter(is_index).collect())
    }

    pub fn variant(&self, descriptor: &Descriptor) -> Result<Variant> {
        let manifest: ImageManifest = self.parse(descriptor)?;
        let config = self.parse(manifest.config())?;
        Ok(Variant { descriptor: descriptor.clone(), manifest, config })
    }

    /// The image of every platform.
    pub fn variants(&self) -> Result<Vec<Variant>> {
        self.manifests()?.iter().map(|manifest| self.variant(manifest)).collect()
    }

    pub fn for_platform(&self, platform: Platform) -> Result<Variant> {
        let mut offered = Vec::new();
        for manifest in self.manifests()? {
            let arch = match manifest.platform() {
                Some(listed) => listed.architecture().clone(),
                None => self.variant(&manifest)?.config.architecture().clone(),
            };
            if arch == platform.oci_arch() {
                return self.variant(&manifest);
            }
            offered.push(format!("linux/{arch}"));
        }
        anyhow::bail!("the image has no {platform}, only {}", offered.iter().unique().join(", "))
    }

    fn documents_below(
        &self,
        descriptor: &Descriptor,
        depth: usize,
        entries: &mut usize,
    ) -> Result<Vec<Descriptor>> {
        if !is_index(descriptor) {
            return Ok(vec![descriptor.clone()]);
        }
        ensure!(
            depth < MAX_INDEX_DEPTH,
            "the image's indexes are nested deeper than the limit of {MAX_INDEX_DEPTH}"
        );
        let index: ImageIndex = self.parse(descriptor)?;
        *entries += index.manifests().len();
        ensure!(
            *entries <= MAX_INDEX_ENTRIES,
            "the image's indexes are over the limit of {MAX_INDEX_ENTRIES} entries"
        );
        let images = index.manifests().iter().filter(|child| is_image(child));
        let below = images.map(|child| self.documents_below(child, depth + 1, entries)).flatten_ok();
        std::iter::once(Ok(descriptor.clone())).chain(below).collect()
    }
}

/// BuildKit lists its attestations as images of the platform `unknown`.
pub(super) fn is_image(child: &Descriptor) -> bool {
    child.platform().as_ref().is_none_or(|platform| platform.os().to_string() != "unknown")
}

pub fn is_index(descriptor: &Descriptor) -> bool {
    let media_type = descriptor.media_type();
    *media_type == MediaType::ImageIndex
        || media_type.as_ref() == "application/vnd.docker.distribution.manifest.list.v2+json"
}

pub fn digest_of(blob: &Descriptor) -> Result<Sha256> {
    blob.digest().as_ref().parse()
}

pub fn describe(media_type: MediaType, digest: Sha256, size: u64) -> Descriptor {
    let digest: oci_spec::image::Digest = digest.prefixed().parse().expect("a SHA-256 is a valid digest");
    Descriptor::new(media_type, size, digest)
}

pub fn describe_bytes(media_type: MediaType, content: &[u8]) -> Descriptor {
    describe(media_type, Sha256::of(content), content.len() as u64)
}

/// Adds the name shown in progress bars.
pub fn titled(mut blob: Descriptor, title: &str) -> Descriptor {
    blob.set_annotations(Some([(ANNOTATION_TITLE.into(), title.into())].into()));
    blob
}

pub fn title_of(blob: &Descriptor) -> Option<&str> {
    blob.annotations().as_ref()?.get(ANNOTATION_TITLE).map(String::as_str)
}

/// JSON with sorted keys: `oci-spec` keeps labels and annotations in hash maps.
pub fn canonical_json(document: &impl Serialize) -> Result<Vec<u8>> {
    let mut value = serde_json::to_value(document)?;
    value.sort_all_objects();
    Ok(serde_json::to_vec(&value)?)
}
