//! Documents attached to an image, as the distribution specification's referrers.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use anyhow::{Context, Result};
use oci_spec::image::{Descriptor, ImageManifestBuilder, MediaType};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::repository::Repository;
use crate::model::{Sha256, report};
use crate::net::http::{Refusal, Response};
use crate::oci::{self, Blobs};
use itertools::Itertools;
use std::sync::Arc;

const EMPTY_CONFIG: &[u8] = b"{}";

/// A document about one manifest, with the manifest of its own that says so.
pub struct Referrer {
    pub subject: Descriptor,
    /// As a list of referrers shows it.
    pub descriptor: Descriptor,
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
        let describe =
            |media_type, content: &[u8]| oci::describe(media_type, Sha256::of(content), content.len() as u64);
        let subject = Descriptor::new(subject.media_type().clone(), subject.size(), subject.digest().clone());
        let config = describe(MediaType::EmptyJSON, EMPTY_CONFIG);
        let layer = oci::titled(describe(media_type.into(), &document), file_name);
        let manifest = ImageManifestBuilder::default()
            .schema_version(2u32)
            .media_type(MediaType::ImageManifest)
            .artifact_type(media_type)
            .config(config.clone())
            .layers([layer.clone()])
            .subject(subject.clone())
            .annotations(annotations.clone());
        let manifest = oci::canonical_json(&manifest.build()?)?;
        let mut descriptor = describe(MediaType::ImageManifest, &manifest);
        descriptor.set_artifact_type(Some(media_type.into())).set_annotations(Some(annotations));
        Ok(Self { subject, descriptor, manifest, config, layer, document })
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
    /// Publishes referrers whose parts and subjects the repository holds, and gives those that it took.
    /// The image is of use without them, so a refusal costs only a warning.
    pub fn attach<'a>(&self, referrers: &'a [Arc<Referrer>]) -> Result<Vec<&'a Descriptor>> {
        let mut attached = Vec::new();
        for of_subject in referrers.chunk_by(|a, b| a.subject == b.subject) {
            let (mut unlisted, mut is_new) = (Vec::new(), false);
            for Referrer { descriptor, manifest, .. } in of_subject.iter().map(Arc::as_ref) {
                let put = self.put_manifest(descriptor.digest().as_ref(), descriptor, manifest);
                match self.unless_refused(put, &[descriptor])? {
                    Some(Some(answer)) if answer.header("oci-subject").is_some() => attached.push(descriptor),
                    Some(answer) => {
                        is_new |= answer.is_some();
                        unlisted.push(descriptor);
                    }
                    None => {}
                }
            }
            let listed = self.list_under_tag(&of_subject[0].subject, &unlisted, is_new);
            attached.extend(self.unless_refused(listed, &unlisted)?.map(|()| unlisted).unwrap_or_default());
        }
        Ok(attached)
    }

    fn unless_refused<T>(&self, result: Result<T>, referrers: &[&Descriptor]) -> Result<Option<T>> {
        let Some(refusal) = result.as_ref().err().and_then(|error| error.downcast_ref::<Refusal>()) else {
            return result.map(Some);
        };
        let types = referrers.iter().flat_map(|referrer| referrer.artifact_type()).collect_vec();
        let is_printable = types.iter().any(|kind| kind.as_ref().ends_with("+json"));
        report::warn(format_args!(
            "the image goes to {} without its {}: {refusal}{}",
            self.reference.name(),
            types.iter().join(" and "),
            if is_printable { "; `cudaimg sbom` prints the SBOM and the provenance" } else { "" }
        ));
        Ok(None)
    }

    /// Where the registry keeps no list of referrers, clients keep one under the tag `sha256-<hex>`.
    /// It is written once, since a rule may forbid moving it.
    fn list_under_tag(&self, subject: &Descriptor, referrers: &[&Descriptor], is_new: bool) -> Result<()> {
        if referrers.is_empty() {
            return Ok(());
        }
        let tag = tag_of_list(subject);
        // Left untyped, so that other tools' entries keep every field.
        let mut index: Value = match self.manifest(&tag)? {
            Some((_, content)) => serde_json::from_slice(&content)?,
            // The push that brought them may have ended before the tag was written.
            None if !is_new && self.ask_for_referrers(subject)?.is_some() => return Ok(()),
            None => json!({"schemaVersion": 2, "mediaType": MediaType::ImageIndex, "manifests": []}),
        };
        let entries = index.get_mut("manifests").and_then(Value::as_array_mut);
        let entries = entries.with_context(|| format!("the tag {tag} holds no list of referrers"))?;
        let lacks = |referrer: &&&Descriptor| {
            entries.iter().all(|entry| entry["digest"] != referrer.digest().as_ref())
        };
        let lacking = referrers.iter().filter(lacks).map(|referrer| json!(referrer)).collect_vec();
        if lacking.is_empty() {
            return Ok(());
        }
        entries.extend(lacking);
        let content = oci::canonical_json(&index)?;
        let descriptor = oci::describe(MediaType::ImageIndex, Sha256::of(&content), content.len() as u64);
        self.put_manifest(&tag, &descriptor, &content).map(drop)
    }

    /// What is attached to `subject`, by the registry's own list or else the one under a tag.
    pub fn referrers(&self, subject: &Descriptor) -> Result<Vec<Descriptor>> {
        let entries = |list: Option<Vec<u8>>| -> Vec<Descriptor> {
            let index: Value = serde_json::from_slice(&list.unwrap_or_default()).unwrap_or_default();
            index["manifests"].as_array().into_iter().flatten().flat_map(Descriptor::deserialize).collect()
        };
        let listed = entries(self.ask_for_referrers(subject)?.map(|mut it| it.document()).transpose()?);
        if !listed.is_empty() {
            return Ok(listed);
        }
        Ok(entries(self.manifest(&tag_of_list(subject))?.map(|(_, content)| content)))
    }

    /// `None` if the registry keeps no such lists. GHCR has been seen to answer with a redirect to a web page.
    fn ask_for_referrers(&self, subject: &Descriptor) -> Result<Option<Response>> {
        match self.call(&self.request(Method::GET, &format!("referrers/{}", subject.digest()))?) {
            Err(error) if !error.is::<Refusal>() => Err(error),
            answer => Ok(answer.ok().filter(|answer| answer.url().origin() == self.endpoint.base.origin())),
        }
    }
}

fn tag_of_list(subject: &Descriptor) -> String {
    subject.digest().as_ref().replace(':', "-")
}
