use anyhow::Result;
use oci_spec::image::{Descriptor, MediaType};
use serde::{Deserialize, Serialize};

use super::tree::Node;
use crate::model::{Compression, ImagePath, LayerForm, Plan, Sha256};
use crate::oci::image;

/// A layer in the cache, with an index of its entries in the order they are stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    pub media_type: MediaType,
    pub digest: Sha256,
    pub size: u64,
    pub diff_id: Sha256,
    pub unpacked_size: u64,
    pub nodes: Vec<(ImagePath, Node)>,
    /// The driver parts that were left out of the layer.
    pub left_out: Vec<ImagePath>,
}

impl Layer {
    pub fn descriptor(&self) -> Descriptor {
        image::describe(self.media_type.clone(), self.digest, self.size)
    }
}

/// The settings that, with the entries, decide a layer's bytes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Encoding {
    pub format: u32,
    pub compression: Compression,
    pub epoch: u64,
    #[serde(skip)]
    pub form: LayerForm,
}

impl Encoding {
    pub fn of(plan: &Plan) -> Self {
        Self { format: plan.layer_format, compression: plan.compression, epoch: plan.epoch, form: plan.form }
    }

    /// The cache key of the layer that `inputs` give in this encoding.
    pub fn key(self, inputs: &impl Serialize) -> Result<Sha256> {
        Sha256::of_json(&(env!("CARGO_PKG_VERSION"), self, inputs))
    }
}
