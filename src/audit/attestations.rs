//! The SBOM and the provenance of an image, as documents and as referrers.

use std::sync::Arc;

use anyhow::Result;
use oci_spec::image::ANNOTATION_CREATED;
use serde_json::Value;

use super::recorded_image::RecordedImage;
use super::{provenance, sbom};
use crate::net::{BuildCache, Referrer};

const IN_TOTO: &str = "application/vnd.in-toto+json";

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
