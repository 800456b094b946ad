//! An image that cudaimg built.

use anyhow::Result;

use super::compare::Side;
use super::record;
use crate::model::Plan;
use crate::oci::{Image, Variant};

/// One platform of an image that cudaimg built.
pub struct RecordedImage {
    pub image: Image,
    pub variant: Variant,
    pub plan: Plan,
}

impl RecordedImage {
    /// `None` for an image that records no plan.
    pub fn of(image: &Image, variant: Variant) -> Result<Option<Self>> {
        let plan = record::recorded_plan(Side { image, variant: &variant })?;
        Ok(plan.map(|plan| Self { image: image.clone(), variant, plan }))
    }

    /// A name that does not depend on where the image is pushed: `cuda-13.0.2-devel-amd64`.
    pub fn name(&self) -> String {
        format!("cuda-{}-{}-{}", self.plan.version, self.plan.flavor.name(), self.plan.platform.oci_arch())
    }

    /// The image's own time, which keeps the documents reproducible.
    pub fn created(&self) -> &str {
        self.variant.config.created().as_deref().unwrap_or("1970-01-01T00:00:00Z")
    }
}
