//! Uploads one blob or manifest.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use oci_spec::image::Descriptor;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode, Url};

use super::auth::with_query;
use super::progress;
use super::repository::Repository;
use crate::model::{HashingWriter, Sha256};
use crate::net::http::{Request, RequestBody, Response, StatusError, Transient};
use crate::oci::{self, Blobs};

const DIGEST_HEADER: &str = "docker-content-digest";

#[derive(Clone, Copy, PartialEq)]
pub enum BlobOutcome {
    Present,
    Mounted,
    Uploaded,
}

impl Repository {
    /// Uploads `blob`, unless the repository has it or can mount it from a repository in `mount_from`.
    pub fn put_blob(
        &self,
        from: &dyn Blobs,
        blob: &Descriptor,
        mount_from: &[String],
    ) -> Result<BlobOutcome> {
        let digest = blob.digest().as_ref();
        let mut bar = None;
        // No chunk size suits every registry, so a broken upload starts again from zero.
        self.retrying(|| {
            if self.find(&self.request(Method::HEAD, &format!("blobs/{digest}"))?)?.is_some() {
                return Ok(if bar.is_some() { BlobOutcome::Uploaded } else { BlobOutcome::Present });
            }
            let Some(mut upload) = self.open_upload(digest, mount_from)? else {
                return Ok(BlobOutcome::Mounted);
            };
            let sent = from.pull_into_cache(blob).and_then(|()| {
                let bar = bar.get_or_insert_with(|| progress("uploading", blob));
                self.send_blob(&mut upload, from, blob, bar)
            });
            if sent.is_err() {
                // Errors are ignored, because registries expire abandoned uploads anyway.
                let _ = self.send(&Request::new(Method::DELETE, upload), None);
            }
            sent.map(|()| BlobOutcome::Uploaded).map_err(|error| match error.downcast_ref::<StatusError>() {
                // The registry has lost the upload session.
                Some(rejection) if matches!(rejection.status.as_u16(), 404 | 416) => {
                    Transient::Broken(format!("{error:#}")).into()
                }
                _ => error,
            })
        })
    }

    /// Puts a manifest or an index under a tag or its digest. Gives `None` if it was there already.
    pub fn put_manifest(
        &self,
        target: &str,
        manifest: &Descriptor,
        content: &[u8],
    ) -> Result<Option<Response>> {
        let (path, digest) = (format!("manifests/{target}"), manifest.digest().as_ref());
        let present = self.find(&self.request(Method::HEAD, &path)?)?;
        if present.is_some_and(|response| response.header(DIGEST_HEADER) == Some(digest)) {
            return Ok(None);
        }
        let request =
            self.request(Method::PUT, &path)?.header(CONTENT_TYPE, manifest.media_type().as_ref())?;
        let response = self.call(&Request { body: RequestBody::Bytes(content), ..request })?;
        let stored = response.header(DIGEST_HEADER).filter(|stored| stored.starts_with("sha256:"));
        ensure!(
            stored.is_none_or(|stored| stored == digest),
            "the registry changed the manifest {digest} as it stored it; use one that keeps OCI images as they are"
        );
        Ok(Some(response))
    }

    /// The URL to upload to, or `None` if the blob was mounted.
    fn open_upload(&self, digest: &str, mount_from: &[String]) -> Result<Option<Url>> {
        let start = self.request(Method::POST, "blobs/uploads/")?;
        let mut opened = None;
        for source in mount_from {
            let url = with_query(start.url.clone(), [("mount", digest), ("from", source)]);
            let mount = Request::new(Method::POST, url);
            // If the mount is refused, the blob is uploaded.
            match self.retrying(|| self.send(&mount, Some(source))?.success()) {
                Ok(response) if response.status() == StatusCode::CREATED => return Ok(None),
                response => opened = response.ok().or(opened),
            }
        }
        self.endpoint.location(&opened.map_or_else(|| self.call(&start), Ok)?).map(Some)
    }

    fn send_blob(
        &self,
        upload: &mut Url,
        from: &dyn Blobs,
        blob: &Descriptor,
        bar: &ProgressBar,
    ) -> Result<()> {
        let open = || -> Result<Box<dyn Read + Send>> {
            bar.reset();
            let checked = VerifyingReader {
                source: from.open(blob)?.take(blob.size()),
                // The build has already verified blobs in the cache.
                hashing: from.cached_path(blob).is_none().then(|| HashingWriter::new(io::sink())),
                expected: oci::digest_of(blob)?,
            };
            Ok(Box::new(bar.wrap_read(checked)))
        };
        let octets = |request: Request<'static>| request.header(CONTENT_TYPE, "application/octet-stream");
        let patch = octets(Request::new(Method::PATCH, upload.clone()))?;
        let body = RequestBody::Stream { size: blob.size(), open: &open };
        *upload = self.endpoint.location(&self.send(&Request { body, ..patch }, None)?.success()?)?;
        let closing = with_query(upload.clone(), [("digest", blob.digest().as_ref())]);
        self.call(&octets(Request::new(Method::PUT, closing))?).map(drop)
    }
}

/// Adds the repository's name and, for well-known errors, the remedy.
pub fn explain_push_error<T>(result: Result<T>, repository: &Repository) -> Result<T> {
    let remedy = result.as_ref().err().and_then(|error| remedy_for(error.downcast_ref()?));
    let remedy = remedy.map(|text| format!(": {text}")).unwrap_or_default();
    result.with_context(|| format!("cannot push to {}{remedy}", repository.reference.name()))
}

fn remedy_for(rejection: &StatusError) -> Option<&'static str> {
    Some(match (rejection.status.as_u16(), rejection.code.as_str()) {
        _ if rejection.is_immutable_tag() => "the registry does not let this tag move; choose another",
        // ECR sends this for a manifest that it does not accept.
        _ if rejection.message.contains("ImageManifest") => return None,
        (405, _) | (_, "UNSUPPORTED") => {
            "the registry is read-only; push to another, or ask its administrator"
        }
        (_, "DIGEST_INVALID") => {
            "a blob did not match its digest when it arrived; run `cudaimg cache check`, and push again"
        }
        (_, "NAME_UNKNOWN") => "the repository does not exist; create it in the registry first",
        (413, _) => "a layer is too large for the registry or its proxy; have that limit raised",
        _ => return None,
    })
}

/// Verifies a blob as it is read, and fails before the last bytes of a damaged one.
struct VerifyingReader {
    source: io::Take<Box<dyn Read + Send>>,
    hashing: Option<HashingWriter<io::Sink>>,
    expected: Sha256,
}

impl Read for VerifyingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if let Some(hashing) = &mut self.hashing {
            hashing.write_all(&buffer[..count])?;
        }
        let is_whole = self.source.limit() == 0;
        let found = self.hashing.take_if(|_| is_whole).map(|hashing| hashing.finish().1);
        let is_short = count == 0 && !buffer.is_empty() && !is_whole;
        if is_short || found.is_some_and(|found| found != self.expected) {
            return Err(io::Error::other(format!(
                "the blob sha256:{} does not match its digest; build the image again, or push an intact copy",
                self.expected
            )));
        }
        Ok(count)
    }
}
