use std::io::{self, Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{Descriptor, MediaType};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;

use super::Client;
use super::repository::{Access, Repository, is_manifest_type, path_of};
use crate::model::{Reference, Sha256};
use crate::net::http::{Peer, Request, Response, Resuming};
use crate::oci::{self, Blobs, Image};

/// The reference of an image that `--offline` keeps from being pulled.
#[derive(Debug)]
pub struct Offline(pub String);

impl std::fmt::Display for Offline {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} is in a registry, which --offline rules out", self.0)
    }
}

/// An image in a registry, which also knows what is attached to it.
pub struct Published {
    pub image: Image,
    repository: Arc<Repository>,
}

impl Published {
    /// Their manifests and blobs are read through `image`.
    pub fn referrers(&self, subject: &Descriptor) -> Result<Vec<Descriptor>> {
        self.repository.referrers(subject)
    }
}

impl Client {
    /// Reads the manifest or index that `reference` names. All else is pulled when it is asked for.
    pub fn open(&self, reference: &Reference) -> Result<Image> {
        ensure!(!self.offline, Offline(reference.to_string()));
        let absent = || {
            let registry = &reference.registry;
            format!("{registry} has no such image; check the repository's name and the tag or digest")
        };
        let found = self.find(reference).and_then(|found| found.with_context(absent));
        Ok(found.with_context(|| format!("cannot pull {reference}"))?.image)
    }

    /// As `open`, for an image that may not be there.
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
        let blobs = Arc::new(Remote { repository: repository.clone(), root: root.clone(), content });
        Ok(Some(Published { image: Image { root, blobs }, repository }))
    }
}

impl Repository {
    /// The manifest or index under a tag or digest, described by what it really holds.
    pub fn manifest(&self, target: &str) -> Result<Option<(Descriptor, Vec<u8>)>> {
        let request = self.request(Method::GET, &format!("manifests/{target}"))?;
        self.retrying(|| {
            let Some(mut answer) = self.find_once(&request)? else { return Ok(None) };
            let content = answer.document()?;
            let media_type = manifest_type(&content, answer.header(CONTENT_TYPE))?;
            Ok(Some((oci::describe(media_type, Sha256::of(&content), content.len() as u64), content)))
        })
    }
}

/// The type that a manifest states, which its digest covers, or else the one it was served with.
fn manifest_type(content: &[u8], served_as: Option<&str>) -> Result<MediaType> {
    let document: Value = serde_json::from_slice(content)
        .ok()
        .context("the manifest is not JSON; a proxy may have answered in the registry's place")?;
    if document["schemaVersion"] == 1 {
        bail!("the image has Docker's retired schema 1; convert it with `skopeo copy --format oci`");
    }
    let stated = document["mediaType"].as_str().or(served_as.and_then(|header| header.split(';').next()));
    let media_type = MediaType::from(stated.unwrap_or_default().trim());
    ensure!(
        is_manifest_type(&media_type),
        "{:?} is not the type of an image or an index",
        media_type.as_ref()
    );
    Ok(media_type)
}

struct Remote {
    repository: Arc<Repository>,
    root: Descriptor,
    content: Vec<u8>,
}

impl Blobs for Remote {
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
        let download = Download { name, body: Resuming::new(Peer::Registry, request, 0, send) };
        // One byte more than is due lets the caller see that the blob is wrong.
        Ok(Box::new(download.take(blob.size().saturating_add(1))))
    }
}

/// A blob on its way, whose errors name it.
struct Download<F> {
    name: String,
    body: Resuming<F>,
}

impl<F: Fn(&Request) -> Result<Response>> Read for Download<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body
            .read(buffer)
            .map_err(|error| io::Error::other(format!("cannot pull {}: {error:#}", self.name)))
    }
}
