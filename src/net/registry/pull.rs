use std::io::{self, Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{Descriptor, MediaType};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;

use super::Client;
use super::repository::{Access, Repository, is_manifest_type, path_of};
use crate::model::Reference;
use crate::net::http::{Peer, Request, Response, ResumableBody};
use crate::oci::{self, Blobs, Image};

/// An image cannot be pulled because of `--offline`. Holds the image's reference.
#[derive(Debug, thiserror::Error)]
#[error("{0} is in a registry, which --offline rules out")]
pub struct Offline(pub String);

/// An image in a registry, with access to its referrers.
pub struct Published {
    pub image: Image,
    repository: Arc<Repository>,
}

impl Published {
    /// The referrers' manifests and blobs can be read through `image`.
    pub fn referrers(&self, subject: &Descriptor) -> Result<Vec<Descriptor>> {
        self.repository.referrers(subject)
    }
}

impl Client {
    /// Reads the manifest or index that `reference` names. Blobs are pulled on demand.
    pub fn open(&self, reference: &Reference) -> Result<Image> {
        ensure!(!self.offline, Offline(reference.to_string()));
        let absent = || {
            let registry = &reference.registry;
            format!("{registry} has no such image; check the repository's name and the tag or digest")
        };
        let found = self.find(reference).and_then(|found| found.with_context(absent));
        Ok(found.with_context(|| format!("cannot pull {reference}"))?.image)
    }

    /// Like `open`, but a missing image gives `None`.
    pub fn find(&self, reference: &Reference) -> Result<Option<Published>> {
        ensure!(!self.offline, Offline(reference.to_string()));
        let repository = Arc::new(Repository::connect(&self.options, reference, Access::Pull)?);
        let Some((root, content)) = repository.manifest(&reference.target())? else { return Ok(None) };
        ensure!(
            reference.digest.is_none_or(|digest| digest.prefixed() == root.digest().as_ref()),
            "{} sent a manifest with the digest {}; its copy is damaged, and must be pushed again",
            reference.registry,
            root.digest()
        );
        let blobs = Arc::new(RemoteBlobs { repository: repository.clone(), root: root.clone(), content });
        Ok(Some(Published { image: Image { root, blobs }, repository }))
    }
}

impl Repository {
    /// The manifest or index under a tag or digest. The descriptor is computed from its content.
    pub fn manifest(&self, target: &str) -> Result<Option<(Descriptor, Vec<u8>)>> {
        let request = self.request(Method::GET, &format!("manifests/{target}"))?;
        self.retrying(|| {
            let Some(mut response) = self.find_once(&request)? else { return Ok(None) };
            let content = response.document()?;
            let media_type = manifest_type(&content, response.header(CONTENT_TYPE))?;
            Ok(Some((oci::describe_bytes(media_type, &content), content)))
        })
    }
}

/// The media type in the manifest, which its digest covers, or else the `Content-Type`.
fn manifest_type(content: &[u8], served_as: Option<&str>) -> Result<MediaType> {
    let document: Value = serde_json::from_slice(content)
        .ok()
        .context("the manifest is not JSON; a proxy may have answered in the registry's place")?;
    if document["schemaVersion"] == 1 {
        bail!("the image has Docker's retired schema 1; convert it with `skopeo copy --format oci`");
    }
    let stated = document["mediaType"].as_str().or(served_as.and_then(|header| header.split(';').next()));
    let media_type = MediaType::from(stated.unwrap_or_default().trim());
    let name: &str = media_type.as_ref();
    ensure!(is_manifest_type(&media_type), "{name:?} is not the type of an image or an index");
    Ok(media_type)
}

struct RemoteBlobs {
    repository: Arc<Repository>,
    root: Descriptor,
    content: Vec<u8>,
}

impl Blobs for RemoteBlobs {
    fn open(&self, blob: &Descriptor) -> Result<Box<dyn Read + Send>> {
        if blob.digest() == self.root.digest() {
            return Ok(Box::new(Cursor::new(self.content.clone())));
        }
        let (repository, path) = (self.repository.clone(), path_of(blob));
        let name = format!("{path} of {}", repository.reference.name());
        let request = repository.request(Method::GET, &path)?;
        let send = move |request: &Request| {
            repository.find_once(request)?.context("the registry has lost it; the image must be pushed again")
        };
        let download = BlobReader { name, body: ResumableBody::new(Peer::Registry, request, 0, send) };
        // One extra byte lets the caller detect a blob that is too long.
        Ok(Box::new(download.take(blob.size().saturating_add(1))))
    }
}

/// A blob's body, with the blob's name added to errors.
struct BlobReader<F> {
    name: String,
    body: ResumableBody<F>,
}

impl<F: Fn(&Request) -> Result<Response>> Read for BlobReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body
            .read(buffer)
            .map_err(|error| io::Error::other(format!("cannot pull {}: {error:#}", self.name)))
    }
}
