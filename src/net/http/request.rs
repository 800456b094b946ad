//! A request, and the streaming of its body.

use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use reqwest::header::HeaderMap;
use reqwest::{Method, Url};
use tokio::sync::mpsc;

const CHUNK_BYTES: u64 = 512 << 10;

#[derive(Clone)]
pub struct Request<'a> {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: RequestBody<'a>,
}

#[derive(Clone, Copy)]
pub enum RequestBody<'a> {
    Bytes(&'a [u8]),
    /// `open` is called again for each retry or redirect.
    Stream {
        size: u64,
        open: &'a dyn Fn() -> Result<Box<dyn Read + Send>>,
    },
}

impl Request<'_> {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: RequestBody::Bytes(&[]) }
    }

    pub fn header(mut self, name: reqwest::header::HeaderName, value: &str) -> Result<Self> {
        self.headers.insert(name, value.parse()?);
        Ok(self)
    }
}

#[derive(Default)]
pub struct Upload {
    pub bytes_sent: AtomicU64,
    pub read_error: OnceLock<io::Error>,
}

impl Upload {
    /// Reads `source` on its own thread, so that a slow source does not block other requests.
    pub fn start(self: Arc<Self>, mut source: Box<dyn Read + Send>) -> reqwest::Body {
        let (sender, mut chunks) = mpsc::channel::<Bytes>(2);
        std::thread::spawn(move || {
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
                match source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk) {
                    Err(error) => break drop(self.read_error.set(error)),
                    Ok(count) if count == 0 || sender.blocking_send(chunk.into()).is_err() => break,
                    Ok(count) => self.bytes_sent.fetch_add(count as u64, Ordering::Relaxed),
                };
            }
        });
        let chunks = stream::poll_fn(move |context| chunks.poll_recv(context));
        reqwest::Body::wrap(StreamBody::new(chunks.map(|chunk| io::Result::Ok(Frame::data(chunk)))))
    }
}
