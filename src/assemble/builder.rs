//! Finds layers in the cache, and keeps new ones there.

use std::sync::Arc;

use anyhow::Result;
use oci_spec::image::{Descriptor, MediaType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::role::LayerRole;
use crate::cache::{Check, Store};
use crate::model::{LayerForm, Sha256};
use crate::net::{Network, RecordKind};
use crate::oci::{self, Layer};

/// The kind of the records of layers that were made as trees. No other build reads them.
const TREE_LAYERS: &str = "tree-layers";

pub struct Builder<'a> {
    pub store: &'a Arc<Store>,
    pub network: Network<'a>,
    pub check: Check,
    /// The form that the plans ask for.
    pub form: LayerForm,
    /// Called from any thread with each layer and its name, unless the whole image is cached.
    pub on_layer: &'a (dyn Fn(&Layer, &str) + Sync),
}

/// The cached result of some inputs: their layer, if they give any files, and details such as warnings.
#[derive(Clone, Serialize, Deserialize)]
pub struct CachedLayer<T> {
    pub layer: Option<Layer>,
    pub detail: T,
    #[serde(skip)]
    pub fresh: bool,
}

impl Builder<'_> {
    pub(super) fn cached_layer<T: Serialize + DeserializeOwned>(
        &self,
        key: Sha256,
        name: &str,
    ) -> Option<CachedLayer<T>> {
        let cache = self.network.cache;
        let as_tree = self.form == LayerForm::Tree;
        let is_held = |made: &CachedLayer<T>| {
            let is_unpacked = |layer: &Layer| as_tree && self.store.tree(layer.diff_id).is_some();
            made.layer.iter().all(|layer| is_unpacked(layer) || cache.holds(layer, name, self.check))
        };
        let tree = as_tree.then(|| self.store.record(TREE_LAYERS, key)).flatten().filter(is_held);
        let made = tree.or_else(|| cache.record(RecordKind::Layers, key).filter(is_held))?;
        made.layer.iter().for_each(|layer| (self.on_layer)(layer, name));
        Some(made)
    }

    pub(super) fn put(&self, media_type: MediaType, document: &impl Serialize) -> Result<Descriptor> {
        let json = oci::canonical_json(document)?;
        let digest = Sha256::of(&json);
        if !self.store.holds_intact(digest) {
            self.store.put_blob(&json)?;
        }
        Ok(oci::describe(media_type, digest, json.len() as u64))
    }

    pub(super) fn keep<T: Serialize>(
        &self,
        key: Sha256,
        name: &str,
        layer: Option<Layer>,
        detail: T,
    ) -> Result<CachedLayer<T>> {
        let made = CachedLayer { layer, detail, fresh: true };
        match self.form {
            LayerForm::Blob => self.network.cache.put_record(RecordKind::Layers, key, &made)?,
            LayerForm::Tree => self.store.put_record(TREE_LAYERS, key, &made)?,
        }
        made.layer.iter().for_each(|layer| (self.on_layer)(layer, name));
        Ok(made)
    }

    /// For a layer that is too small to be worth looking up beforehand, and may well be what the cache had.
    pub(super) fn keep_unless_cached(&self, layer: Layer, role: &LayerRole) -> Result<CachedLayer<()>> {
        let (key, name) = (layer.digest, role.name());
        self.cached_layer(key, &name).map_or_else(|| self.keep(key, &name, Some(layer), ()), Ok)
    }
}
