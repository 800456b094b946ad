//! The two documents that say what an image holds and what it was made from.

use std::collections::HashMap;

use anyhow::Result;
use oci_spec::image::ANNOTATION_CREATED;
use serde_json::Value;

use super::recorded_image::RecordedImage;
use super::{provenance, sbom};
use crate::net::{BuildCache, Referrer};

impl RecordedImage {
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
        let attach = |media_type, file_name, document: Value, annotations: &[(&str, &str)]| {
            let annotations = annotations.iter().copied().chain([(ANNOTATION_CREATED, self.created())]);
            let annotations: HashMap<_, _> =
                annotations.map(|(name, value)| (name.into(), value.into())).collect();
            Referrer::new(
                &self.variant.descriptor,
                media_type,
                file_name,
                format!("{document:#}\n").into(),
                annotations,
            )
        };
        let predicate = [("in-toto.io/predicate-type", provenance::PREDICATE_TYPE)];
        Ok([
            attach("application/spdx+json", "sbom.spdx.json", self.sbom(cache)?, &[])?,
            attach("application/vnd.in-toto+json", "provenance.json", self.provenance()?, &predicate)?,
        ])
    }
}

fn sorted(mut document: Value) -> Value {
    document.sort_all_objects();
    document
}
