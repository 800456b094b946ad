//! Finds the layers that an engine already has. No API lists layers, so the engine's images are inspected.

use std::cmp::Reverse;

use anyhow::Result;
use bollard::query_parameters::ListImagesOptions;
use itertools::Itertools;
use oci_spec::image::{Descriptor, ImageManifest, MediaType};

use super::Engine;
use crate::model::ToolkitLabels;
use crate::oci::{self, Image, Name, Variant};

/// Inspecting an image costs one request.
const MAX_IMAGES_INSPECTED: usize = 64;
/// Sending this many bytes is quicker than inspecting more images.
const FEW_BYTES: u64 = 8 << 20;

impl Engine {
    /// Lists the layers that the engine lacks. If the engine does not answer, all layers are listed.
    pub(super) fn missing_layers(&self, image: &Image, variant: &Variant, names: &[Name]) -> Vec<Descriptor> {
        let mut missing = variant.manifest.layers().iter().enumerate().collect_vec();
        // The image that has the name now is the likeliest to share layers.
        let listed = std::iter::once_with(|| self.image_ids().unwrap_or_default()).flatten();
        for other in names.iter().map(Name::familiar).chain(listed).take(MAX_IMAGES_INSPECTED) {
            let shared = self.shared_with(&other, image, variant).unwrap_or_default();
            missing.retain(|(position, _)| !shared.contains(position));
            if missing.iter().map(|(_, layer)| layer.size()).fold(0, u64::saturating_add) <= FEW_BYTES {
                break;
            }
        }
        missing
            .into_iter()
            .map(|(_, layer)| layer.clone())
            .unique_by(|layer| layer.digest().to_string())
            .collect()
    }

    /// cudaimg's images come first; any other may be the base image.
    fn image_ids(&self) -> Result<Vec<String>> {
        let mut images = self.call(self.docker.list_images(None::<ListImagesOptions>))?;
        images.sort_by_cached_key(|image| {
            let labels = image.labels.clone().into_iter().collect();
            Reverse((ToolkitLabels::from_labels(&labels).is_some(), image.created))
        });
        Ok(images.into_iter().map(|image| image.id).collect())
    }

    /// Returns the positions in `variant` of the layers that the engine can reuse from its image `other`.
    fn shared_with(&self, other: &str, image: &Image, variant: &Variant) -> Result<Vec<usize>> {
        let Some(other) = self.inspect(other)? else { return Ok(Vec::new()) };
        if self.info.has_containerd_store {
            // Docker cannot save or push an image that lacks a blob, so the compressed digests must match.
            let theirs = cached_manifest(image, &other.id.unwrap_or_default())?;
            let has = |own: &Descriptor| theirs.layers().iter().any(|layer| layer.digest() == own.digest());
            return Ok(variant.manifest.layers().iter().positions(has).collect());
        }
        let theirs = other.root_fs.and_then(|root| root.layers).unwrap_or_default();
        let own = variant.config.rootfs().diff_ids().iter();
        Ok(if self.info.podman {
            own.positions(|diff_id| theirs.contains(diff_id)).collect()
        } else {
            // Docker's classic store knows a layer only on top of the same lower ones.
            (0..own.zip(&theirs).take_while(|(own, theirs)| own == theirs).count()).collect()
        })
    }
}

/// In containerd's store an image's ID is its manifest's digest, so the cache has the manifests of local builds.
fn cached_manifest(image: &Image, id: &str) -> Result<ImageManifest> {
    let manifest = oci::describe(MediaType::ImageManifest, id.parse()?, 0);
    anyhow::ensure!(image.blobs.cached_path(&manifest).is_some(), "the image is not from the cache");
    image.parse(&manifest)
}
