//! A build's cache: the local store first, and then the records and layers of `--cache-from`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use oci_spec::image::Descriptor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::image::CacheImage;
use super::records::{RecordKind, Records};
use crate::cache::{Check, Store};
use crate::model::{ImagePath, Sha256};
use crate::net::registry::{self, Referrer};
use crate::oci::layer::{self, LayerFiles};
use crate::oci::{self, Blobs, Layer};
use crate::util::locked;

/// Clones share the remote cache and the collected records.
#[derive(Clone)]
pub struct BuildCache {
    store: Arc<Store>,
    remote: Option<Arc<RemoteCache>>,
    /// Every record that was read or written, if they are to be pushed.
    collected: Option<Arc<Mutex<Records>>>,
    needs_bytes: bool,
}

struct RemoteCache {
    image: CacheImage,
    /// Whether a record of the image was read. Every later layer may depend on that record.
    is_used: AtomicBool,
    /// The layers that count as cached but are not on disk, each with its descriptor if the image has it.
    absent: Mutex<BTreeMap<Sha256, Option<Descriptor>>>,
}

/// A layer's bytes are needed, but `--cache-from` has only its record.
#[derive(Debug, thiserror::Error)]
#[error("a layer is neither in the cache nor in the image of --cache-from")]
pub struct NotInImage;

impl BuildCache {
    pub fn new(store: &Arc<Store>) -> Self {
        Self { store: store.clone(), remote: None, collected: None, needs_bytes: true }
    }

    pub fn with_remote(self, image: CacheImage) -> Self {
        let remote = RemoteCache { image, is_used: AtomicBool::new(false), absent: Mutex::default() };
        Self { remote: Some(Arc::new(remote)), ..self }
    }

    /// Collects every record that is read or written, for `referrer`.
    pub fn collecting_records(self) -> Self {
        Self { collected: Some(Arc::default()), ..self }
    }

    /// A cache for callers that read no layer: a remote record counts even if the image lacks its layer.
    pub fn metadata_only(&self) -> Self {
        Self { needs_bytes: false, ..self.clone() }
    }

    pub fn collects_records(&self) -> bool {
        self.collected.is_some()
    }

    pub fn has_used_remote(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.is_used.load(Ordering::SeqCst))
    }

    pub fn record<T: Serialize + DeserializeOwned>(&self, kind: RecordKind, key: Sha256) -> Option<T> {
        let from_remote = || {
            let remote = self.remote.as_ref()?;
            let derived = || self.store.record(kind.folder(), remote.scoped_key(key));
            let record = remote.image.records.get(kind, key).or_else(derived)?;
            remote.is_used.store(true, Ordering::SeqCst);
            Some(record)
        };
        let record = self.store.record(kind.folder(), key).or_else(from_remote)?;
        self.collect(kind, key, &record);
        Some(record)
    }

    /// Once a remote record has been used, new records get keys that only the same `--cache-from` finds.
    pub fn put_record(&self, kind: RecordKind, key: Sha256, record: &impl Serialize) -> Result<()> {
        self.collect(kind, key, record);
        let remote = self.remote.as_ref().filter(|_| self.has_used_remote());
        self.store.put_record(kind.folder(), remote.map_or(key, |remote| remote.scoped_key(key)), record)
    }

    /// Collects a record that was read from or written to the store directly.
    pub fn collect(&self, kind: RecordKind, key: Sha256, record: &impl Serialize) {
        if let Some(collected) = &self.collected {
            locked(collected).insert(kind, key, record);
        }
    }

    /// Whether the layer is on disk, or can be pulled under this name when it is opened.
    pub fn holds(&self, layer: &Layer, name: &str, check: Check) -> bool {
        if self.store.holds(layer.digest, check) {
            return true;
        }
        let Some(remote) = &self.remote else { return false };
        let blob = remote.image.has(layer).then(|| oci::titled(layer.descriptor(), name));
        if blob.is_some() {
            registry::remember(&self.store, layer.digest, &remote.image.reference);
        } else if self.needs_bytes {
            return false;
        }
        locked(&remote.absent).insert(layer.digest, blob);
        true
    }

    /// The collected records, to be attached to `image`.
    pub fn referrer(&self, image: &Descriptor) -> Option<Result<Referrer>> {
        self.collected.as_ref().map(|collected| locked(collected).referrer(image))
    }
}

impl RemoteCache {
    fn scoped_key(&self, key: Sha256) -> Sha256 {
        Sha256::of(format!("{key} from {} {}", self.image.reference.name(), self.image.digest()))
    }
}

impl Blobs for BuildCache {
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>> {
        self.pull_into_cache(blob)?;
        Blobs::open(&*self.store, blob)
    }

    fn pull_into_cache(&self, blob: &Descriptor) -> Result<()> {
        let (Some(remote), digest) = (&self.remote, oci::digest_of(blob)?) else { return Ok(()) };
        let Some(titled) = locked(&remote.absent).get(&digest).cloned() else { return Ok(()) };
        if !self.store.holds(digest, Check::Hash) {
            remote.image.pull(&titled.context(NotInImage)?, &self.store)?;
        }
        locked(&remote.absent).remove(&digest);
        Ok(())
    }

    fn cached_path(&self, blob: &Descriptor) -> Option<PathBuf> {
        let digest = oci::digest_of(blob).ok()?;
        let is_absent =
            self.remote.as_ref().is_some_and(|remote| locked(&remote.absent).contains_key(&digest));
        self.store.cached_path(blob).filter(|_| !is_absent)
    }
}

impl LayerFiles for BuildCache {
    fn file(&self, layer: &Layer, path: &ImagePath) -> Result<Vec<u8>> {
        let key = layer::file_key(layer, path)?;
        if let Some(text) = self.record::<String>(RecordKind::File, key) {
            return Ok(text.into_bytes());
        }
        self.pull_into_cache(&layer.descriptor())?;
        let content = self.store.file(layer, path)?;
        if let Ok(text) = content.to_str() {
            self.collect(RecordKind::File, key, &text);
        }
        Ok(content)
    }
}
