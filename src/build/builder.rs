//! What every step of a build has at hand, and the cache of layers.

use std::sync::Arc;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::role::LayerRole;
use crate::model::Sha256;
use crate::net::{Network, RecordKind};
use crate::oci::Layer;
use crate::store::{Check, Store};

pub struct Builder<'a> {
    pub store: &'a Arc<Store>,
    pub network: Network<'a>,
    pub check: Check,
    /// Hears of each layer and its name as soon as it is made or found in the cache, from any thread.
    /// It hears nothing when the whole image is cached.
    pub on_layer: &'a (dyn Fn(&Layer, &str) + Sync),
}

/// A layer, or the knowledge that there is none, and what else its making yielded.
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
        let made: CachedLayer<T> = cache.record(RecordKind::Layers, key)?;
        made.layer.iter().all(|layer| cache.holds(layer, name, self.check)).then_some(())?;
        made.layer.iter().for_each(|layer| (self.on_layer)(layer, name));
        Some(made)
    }

    pub(super) fn keep<T: Serialize>(
        &self,
        key: Sha256,
        name: &str,
        layer: Option<Layer>,
        detail: T,
    ) -> Result<CachedLayer<T>> {
        let made = CachedLayer { layer, detail, fresh: true };
        self.network.cache.put_record(RecordKind::Layers, key, &made)?;
        made.layer.iter().for_each(|layer| (self.on_layer)(layer, name));
        Ok(made)
    }

    /// For the last layer, which is too small to be worth looking up beforehand, and may well be what the cache had.
    pub(super) fn keep_unless_cached(&self, layer: Layer) -> Result<CachedLayer<()>> {
        let (key, name) = (layer.digest, LayerRole::Settings.name());
        self.cached_layer(key, &name).map_or_else(|| self.keep(key, &name, Some(layer), ()), Ok)
    }
}
