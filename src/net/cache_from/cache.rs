//! The cache as one build sees it: with the records and layers of `--cache-from` behind its own.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use oci_spec::image::Descriptor;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::earlier::CacheImage;
use super::records::{RecordKind, Records};
use crate::cache::{Check, Store};
use crate::model::{ImagePath, Sha256};
use crate::net::registry::{self, Referrer};
use crate::oci::layer::{self, LayerFiles};
use crate::oci::{self, Blobs, Layer};
use crate::util::locked;

/// Clones share what they have borrowed and noted.
#[derive(Clone)]
pub struct BuildCache {
    store: Arc<Store>,
    remote: Option<Arc<RemoteCache>>,
    /// Every record that was read or written, if they are to be pushed.
    used: Option<Arc<Mutex<Records>>>,
    needs_bytes: bool,
}

struct RemoteCache {
    earlier: CacheImage,
    /// Whether a record of the image was read. Every later layer may depend on that record.
    is_used: AtomicBool,
    /// The layers that count as cached but are not on disk, each with its descriptor if the image has it.
    absent: Mutex<BTreeMap<Sha256, Option<Descriptor>>>,
}

/// A layer's bytes are needed, but `--cache-from` has only its record.
#[derive(Debug)]
pub struct NotInImage;

impl fmt::Display for NotInImage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a layer is neither in the cache nor in the image of --cache-from")
    }
}

impl BuildCache {
    pub fn new(store: &Arc<Store>) -> Self {
        Self { store: store.clone(), remote: None, used: None, needs_bytes: true }
    }

    pub fn with_remote(self, earlier: CacheImage) -> Self {
        let remote = RemoteCache { earlier, is_used: AtomicBool::new(false), absent: Mutex::default() };
        Self { remote: Some(Arc::new(remote)), ..self }
    }

    /// Keeps what `referrer` needs.
    pub fn collecting_records(self) -> Self {
        Self { used: Some(Arc::default()), ..self }
    }

    /// For layers that are only looked at: a borrowed record will do, even if the image lacks its layer.
    pub fn metadata_only(&self) -> Self {
        Self { needs_bytes: false, ..self.clone() }
    }

    pub fn collects_records(&self) -> bool {
        self.used.is_some()
    }

    pub fn has_used_remote(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.is_used.load(Ordering::SeqCst))
    }

    pub fn record<T: Serialize + DeserializeOwned>(&self, kind: RecordKind, key: Sha256) -> Option<T> {
        let borrowed = || {
            let remote = self.remote.as_ref()?;
            let made_here = || self.store.record(kind.folder(), remote.key_apart(key));
            let record = remote.earlier.records.get(kind, key).or_else(made_here)?;
            remote.is_used.store(true, Ordering::SeqCst);
            Some(record)
        };
        self.store
            .record(kind.folder(), key)
            .or_else(borrowed)
            .inspect(|record| self.collect(kind, key, record))
    }

    /// Once a remote record has been used, new records get keys that only the same `--cache-from` finds.
    pub fn put_record(&self, kind: RecordKind, key: Sha256, record: &impl Serialize) -> Result<()> {
        self.collect(kind, key, record);
        let remote = self.remote.as_ref().filter(|_| self.has_used_remote());
        self.store.put_record(kind.folder(), remote.map_or(key, |remote| remote.key_apart(key)), record)
    }

    /// For a record that the store has been given directly.
    pub fn collect(&self, kind: RecordKind, key: Sha256, record: &impl Serialize) {
        self.used.iter().for_each(|used| locked(used).insert(kind, key, record));
    }

    /// Whether the layer is on disk, or can be pulled under this name when it is opened.
    pub fn holds(&self, layer: &Layer, name: &str, check: Check) -> bool {
        if self.store.holds(layer.digest, check) {
            return true;
        }
        let Some(remote) = &self.remote else { return false };
        let blob = remote.earlier.has(layer).then(|| oci::titled(layer.descriptor(), name));
        if blob.is_some() {
            registry::remember(&self.store, layer.digest, &remote.earlier.reference);
        } else if self.needs_bytes {
            return false;
        }
        locked(&remote.absent).insert(layer.digest, blob);
        true
    }

    /// The noted records, to be attached to `image`.
    pub fn referrer(&self, image: &Descriptor) -> Option<Result<Referrer>> {
        self.used.as_ref().map(|used| locked(used).referrer(image))
    }
}

impl RemoteCache {
    fn key_apart(&self, key: Sha256) -> Sha256 {
        Sha256::of(format!("{key} from {} {}", self.earlier.reference.name(), self.earlier.digest()))
    }
}

impl Blobs for BuildCache {
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>> {
        self.pull_into_cache(blob)?;
        Blobs::open(&*self.store, blob)
    }

    fn pull_into_cache(&self, blob: &Descriptor) -> Result<()> {
        let (Some(remote), digest) = (&self.remote, oci::digest_of(blob)?) else { return Ok(()) };
        let Some(named) = locked(&remote.absent).get(&digest).cloned() else { return Ok(()) };
        if !self.store.holds(digest, Check::Hash) {
            remote.earlier.pull(&named.context(NotInImage)?, &self.store)?;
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
        content.to_str().iter().for_each(|text| self.collect(RecordKind::File, key, text));
        Ok(content)
    }
}
