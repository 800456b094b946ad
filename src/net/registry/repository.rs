use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use oci_spec::image::{Descriptor, MediaType};
use reqwest::header::ACCEPT;
use reqwest::{Method, StatusCode};

use super::Options;
use super::auth::Auth;
use super::endpoint::Endpoint;
use crate::model::Reference;
use crate::net::http::{Peer, Request, Response, RetryPolicy};
use crate::util::locked;

const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
/// A fresh token can expire during a slow upload.
const MAX_RENEWALS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Pull,
    Push,
}

/// One repository of a registry, with a login to it.
pub struct Repository {
    pub reference: Reference,
    pub endpoint: Endpoint,
    access: Access,
    auth: Mutex<Auth>,
}

impl Repository {
    pub fn connect(options: &Options, reference: &Reference, access: Access) -> Result<Self> {
        let (endpoint, challenge) = Endpoint::connect(options, &reference.registry)?;
        let auth = Mutex::new(Auth::new(reference, challenge));
        Ok(Self { reference: reference.clone(), endpoint, access, auth })
    }

    /// A request for a path below the repository's own.
    pub fn request(&self, method: Method, path: &str) -> Result<Request<'static>> {
        let url = self.endpoint.base.join(&format!("{}/{path}", self.reference.repository))?;
        let request = Request::new(method, url);
        if path.starts_with("manifests/") {
            request.header(ACCEPT, &MANIFEST_TYPES.join(", "))
        } else {
            Ok(request)
        }
    }

    /// Sends a request, with retries.
    pub fn call(&self, request: &Request) -> Result<Response> {
        self.retrying(|| self.send(request, None)?.success())
    }

    /// Like `call`, but a 404 gives `None`.
    pub fn find(&self, request: &Request) -> Result<Option<Response>> {
        self.retrying(|| self.find_once(request))
    }

    pub fn find_once(&self, request: &Request) -> Result<Option<Response>> {
        let response = self.send(request, None)?;
        let is_absent =
            response.status() == StatusCode::NOT_FOUND || self.is_forbidden_head(request, &response);
        (!is_absent).then(|| response.success()).transpose()
    }

    /// A push sends HEAD only to avoid uploads. Harbor's policies and push-only accounts forbid it.
    fn is_forbidden_head(&self, request: &Request, response: &Response) -> bool {
        self.access == Access::Push
            && request.method == Method::HEAD
            && matches!(response.status().as_u16(), 403 | 412)
    }

    pub fn retrying<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        RetryPolicy { peer: Peer::Registry, server: &self.reference.registry, last_resort: None }.run(attempt)
    }

    /// Sends a request with credentials, renewing them if needed. `source` is a repository to mount from.
    pub fn send(&self, request: &Request, source: Option<&str>) -> Result<Response> {
        let (actions, verb) =
            if self.access == Access::Push { ("pull,push", "push to") } else { ("pull", "pull") };
        let mut scopes = vec![format!("repository:{}:{actions}", self.reference.repository)];
        scopes.extend(source.map(|source| format!("repository:{source}:pull")));
        let mut renewals = 0;
        loop {
            let authorization = self.auth().header(&self.endpoint, &scopes)?;
            let mut response = self.endpoint.send(request, &self.endpoint.base, authorization.as_ref())?;
            if response.status().is_success() || self.is_forbidden_head(request, &response) {
                return Ok(response);
            }
            let mut auth = self.auth();
            response.secrets = auth.secrets();
            // A host that the registry redirects to gets no credentials.
            let is_registry = response.url().origin() == self.endpoint.base.origin();
            match response.status().as_u16() {
                401 if is_registry
                    && renewals < MAX_RENEWALS
                    && auth.handle_unauthorized(&response, authorization.as_ref(), &scopes) =>
                {
                    renewals += 1
                }
                401 | 403 if is_registry => return Err(auth.denied(response, verb)),
                _ => return Ok(response),
            }
        }
    }

    fn auth(&self) -> MutexGuard<'_, Auth> {
        locked(&self.auth)
    }
}

pub fn is_manifest_type(media_type: &MediaType) -> bool {
    MANIFEST_TYPES.contains(&media_type.as_ref())
}

/// The path of a blob or manifest below its repository.
pub fn path_of(blob: &Descriptor) -> String {
    let kind = if is_manifest_type(blob.media_type()) { "manifests" } else { "blobs" };
    format!("{kind}/{}", blob.digest())
}
