//! Downloads over HTTP, into a file that a later run can resume.

use std::collections::HashMap;
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Method, StatusCode, Url};

use super::disk_space;
use super::errors::PlaceError;
use super::partial::Partial;
use super::progress::DownloadProgress;
use crate::cache::Store;
use crate::net::http::{
    self, Peer, Request, Response, ResumableBody, RetriesExhausted, StatusError, Transport,
};
use crate::util::locked;

pub struct Http {
    transport: Transport,
    /// Servers that ran out of retries, with the error, so that other files do not wait for them again.
    out_of_service: Mutex<HashMap<String, String>>,
}

/// The state of one download into a `Partial`.
pub struct Transfer<'a> {
    /// The pinned size, or else a limit.
    pub max_bytes: u64,
    pub is_last_resort: bool,
    pub partial: &'a Partial,
    pub store: &'a Store,
    pub progress: &'a DownloadProgress,
}

impl Http {
    pub fn new() -> Result<Self> {
        let transport = Transport::new(Peer::FileServer, Vec::new())?;
        Ok(Self { transport, out_of_service: Mutex::default() })
    }

    /// Downloads the rest of the partial file.
    pub fn download(&self, url: &Url, transfer: &Transfer) -> Result<()> {
        let Transfer { max_bytes, is_last_resort, partial, store, progress } = *transfer;
        let start = partial.len();
        if start == max_bytes {
            return Ok(());
        }
        if let Some(why) = locked(&self.out_of_service).get(http::server(url)) {
            bail!(PlaceError::Unavailable(anyhow!(why.clone())));
        }
        let request = Request::new(Method::GET, url.clone());
        let mut body =
            ResumableBody::new(Peer::FileServer, request, start, |request: &Request| self.get(request))
                .last_resort(is_last_resort.then(|| self.transport.throttle(url)));
        let (mut buffer, mut received) = (vec![0; 256 << 10], start);
        loop {
            progress.set(received);
            let count = body.read(&mut buffer).map_err(|error| self.place_error(url, error))?;
            if count == 0 {
                return Ok(());
            }
            if received == start {
                // The first check of disk space left out files whose pin has no size.
                let needed = body.bytes_left().unwrap_or(0).min(max_bytes);
                disk_space::require(store.root(), needed, "--cache-dir")?;
            }
            received += count as u64;
            if received > max_bytes {
                store.writing(partial.clear())?;
                let url = http::redacted(url);
                bail!(PlaceError::Mismatch(anyhow!(
                    "{url} sends more than the {max_bytes} bytes expected, so it is not the pinned file"
                )));
            }
            store.writing(partial.append(&buffer[..count]))?;
        }
    }

    /// A redirect may lead to any server, because the content is checked against its pin.
    fn get(&self, request: &Request) -> Result<Response> {
        let resolve = |from: &Url, location: &str| {
            let url = from.join(location).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.context("it redirects to something that is no http or https address")
        };
        let mut response = self.transport.follow(request, resolve)?;
        // The token in a redirect's URL may have expired while the request was throttled.
        if is_gone(response.status()) && response.url().query() != request.url.query() {
            drop(response);
            response = self.transport.follow(request, resolve)?;
        }
        ensure!(response.status().is_success(), StatusError::new(response.status(), response.headers()));
        Ok(response)
    }

    fn place_error(&self, url: &Url, error: anyhow::Error) -> PlaceError {
        if error.downcast_ref().is_some_and(|exhausted: &RetriesExhausted| exhausted.is_out_of_service) {
            locked(&self.out_of_service).insert(http::server(url).into(), error.to_string());
        }
        match error.downcast_ref::<StatusError>() {
            Some(rejection) if is_gone(rejection.status) => PlaceError::Absent(error),
            _ => PlaceError::Unavailable(error),
        }
    }
}

fn is_gone(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 403 | 404 | 410)
}
