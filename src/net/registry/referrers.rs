//! Documents attached to an image, as the distribution specification's referrers.

use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use oci_spec::image::{Descriptor, ImageManifestBuilder, MediaType};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::repository::Repository;
use crate::net::http::{Response, StatusError};
use crate::oci::{self, Blobs, describe_bytes};
use crate::util::report;

const EMPTY_CONFIG: &[u8] = b"{}";

/// A document, and the artifact manifest that attaches it to `subject`.
pub struct Referrer {
    pub subject: Descriptor,
    /// The artifact manifest's entry in a list of referrers.
    pub descriptor: Descriptor,
    /// Whether the push may go on if the registry rejects this referrer.
    pub is_optional: bool,
    /// The same document in another media type, for registries that accept only some types.
    pub fallback: Option<Arc<Referrer>>,
    manifest: Vec<u8>,
    config: Descriptor,
    layer: Descriptor,
    document: Vec<u8>,
}

impl Referrer {
    /// `annotations` go on the manifest, where a list of referrers shows them.
    pub fn new(
        subject: &Descriptor,
        media_type: &str,
        file_name: &str,
        document: Vec<u8>,
        annotations: HashMap<String, String>,
    ) -> Result<Self> {
        let subject = Descriptor::new(subject.media_type().clone(), subject.size(), subject.digest().clone());
        let config = describe_bytes(MediaType::EmptyJSON, EMPTY_CONFIG);
        let layer = oci::titled(describe_bytes(media_type.into(), &document), file_name);
        let manifest = ImageManifestBuilder::default()
            .schema_version(2u32)
            .media_type(MediaType::ImageManifest)
            .artifact_type(media_type)
            .config(config.clone())
            .layers([layer.clone()])
            .subject(subject.clone())
            .annotations(annotations.clone());
        let manifest = oci::canonical_json(&manifest.build()?)?;
        let mut descriptor = describe_bytes(MediaType::ImageManifest, &manifest);
        descriptor.set_artifact_type(Some(media_type.into())).set_annotations(Some(annotations));
        let (is_optional, fallback) = (false, None);
        Ok(Self { subject, descriptor, is_optional, fallback, manifest, config, layer, document })
    }

    pub(super) fn parts(&self) -> [&Descriptor; 2] {
        [&self.config, &self.layer]
    }
}

impl Blobs for Referrer {
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>> {
        let content = if *blob == self.config { EMPTY_CONFIG } else { &self.document };
        Ok(Box::new(Cursor::new(content.to_vec())))
    }
}

impl Repository {
    /// Attaches referrers whose blobs and subjects are uploaded. Returns the form in which each was sent.
    pub fn attach(&self, referrers: &[Arc<Referrer>]) -> Result<Vec<Arc<Referrer>>> {
        let mut attached = Vec::new();
        for of_subject in referrers.chunk_by(|a, b| a.subject == b.subject) {
            let (mut unlisted, mut is_new) = (Vec::new(), false);
            for referrer in of_subject {
                let put = self.put_referrer(referrer);
                let Some((sent, response)) = self.unless_optional(put, &[referrer])? else { continue };
                // A registry that maintains the list of referrers itself confirms it with this header.
                if response.as_ref().is_none_or(|response| response.header("oci-subject").is_none()) {
                    is_new |= response.is_some();
                    unlisted.push(sent);
                }
                attached.push(sent.clone());
            }
            self.list_under_tag(&of_subject[0].subject, unlisted, is_new)?;
        }
        Ok(attached)
    }

    /// Returns the form that the registry accepted, and the result of `put_manifest`.
    fn put_referrer<'a>(&self, referrer: &'a Arc<Referrer>) -> Result<(&'a Arc<Referrer>, Option<Response>)> {
        let Referrer { descriptor, manifest, .. } = &**referrer;
        let put = self.put_manifest(descriptor.digest().as_ref(), descriptor, manifest);
        let status = put.as_ref().err().and_then(|error| Some(error.downcast_ref::<StatusError>()?.status));
        match &referrer.fallback {
            Some(fallback) if status == Some(StatusCode::BAD_REQUEST) => {
                self.put_blob(&**fallback, &fallback.layer, &[])?;
                self.put_referrer(fallback)
            }
            _ => Ok((referrer, put?)),
        }
    }

    /// A rejection of `referrers` fails the push, unless all are optional: then this warns and gives `None`.
    fn unless_optional<T>(&self, result: Result<T>, referrers: &[&Arc<Referrer>]) -> Result<Option<T>> {
        let Some(rejection) = result.as_ref().err().and_then(|error| error.downcast_ref::<StatusError>())
        else {
            return result.map(Some);
        };
        ensure!(
            referrers.iter().all(|referrer| referrer.is_optional),
            "the registry does not take the SBOM or the provenance, so no tag was moved: {rejection}\n\
             Push without them by giving --no-attestations; `cudaimg sbom` prints them."
        );
        let types = referrers.iter().flat_map(|referrer| referrer.descriptor.artifact_type()).join(" and ");
        let name = self.reference.name();
        report::warn(format_args!(
            "the image goes to {name} without its {types}, so it will not serve --cache-from: {rejection}"
        ));
        Ok(None)
    }

    /// For registries without the referrers API, clients keep the list under the tag `sha256-<hex>`.
    /// All entries are added in one write, because the tag may be immutable.
    fn list_under_tag(
        &self,
        subject: &Descriptor,
        mut referrers: Vec<&Arc<Referrer>>,
        is_new: bool,
    ) -> Result<()> {
        if referrers.is_empty() {
            return Ok(());
        }
        let tag = tag_of_list(subject);
        // Untyped JSON preserves every field of other tools' entries.
        let mut index: Value = match self.manifest(&tag)? {
            Some((_, content)) => serde_json::from_slice(&content)?,
            // An earlier push uploaded these referrers, and the registry's API lists them.
            None if !is_new && self.query_referrers_api(subject)?.is_some() => return Ok(()),
            None => json!({"schemaVersion": 2, "mediaType": MediaType::ImageIndex, "manifests": []}),
        };
        let entries = index.get_mut("manifests").and_then(Value::as_array_mut);
        let entries = entries.with_context(|| format!("the tag {tag} holds no list of referrers"))?;
        referrers.retain(|referrer| {
            entries.iter().all(|entry| entry["digest"] != referrer.descriptor.digest().as_ref())
        });
        if referrers.is_empty() {
            return Ok(());
        }
        entries.extend(referrers.iter().map(|referrer| json!(referrer.descriptor)));
        let content = oci::canonical_json(&index)?;
        let descriptor = describe_bytes(MediaType::ImageIndex, &content);
        self.unless_optional(self.put_manifest(&tag, &descriptor, &content), &referrers).map(drop)
    }

    /// The referrers of `subject`, from the referrers API or else the fallback tag.
    pub fn referrers(&self, subject: &Descriptor) -> Result<Vec<Descriptor>> {
        let entries = |list: Option<Vec<u8>>| -> Vec<Descriptor> {
            let index: Value = serde_json::from_slice(&list.unwrap_or_default()).unwrap_or_default();
            index["manifests"].as_array().into_iter().flatten().flat_map(Descriptor::deserialize).collect()
        };
        let listed =
            entries(self.query_referrers_api(subject)?.map(|mut response| response.document()).transpose()?);
        if !listed.is_empty() {
            return Ok(listed);
        }
        Ok(entries(self.manifest(&tag_of_list(subject))?.map(|(_, content)| content)))
    }

    /// `None` if the registry lacks the API. GHCR has been seen to redirect to a web page instead.
    fn query_referrers_api(&self, subject: &Descriptor) -> Result<Option<Response>> {
        match self.call(&self.request(Method::GET, &format!("referrers/{}", subject.digest()))?) {
            Err(error) if !error.is::<StatusError>() => Err(error),
            response => {
                Ok(response.ok().filter(|response| response.url().origin() == self.endpoint.base.origin()))
            }
        }
    }
}

fn tag_of_list(subject: &Descriptor) -> String {
    subject.digest().as_ref().replace(':', "-")
}
