//! An image's layers while it is assembled.

use std::collections::BTreeMap;

use anyhow::Result;
use oci_spec::image::ImageConfiguration;
use serde::{Deserialize, Serialize};

use super::builder::{Builder, BuiltLayer};
use super::notes::Notes;
use super::role::LayerRole;
use crate::model::{Healthcheck, ImagePath, Plan, Sha256};
use crate::oci::{Layer, Tree, layer};
use crate::sources::UnpackedGroup;

#[derive(Clone, Serialize, Deserialize)]
pub struct LayerReport {
    pub name: String,
    pub digest: Sha256,
    pub size: u64,
    pub unpacked_size: u64,
    pub cached: bool,
}

/// An image's layers, lowest first, and the file system and settings that they add up to.
#[derive(Clone, Default)]
pub struct Stack {
    pub base: Option<ImageConfiguration>,
    pub base_healthcheck: Option<Healthcheck>,
    pub layers: Vec<Layer>,
    /// Each layer's role, and whether the layer came from the cache.
    pub roles: Vec<(LayerRole, bool)>,
    pub tree: Tree,
    pub env: Vec<(String, String)>,
    /// The variables that activating the conda environment sets.
    pub activation: BTreeMap<String, String>,
    /// The home folder of the recipe's `user`.
    pub home: Option<String>,
    pub notes: Notes,
    pub installed: Vec<UnpackedGroup>,
}

impl Stack {
    /// The path of NVIDIA's EULA, or else of the folder with each wheel's licence.
    pub fn licence(&self, plan: &Plan) -> Result<Option<String>> {
        let root = self.tree.resolve(&ImagePath::new(plan.root())?)?;
        let exists = |inside: &&str| root.join(inside).is_ok_and(|path| self.tree.open(&path).is_some());
        let found = ["EULA.txt", "doc/EULA.txt", "licenses"].into_iter().find(exists);
        Ok(found.map(|inside| format!("/{root}/{inside}")))
    }

    /// The value of one of the image's variables; empty if it is not set.
    pub fn variable(&self, name: &str) -> &str {
        self.env.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    pub fn layers_of(&self, has_role: impl Fn(&LayerRole) -> bool) -> impl Iterator<Item = &Layer> {
        let layers = self.roles.iter().zip(&self.layers);
        layers.filter(move |((role, _), _)| has_role(role)).map(|(_, layer)| layer)
    }

    pub fn push_built<T>(&mut self, role: LayerRole, built: BuiltLayer<T>) -> T {
        built.layer.into_iter().for_each(|layer| self.push(role.clone(), layer, !built.fresh));
        built.detail
    }

    /// Adds a layer of generated files, which is too small to be worth a cache lookup before it is written.
    pub fn push_generated(&mut self, builder: &Builder, role: LayerRole, layer: Layer) -> Result<()> {
        let (key, name) = (layer.digest, role.name());
        let built = match builder.cached_layer(key, &name) {
            Some(cached) => cached,
            None => builder.store_layer(key, &name, Some(layer), ())?,
        };
        self.push_built(role, built);
        Ok(())
    }

    pub fn push(&mut self, role: LayerRole, layer: Layer, cached: bool) {
        self.tree.apply(&layer.nodes);
        self.notes.driver.extend(layer.left_out.iter().map(|path| format!("/{path}")));
        self.roles.push((role, cached));
        self.layers.push(layer);
    }

    /// Keeps only the lowest `count` layers.
    pub fn truncate(&mut self, count: usize) {
        self.layers.truncate(count);
        self.roles.truncate(count);
        self.tree = layer::stack(&self.layers);
    }

    /// The toolkit's layers, each with its component.
    pub fn toolkit_layers(&self) -> impl Iterator<Item = (&String, &Layer)> {
        self.roles.iter().zip(&self.layers).filter_map(|((role, _), layer)| match role {
            LayerRole::Toolkit(part, ..) => Some((&part.component, layer)),
            _ => None,
        })
    }

    pub fn reports(&self) -> Vec<LayerReport> {
        let report = |((role, cached), layer): (&(LayerRole, bool), &Layer)| {
            let Layer { digest, size, unpacked_size, .. } = *layer;
            LayerReport { name: role.name(), digest, size, unpacked_size, cached: *cached }
        };
        self.roles.iter().zip(&self.layers).map(report).collect()
    }
}
