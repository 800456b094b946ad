use std::sync::Arc;

use super::cache_from::BuildCache;
use super::download::Fetcher;
use super::registry;
use crate::cache::Store;

/// The ways to get an input: the cache, downloads and registries.
#[derive(Clone, Copy)]
pub struct Network<'a> {
    pub store: &'a Arc<Store>,
    pub cache: &'a BuildCache,
    pub fetcher: &'a Fetcher,
    pub registry: &'a registry::Client,
}
