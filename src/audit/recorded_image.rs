//! An image that cudaimg built, and its attestations: the SBOM and the provenance.

use std::sync::Arc;

use anyhow::Result;
use oci_spec::image::ANNOTATION_CREATED;
use serde_json::Value;

use super::compare::Side;
use super::{provenance, record, sbom};
use crate::model::Plan;
use crate::net::{BuildCache, Referrer};
use crate::oci::{Image, Variant};

const IN_TOTO: &str = "application/vnd.in-toto+json";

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

    /// An SPDX 2.3 document.
    pub fn sbom(&self, cache: &BuildCache) -> Result<Value> {
        sbom::of(self, cache).map(sorted)
    }

    /// An in-toto statement of SLSA provenance.
    pub fn provenance(&self) -> Result<Value> {
        provenance::of(self).map(sorted)
    }

    /// Both documents, byte for byte as `cudaimg sbom` prints them.
    pub fn referrers(&self, cache: &BuildCache) -> Result<[Referrer; 2]> {
        let referrer = |media_type, file_name, document: &Value| {
            let predicate_type =
                document["predicateType"].as_str().map(|uri| ("in-toto.io/predicate-type", uri));
            let annotations = [(ANNOTATION_CREATED, self.created())].into_iter().chain(predicate_type);
            let annotations = annotations.map(|(name, value)| (name.into(), value.into())).collect();
            let content = format!("{document:#}\n").into();
            Referrer::new(&self.variant.descriptor, media_type, file_name, content, annotations)
        };
        let (spdx, provenance) = (self.sbom(cache)?, self.provenance()?);
        let mut sbom = referrer("application/spdx+json", "sbom.spdx.json", &spdx)?;
        // GitLab rejects SPDX's media type, but accepts an SBOM as an in-toto statement, which is BuildKit's form.
        let mut statement = provenance.clone();
        statement["predicateType"] = "https://spdx.dev/Document".into();
        statement["predicate"] = spdx;
        sbom.fallback = Some(Arc::new(referrer(IN_TOTO, "sbom.intoto.json", &statement)?));
        Ok([sbom, referrer(IN_TOTO, "provenance.json", &provenance)?])
    }
}

fn sorted(mut document: Value) -> Value {
    document.sort_all_objects();
    document
}
