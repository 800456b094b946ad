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
use super::upload::{Arrival, explain};
use super::{Client, places};
use crate::model::{Reference, locked};
use crate::oci::{self, Blobs, Image};
use crate::store::Store;

/// Uploads wait on the network, so their number does not follow the cores.
const PARALLEL_UPLOADS: usize = 5;
const MAX_MOUNT_TRIES: usize = 3;

type Job = (Arc<dyn Blobs>, Descriptor);
/// How each blob got there, and its size.
type Arrivals = Vec<(Arrival, u64)>;

/// A push under way. Blobs go up in the background as they are added; `finish` makes them an image.
pub struct Push {
    references: Vec<Reference>,
    targets: Arc<Targets>,
    queue: Sender<Job>,
    queued: Mutex<HashSet<String>>,
    workers: Vec<JoinHandle<Result<Arrivals>>>,
}

struct Targets {
    repositories: Vec<Repository>,
    store: Arc<Store>,
    failed: AtomicBool,
}

/// How a push's blobs got there, counted once for each repository.
#[derive(Serialize)]
pub struct Tally {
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
            repository
                .find(&repository.request(Method::HEAD, &format!("manifests/{}", reference.target()))?)?;
            Ok(repository)
        };
        let repositories = references.iter().unique_by(|reference| reference.name());
        let repositories = repositories
            .map(|reference| {
                connect(reference).with_context(|| format!("cannot push to {}", reference.name()))
            })
            .collect::<Result<_>>()?;
        let targets =
            Arc::new(Targets { repositories, store: store.clone(), failed: AtomicBool::new(false) });
        let (queue, jobs) = crossbeam_channel::unbounded();
        let workers = std::iter::repeat_n((targets.clone(), jobs), PARALLEL_UPLOADS)
            .map(|(targets, jobs)| std::thread::spawn(move || targets.work(jobs)))
            .collect();
        Ok(Push { references: references.to_vec(), targets, queue, queued: Mutex::default(), workers })
    }
}

impl Push {
    /// Starts on a blob. A failure shows in `finish`.
    pub fn add(&self, from: Arc<dyn Blobs>, blob: Descriptor) {
        if locked(&self.queued).insert(blob.digest().to_string()) {
            // The queue closes only when every worker has failed.
            let _ = self.queue.send((from, blob));
        }
    }

    /// Starts on all of an image's blobs, the largest first. Progress calls them by `names`, which go by digest.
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

    /// Waits for the blobs of an image that was added, attaches `referrers`, and moves the tags.
    /// Also gives the referrers that every repository took.
    pub fn finish(self, image: &Image, referrers: &[Arc<Referrer>]) -> Result<(Tally, Vec<Arc<Referrer>>)> {
        let mut documents = image.all_blobs()?;
        documents.retain(|blob| is_manifest_type(blob.media_type()));
        for referrer in referrers {
            referrer.parts().into_iter().for_each(|part| self.add(referrer.clone(), part.clone()));
        }
        drop(self.queue);
        let mut arrivals = Vec::new();
        for worker in self.workers {
            arrivals.extend(worker.join().map_err(|_| anyhow!("an upload ended unexpectedly"))??);
        }

        let mut accepted = referrers.to_vec();
        let put = |repository: &Repository, target: &str, document: &Descriptor| {
            explain(repository.put_manifest(target, document, &image.read(document)?), repository)
        };
        for repository in &self.targets.repositories {
            // An index comes after what it lists.
            for document in documents.iter().rev() {
                put(repository, document.digest().as_ref(), document)?;
            }
            let attached = explain(repository.attach(referrers), repository)?;
            accepted.retain(|referrer| attached.contains(&&referrer.descriptor));
        }
        for repository in &self.targets.repositories {
            for reference in self.references.iter().filter(|own| own.name() == repository.reference.name()) {
                put(repository, &reference.tag.clone().unwrap_or_else(|| reference.target()), &image.root)?;
            }
        }
        let sizes = |how| arrivals.iter().filter(move |(arrival, _)| *arrival == how).map(|(_, size)| size);
        let tally = Tally {
            uploaded: sizes(Arrival::Uploaded).count(),
            uploaded_bytes: sizes(Arrival::Uploaded).sum(),
            mounted: sizes(Arrival::Mounted).count(),
            present: sizes(Arrival::Present).count(),
        };
        Ok((tally, accepted))
    }
}

impl Targets {
    /// Takes each blob to the repositories in turn, so that the later ones can mount it.
    fn work(&self, jobs: Receiver<Job>) -> Result<Arrivals> {
        let mut arrivals = Vec::new();
        for (from, blob) in jobs.into_iter().take_while(|_| !self.failed.load(Ordering::Relaxed)) {
            for repository in &self.repositories {
                let delivered = explain(self.deliver(&*from, &blob, repository), repository);
                let arrival = delivered.inspect_err(|_| self.failed.store(true, Ordering::Relaxed))?;
                arrivals.push((arrival, blob.size()));
            }
        }
        Ok(arrivals)
    }

    fn deliver(&self, from: &dyn Blobs, blob: &Descriptor, to: &Repository) -> Result<Arrival> {
        let digest = oci::digest_of(blob)?;
        let neighbours = places::neighbours(&self.store, digest, &to.reference).take(MAX_MOUNT_TRIES);
        let arrival = to.put_blob(from, blob, &neighbours.collect_vec())?;
        places::remember(&self.store, digest, &to.reference);
        Ok(arrival)
    }
}
