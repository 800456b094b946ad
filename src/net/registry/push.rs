//! Pushing an image: blobs in parallel, then manifests, then referrers, and the tags last.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::{Receiver, Sender};
use itertools::Itertools;
use oci_spec::image::Descriptor;
use reqwest::Method;
use serde::Serialize;

use super::referrers::Referrer;
use super::repository::{Access, Repository, is_manifest_type};
use super::upload::{BlobOutcome, explain_push_error};
use super::{Client, mount_sources};
use crate::cache::Store;
use crate::model::Reference;
use crate::oci::{self, Blobs, Image};
use crate::util::locked;

/// Independent of the number of cores, because uploads wait on the network.
const PARALLEL_UPLOADS: usize = 5;
const MAX_MOUNT_TRIES: usize = 3;

type QueuedBlob = (Arc<dyn Blobs>, Descriptor);
/// The outcome and size of each blob.
type Outcomes = Vec<(BlobOutcome, u64)>;

/// A push in progress. Blobs upload in the background as they are added; `finish` writes the manifests.
pub struct Push {
    references: Vec<Reference>,
    targets: Arc<Targets>,
    queue: Sender<QueuedBlob>,
    queued: Mutex<HashSet<String>>,
    workers: Vec<JoinHandle<Result<Outcomes>>>,
}

struct Targets {
    repositories: Vec<Repository>,
    store: Arc<Store>,
    failed: AtomicBool,
}

/// Each blob counts once for each repository.
#[derive(Serialize)]
pub struct BlobCounts {
    pub uploaded: usize,
    pub uploaded_bytes: u64,
    pub mounted: usize,
    pub present: usize,
}

impl Client {
    /// Logs in to the repositories of `references`, so that a wrong name or password shows before a build.
    pub fn start_push(&self, references: &[Reference], store: &Arc<Store>) -> Result<Push> {
        let connect = |reference: &Reference| -> Result<Repository> {
            let repository = Repository::connect(&self.options, reference, Access::Push)?;
            let manifest = format!("manifests/{}", reference.target());
            repository.find(&repository.request(Method::HEAD, &manifest)?)?;
            Ok(repository)
        };
        let mut repositories = Vec::new();
        for reference in references.iter().unique_by(|reference| reference.name()) {
            let connected = connect(reference);
            repositories.push(connected.with_context(|| format!("cannot push to {}", reference.name()))?);
        }
        let targets =
            Arc::new(Targets { repositories, store: store.clone(), failed: AtomicBool::new(false) });
        let (queue, blobs) = crossbeam_channel::unbounded();
        let workers = std::iter::repeat_n((targets.clone(), blobs), PARALLEL_UPLOADS)
            .map(|(targets, blobs)| std::thread::spawn(move || targets.upload_all(blobs)))
            .collect();
        Ok(Push { references: references.to_vec(), targets, queue, queued: Mutex::default(), workers })
    }
}

impl Push {
    /// Queues a blob. `finish` reports any failure.
    pub fn add(&self, from: Arc<dyn Blobs>, blob: Descriptor) {
        if locked(&self.queued).insert(blob.digest().to_string()) {
            // The queue closes only when every worker has failed.
            let _ = self.queue.send((from, blob));
        }
    }

    /// Queues an image's blobs, largest first. `names` maps digests to the names shown in progress bars.
    pub fn add_image(&self, image: &Image, names: &HashMap<String, String>) -> Result<()> {
        let digest = oci::digest_of(&image.root)?;
        for reference in &self.references {
            ensure!(
                reference.digest.is_none_or(|named| named == digest),
                "cannot push to {reference}: the image's digest is sha256:{digest}; name a tag instead"
            );
        }
        let blobs = image.all_blobs()?.into_iter().filter(|blob| !is_manifest_type(blob.media_type()));
        for mut blob in blobs.sorted_by_key(|blob| Reverse(blob.size())) {
            if let Some(name) = names.get(blob.digest().as_ref()) {
                blob = oci::titled(blob, name);
            }
            self.add(image.blobs.clone(), blob);
        }
        Ok(())
    }

    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    /// Waits for the queued blobs, writes the manifests, attaches `referrers` and moves the tags. Also
    /// returns the attestations that were attached.
    pub fn finish(
        self,
        image: &Image,
        referrers: &[Arc<Referrer>],
    ) -> Result<(BlobCounts, Vec<Arc<Referrer>>)> {
        let mut documents = image.all_blobs()?;
        documents.retain(|blob| is_manifest_type(blob.media_type()));
        for referrer in referrers {
            referrer.parts().into_iter().for_each(|part| self.add(referrer.clone(), part.clone()));
        }
        drop(self.queue);
        let mut outcomes = Vec::new();
        for worker in self.workers {
            outcomes.extend(worker.join().map_err(|_| anyhow!("an upload ended unexpectedly"))??);
        }

        let mut attached = Vec::new();
        let put = |repository: &Repository, target: &str, document: &Descriptor| {
            explain_push_error(repository.put_manifest(target, document, &image.read(document)?), repository)
        };
        for repository in &self.targets.repositories {
            // A manifest must exist before the index that lists it.
            for document in documents.iter().rev() {
                put(repository, document.digest().as_ref(), document)?;
            }
            attached.extend(explain_push_error(repository.attach(referrers), repository)?);
        }
        for repository in &self.targets.repositories {
            for reference in self.references.iter().filter(|own| own.name() == repository.reference.name()) {
                put(repository, &reference.tag.clone().unwrap_or_else(|| reference.target()), &image.root)?;
            }
        }
        let sizes = |how| outcomes.iter().filter(move |(outcome, _)| *outcome == how).map(|(_, size)| size);
        let counts = BlobCounts {
            uploaded: sizes(BlobOutcome::Uploaded).count(),
            uploaded_bytes: sizes(BlobOutcome::Uploaded).sum(),
            mounted: sizes(BlobOutcome::Mounted).count(),
            present: sizes(BlobOutcome::Present).count(),
        };
        let attestations = attached.into_iter().filter(|referrer| !referrer.is_optional);
        Ok((counts, attestations.unique_by(|referrer| referrer.descriptor.digest().to_string()).collect()))
    }
}

impl Targets {
    /// Pushes each blob to one repository after another, so that the later ones can mount it.
    fn upload_all(&self, blobs: Receiver<QueuedBlob>) -> Result<Outcomes> {
        let mut outcomes = Vec::new();
        for (from, blob) in blobs.into_iter().take_while(|_| !self.failed.load(Ordering::Relaxed)) {
            for repository in &self.repositories {
                let pushed = explain_push_error(self.push_blob(&*from, &blob, repository), repository);
                let outcome = pushed.inspect_err(|_| self.failed.store(true, Ordering::Relaxed))?;
                outcomes.push((outcome, blob.size()));
            }
        }
        Ok(outcomes)
    }

    fn push_blob(&self, from: &dyn Blobs, blob: &Descriptor, to: &Repository) -> Result<BlobOutcome> {
        let digest = oci::digest_of(blob)?;
        let mount_from = mount_sources::candidates(&self.store, digest, &to.reference).take(MAX_MOUNT_TRIES);
        let outcome = to.put_blob(from, blob, &mount_from.collect_vec())?;
        mount_sources::remember(&self.store, digest, &to.reference);
        Ok(outcome)
    }
}
