//! Single HTTP requests, blocking, on reqwest's asynchronous client. Its blocking client hands
//! a body to another thread 8 KiB at a time, loses an answer that comes before the body's end,
//! and cannot tell a long upload from a stalled one.

use std::collections::HashMap;
use std::io::{self, Read};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use reqwest::header::{AsHeaderName, CONTENT_LENGTH, HeaderMap};
use reqwest::{Certificate, Method, StatusCode, Url};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use super::failure::{Passing, Refusal};
use super::trust;
use crate::common::{http, locked};

const CHUNK_BYTES: u64 = 512 << 10;
const MAX_DOCUMENT_BYTES: u64 = 8 << 20;
const READ_SILENCE: Duration = Duration::from_secs(60);
/// Registries on object storage copy a blob before they confirm it.
const WRITE_SILENCE: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Request<'a> {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Body<'a>,
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Bytes(&'a [u8]),
    /// Opened anew whenever the request is sent again.
    Stream {
        size: u64,
        open: &'a dyn Fn() -> Result<Box<dyn Read + Send>>,
    },
}

impl Request<'_> {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Body::Bytes(&[]) }
    }

    pub fn header(mut self, name: reqwest::header::HeaderName, value: &str) -> Result<Self> {
        self.headers.insert(name, value.parse()?);
        Ok(self)
    }
}

pub struct Transport {
    authorities: Vec<Certificate>,
    /// By whether they use TLS and whether they go to loopback.
    clients: Mutex<HashMap<(bool, bool), reqwest::Client>>,
    runtime: Arc<Runtime>,
}

impl Transport {
    pub fn new(authorities: Vec<Certificate>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { authorities, clients: Mutex::default(), runtime: Arc::new(runtime) })
    }

    /// Sends one request, and follows no redirect.
    pub fn send(&self, request: &Request) -> Result<Answer> {
        let client = self.client(&request.url)?;
        let builder = client.request(request.method.clone(), request.url.clone());
        let builder = builder.headers(request.headers.clone());
        let feed = Arc::new(Feed::default());
        let builder = match request.body {
            Body::Bytes(_) if request.method.is_safe() => builder,
            Body::Bytes(bytes) => builder.header(CONTENT_LENGTH, bytes.len()).body(bytes.to_vec()),
            Body::Stream { size, open } => builder.body(feed.clone().start(open()?, size)),
        };
        let patience = if request.method.is_safe() { READ_SILENCE } else { WRITE_SILENCE };
        let outcome = self.runtime.block_on(async {
            let mut sending = pin!(builder.send());
            loop {
                let before = feed.sent.load(Ordering::Relaxed);
                match tokio::time::timeout(patience, &mut sending).await {
                    Ok(outcome) => return outcome.map_err(|error| explain(error, &request.url)),
                    Err(_) if feed.sent.load(Ordering::Relaxed) == before => {
                        return Err(silence(patience).into());
                    }
                    Err(_) => {}
                }
            }
        });
        // A source that cannot be read shows as a broken connection, but no retry mends it.
        if let Some(unreadable) = feed.unreadable.get() {
            bail!("{unreadable}");
        }
        Ok(Answer {
            response: outcome?,
            unread: Bytes::new(),
            secrets: Vec::new(),
            runtime: self.runtime.clone(),
        })
    }

    fn client(&self, url: &Url) -> Result<reqwest::Client> {
        let key @ (tls, loopback) = (url.scheme() == "https", trust::is_loopback(url));
        let mut clients = locked(&self.clients);
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let builder = http::async_client().redirect(reqwest::redirect::Policy::none());
        let builder = if loopback { builder.no_proxy() } else { builder };
        // Plain HTTP must work on a machine that has no root certificates.
        let builder =
            if tls { builder.tls_certs_merge(self.authorities.clone()) } else { builder.tls_certs_only([]) };
        let client = builder.build().map_err(|error| {
            anyhow!(error)
                .context("cannot set up TLS; install ca-certificates, or check the file of --registry-ca")
        })?;
        Ok(clients.entry(key).or_insert(client).clone())
    }
}

/// How a streamed body is getting on.
#[derive(Default)]
struct Feed {
    sent: AtomicU64,
    unreadable: OnceLock<io::Error>,
}

impl Feed {
    /// Reads on a thread of its own, so that one slow source holds up no other request.
    fn start(self: Arc<Self>, mut source: Box<dyn Read + Send>, size: u64) -> reqwest::Body {
        let (sender, chunks) = mpsc::channel(2);
        std::thread::spawn(move || {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
                match source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk) {
                    Err(error) => break drop(self.unreadable.set(error)),
                    Ok(count) if count == 0 || sender.blocking_send(chunk.into()).is_err() => break,
                    Ok(count) => self.sent.fetch_add(count as u64, Ordering::Relaxed),
                };
            }
        });
        reqwest::Body::wrap(Chunks { chunks, size })
    }
}

struct Chunks {
    chunks: mpsc::Receiver<Bytes>,
    size: u64,
}

impl http_body::Body for Chunks {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.chunks.poll_recv(context).map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.size)
    }
}

/// A response, whose body is read through `Read`.
pub struct Answer {
    response: reqwest::Response,
    unread: Bytes,
    /// What the request carried that must not be printed, should the server repeat it.
    pub secrets: Vec<String>,
    runtime: Arc<Runtime>,
}

impl Answer {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn url(&self) -> &Url {
        self.response.url()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers().get(name)?.to_str().ok()
    }

    pub fn success(self) -> Result<Self> {
        if self.status().is_success() { Ok(self) } else { Err(Refusal::of(self).into()) }
    }

    /// The whole of a body that is a document.
    pub fn document(&mut self) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        self.take(MAX_DOCUMENT_BYTES + 1)
            .read_to_end(&mut body)
            .map_err(|error| Passing(error.to_string()))?;
        anyhow::ensure!(body.len() as u64 <= MAX_DOCUMENT_BYTES, "the answer is over the limit of 8 MiB");
        Ok(body)
    }

    pub fn without_secrets(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "..."))
    }
}

impl Read for Answer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let next = self
                .runtime
                .block_on(async { tokio::time::timeout(READ_SILENCE, self.response.chunk()).await });
            let next = next.map_err(|_| io::Error::other(silence(READ_SILENCE)))?;
            match next.map_err(|error| io::Error::other(broken(error)))? {
                Some(chunk) => self.unread = chunk,
                None => return Ok(0),
            }
        }
        self.unread.split_to(buffer.len().min(self.unread.len())).as_ref().read(buffer)
    }
}

fn silence(patience: Duration) -> Passing {
    Passing(format!("no answer for {} s", patience.as_secs()))
}

/// Only the innermost cause: a URL's query may hold a signature.
fn broken(error: reqwest::Error) -> Passing {
    Passing(format!("the connection failed: {}", anyhow!(error.without_url()).root_cause()))
}

fn explain(error: reqwest::Error, url: &Url) -> anyhow::Error {
    trust::tls_problem(&error, url).unwrap_or_else(|| broken(error).into())
}
