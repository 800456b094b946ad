//! Getting one blob or manifest into a repository.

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
use crate::net::http::{Refusal, Request, RequestBody, Response, Transient};
use crate::oci::{self, Blobs};

const DIGEST_HEADER: &str = "docker-content-digest";

#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    Present,
    Mounted,
    Uploaded,
}

impl Repository {
    /// Uploads `blob` unless the repository has it, or can mount it from one of `neighbours`.
    pub fn put_blob(&self, from: &dyn Blobs, blob: &Descriptor, neighbours: &[String]) -> Result<Arrival> {
        let digest = blob.digest().as_ref();
        let mut bar = None;
        // No size of chunk suits every registry, so a broken upload starts again.
        self.retrying(|| {
            if self.find(&self.request(Method::HEAD, &format!("blobs/{digest}"))?)?.is_some() {
                return Ok(if bar.is_some() { Arrival::Uploaded } else { Arrival::Present });
            }
            let Some(mut upload) = self.open_upload(digest, neighbours)? else { return Ok(Arrival::Mounted) };
            let sent = from.bring(blob).and_then(|()| {
                self.send_blob(
                    &mut upload,
                    from,
                    blob,
                    bar.get_or_insert_with(|| progress("uploading", blob)),
                )
            });
            if sent.is_err() {
                // A courtesy: registries also expire what is left open.
                let _ = self.send(&Request::new(Method::DELETE, upload), None);
            }
            sent.map(|()| Arrival::Uploaded).map_err(|error| match error.downcast_ref::<Refusal>() {
                // The registry no longer knows the upload that it opened.
                Some(refusal) if matches!(refusal.status.as_u16(), 404 | 416) => {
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
        if present.is_some_and(|answer| answer.header(DIGEST_HEADER) == Some(digest)) {
            return Ok(None);
        }
        let request =
            self.request(Method::PUT, &path)?.header(CONTENT_TYPE, manifest.media_type().as_ref())?;
        let answer = self.call(&Request { body: RequestBody::Bytes(content), ..request })?;
        let stored = answer.header(DIGEST_HEADER).filter(|stored| stored.starts_with("sha256:"));
        ensure!(
            stored.is_none_or(|stored| stored == digest),
            "the registry changed the manifest {digest} as it stored it; use one that keeps OCI images as they are"
        );
        Ok(Some(answer))
    }

    /// The place to send a blob to, or `None` if it was mounted.
    fn open_upload(&self, digest: &str, neighbours: &[String]) -> Result<Option<Url>> {
        let start = self.request(Method::POST, "blobs/uploads/")?;
        let mut opened = None;
        for source in neighbours {
            let url = with_query(start.url.clone(), [("mount", digest), ("from", source)]);
            // A refused mount only means that the blob has to be sent.
            match self
                .retrying(|| self.send(&Request::new(Method::POST, url.clone()), Some(source))?.success())
            {
                Ok(answer) if answer.status() == StatusCode::CREATED => return Ok(None),
                answer => opened = answer.ok().or(opened),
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
            let checked = Checked {
                source: from.open(blob)?.take(blob.size()),
                // The build has just checked what lies in the cache.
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

/// Adds the remedy to a refusal that a push is known to meet.
pub fn explain<T>(result: Result<T>, repository: &Repository) -> Result<T> {
    let remedy = result.as_ref().err().and_then(|error| error.downcast_ref::<Refusal>()).and_then(|refusal| {
        Some(match (refusal.status.as_u16(), refusal.code.as_str()) {
            _ if refusal.is_fixed_tag() => "the registry does not let this tag move; choose another",
            // ECR's answer to a manifest that it does not take.
            _ if refusal.message.contains("ImageManifest") => return None,
            (405, _) | (_, "UNSUPPORTED") => "the registry is read-only; push to another, or ask its administrator",
            (_, "DIGEST_INVALID") => {
                "a blob did not match its digest when it arrived; run `cudaimg cache check`, and push again"
            }
            (_, "NAME_UNKNOWN") => "the repository does not exist; create it in the registry first",
            (413, _) => "a layer is too large for the registry or its proxy; have that limit raised",
            _ => return None,
        })
    });
    let name = repository.reference.name();
    result.with_context(|| {
        format!("cannot push to {name}{}", remedy.map(|text| format!(": {text}")).unwrap_or_default())
    })
}

/// Fails in place of giving the last bytes of a blob that is not what its descriptor says.
struct Checked {
    source: io::Take<Box<dyn Read + Send>>,
    hashing: Option<HashingWriter<io::Sink>>,
    expected: Sha256,
}

impl Read for Checked {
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
