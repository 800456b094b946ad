//! Blocking requests on reqwest's async client. reqwest's blocking client passes a body between threads 8 KiB
//! at a time, loses a response that arrives before the upload ends, and cannot tell a long upload from a
//! stalled one.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, LOCATION};
use reqwest::{Certificate, Url};
use tokio::runtime::Runtime;

use super::client::Clients;
use super::errors::{StatusError, Transient};
use super::request::{Request, RequestBody, Upload};
use super::response::Response;
use super::throttle::Throttle;
use super::{Peer, server};
use crate::util::locked;

const MAX_REDIRECTS: usize = 10;
const IDLE_TIMEOUT_SECONDS: u64 = 60;
/// Registries on object storage copy a blob before they confirm it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Transport {
    peer: Peer,
    clients: Clients,
    /// The throttle of each server.
    throttles: Mutex<HashMap<String, Arc<Throttle>>>,
    /// How long a server may send nothing.
    idle_timeout: Duration,
    runtime: Arc<Runtime>,
}

impl Transport {
    /// `authorities` are trusted in addition to the system's.
    pub fn new(peer: Peer, authorities: Vec<Certificate>) -> Result<Self> {
        let seconds = std::env::var("CUDAIMG_TIMEOUT").map_or(Ok(IDLE_TIMEOUT_SECONDS), |text| text.parse());
        let seconds = seconds.context("CUDAIMG_TIMEOUT must be a whole number of seconds")?;
        Ok(Self {
            peer,
            clients: Clients::new(peer, authorities),
            throttles: Mutex::default(),
            idle_timeout: Duration::from_secs(seconds.clamp(1, 86_400)),
            runtime: Arc::new(tokio::runtime::Builder::new_current_thread().enable_all().build()?),
        })
    }

    /// Sends a request and follows redirects; `resolve` turns a `Location` into a URL. Credentials are sent
    /// only to the first request's origin.
    pub fn follow(&self, first: &Request, resolve: impl Fn(&Url, &str) -> Result<Url>) -> Result<Response> {
        let mut request = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(&request)?;
            let Some(location) = response.header(LOCATION).filter(|_| response.status().is_redirection())
            else {
                if response.status().is_success() {
                    self.throttle(&first.url).record_success();
                }
                return Ok(response);
            };
            request = Request { url: resolve(response.url(), location)?, ..first.clone() };
            if request.url.origin() == first.url.origin() {
                // The setters fail only for a URL with no host.
                let _ = request.url.set_username(first.url.username());
                let _ = request.url.set_password(first.url.password());
            } else {
                request.headers.remove(AUTHORIZATION);
            }
        }
        bail!("{} redirects more than the limit of {MAX_REDIRECTS} times", server(&first.url))
    }

    /// Sends one request, and follows no redirect.
    pub fn send(&self, request: &Request) -> Result<Response> {
        let permit = self.throttle(&request.url).acquire();
        if permit.must_close_idle {
            self.clients.close_idle_connections();
        }
        let builder =
            self.clients.for_url(&request.url)?.request(request.method.clone(), request.url.clone());
        let builder = builder.headers(request.headers.clone());
        let upload = Arc::new(Upload::default());
        let builder = match request.body {
            RequestBody::Bytes(_) if request.method.is_safe() => builder,
            RequestBody::Bytes(bytes) => builder.header(CONTENT_LENGTH, bytes.len()).body(bytes.to_vec()),
            RequestBody::Stream { size, open } => {
                builder.header(CONTENT_LENGTH, size).body(upload.clone().start(open()?))
            }
        };
        let timeout =
            if request.method.is_safe() { self.idle_timeout } else { self.idle_timeout.max(WRITE_TIMEOUT) };
        let outcome = self.runtime.block_on(async {
            let mut sending = pin!(builder.send());
            loop {
                let before = upload.bytes_sent.load(Ordering::Relaxed);
                match tokio::time::timeout(timeout, &mut sending).await {
                    Ok(outcome) => return outcome.map_err(|error| self.clients.explain(error, &request.url)),
                    Err(_) if upload.bytes_sent.load(Ordering::Relaxed) == before => {
                        return Err(Transient::timeout(timeout).into());
                    }
                    Err(_) => {}
                }
            }
        });
        // An unreadable source looks like a broken connection, but a retry would not help.
        if let Some(error) = upload.read_error.get() {
            bail!("{error}");
        }
        let response = outcome.inspect_err(|_| permit.record_drop())?;
        permit.record_status(&StatusError::new(response.status(), response.headers()));
        Ok(Response {
            secrets: Vec::new(),
            inner: response,
            unread: Bytes::new(),
            runtime: self.runtime.clone(),
            idle_timeout: self.idle_timeout,
            // The registry client sends requests while it holds a response, so a permit here would deadlock.
            permit: (self.peer == Peer::FileServer).then_some(permit),
        })
    }

    pub fn throttle(&self, url: &Url) -> Arc<Throttle> {
        let server = server(url);
        locked(&self.throttles).entry(server.into()).or_insert_with(|| Throttle::new(server)).clone()
    }
}
