//! The image that `--cache-from` names.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::sync::Once;

use anyhow::{Context, Result, ensure};
use oci_spec::image::{Descriptor, Digest};

use super::records::{Records, VERSION};
use crate::cache::Store;
use crate::model::{Reference, Sha256};
use crate::net::registry::{self, Published};
use crate::oci::{self, Image, Layer};
use crate::util::report;

/// The limit for one manifest. Each version of cudaimg that pushed the image adds one referrer.
const MAX_REFERRERS_READ: usize = 16;
const MAX_PLATFORMS: usize = 3;

pub struct CacheImage {
    pub(super) reference: Reference,
    pub(super) records: Records,
    image: Image,
    /// The digest, size and diff ID of each layer, of all platforms.
    layers: BTreeSet<(Sha256, u64, Sha256)>,
    pull_notice: Once,
}

impl CacheImage {
    /// `None` if the registry has no such image. No layer is read.
    pub fn open(client: &registry::Client, reference: &Reference) -> Result<Option<Self>> {
        let Some(published) = client.find(reference)? else { return Ok(None) };
        let records = match records_of(&published, &published.image.root)? {
            Some(records) => Some(records),
            None => records_of_platforms(&published)?,
        };
        let records = records.with_context(|| {
            format!("it has no layer records of cudaimg {VERSION}, which a push of a recipe attaches")
        })?;
        let mut layers = BTreeSet::new();
        for variant in published.image.variants()? {
            for (blob, diff_id) in variant.manifest.layers().iter().zip(variant.config.rootfs().diff_ids()) {
                layers.insert((oci::digest_of(blob)?, blob.size(), diff_id.parse()?));
            }
        }
        let (reference, image) = (reference.clone(), published.image);
        Ok(Some(Self { reference, records, image, layers, pull_notice: Once::new() }))
    }

    pub(super) fn digest(&self) -> &Digest {
        self.image.root.digest()
    }

    pub(super) fn has(&self, layer: &Layer) -> bool {
        self.layers.contains(&(layer.digest, layer.size, layer.diff_id))
    }

    /// Copies a blob into the cache, which stores it under its computed hash.
    pub(super) fn pull(&self, blob: &Descriptor, store: &Store) -> Result<()> {
        self.pull_notice.call_once(|| {
            report::note(format_args!("Layers whose files are needed are pulled from {}.", self.reference));
        });
        let pull = || {
            let mut source = registry::progress("pulling", blob).wrap_read(self.image.blobs.open(blob)?);
            let (mut writer, mut buffer) = (store.blob_writer()?, vec![0; 256 << 10]);
            while let count @ 1.. = source.read(&mut buffer)? {
                store.writing(writer.write_all(&buffer[..count]))?;
            }
            let is_intact = store.commit(writer)? == (oci::digest_of(blob)?, blob.size());
            ensure!(is_intact, "the layer {} does not match its digest", blob.digest());
            Ok(())
        };
        pull().with_context(|| {
            format!("cannot take a layer from {} (without --cache-from it is built anew)", self.reference)
        })
    }
}

fn records_of(published: &Published, subject: &Descriptor) -> Result<Option<Records>> {
    let mut referrers = published.referrers(subject)?;
    referrers.retain(Records::are_in);
    let mut outcome = Ok(None);
    for referrer in referrers.iter().rev().take(MAX_REFERRERS_READ) {
        match Records::read(&published.image, referrer) {
            Ok(None) => {}
            Ok(records) => return Ok(records),
            // Another referrer may hold intact records.
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

/// Merges each platform's records, for an index that another tool made of separately pushed images.
fn records_of_platforms(published: &Published) -> Result<Option<Records>> {
    let mut all: Option<Records> = None;
    let mut manifests = published.image.manifests()?;
    manifests.retain(|manifest| manifest.digest() != published.image.root.digest());
    for manifest in manifests.into_iter().take(MAX_PLATFORMS) {
        if let Some(records) = records_of(published, &manifest)? {
            all.get_or_insert_default().extend(records);
        }
    }
    Ok(all)
}
