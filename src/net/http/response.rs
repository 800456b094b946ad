//! A response, whose body is read through `Read`.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use itertools::Itertools;
use reqwest::header::{AsHeaderName, HeaderMap};
use reqwest::{StatusCode, Url};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::errors::{StatusError, Transient};
use super::throttle::Permit;
use crate::util::first_bytes;

const MAX_DOCUMENT_BYTES: u64 = 8 << 20;

pub struct Response {
    /// Credentials to redact from error messages, in case the server repeats them.
    pub secrets: Vec<String>,
    pub(super) inner: reqwest::Response,
    pub(super) unread: Bytes,
    pub(super) runtime: Arc<Runtime>,
    pub(super) idle_timeout: Duration,
    pub(super) permit: Option<Permit>,
}

impl Response {
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn url(&self) -> &Url {
        self.inner.url()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.inner.headers()
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers().get(name)?.to_str().ok()
    }

    pub(super) fn bytes_left(&self) -> Option<u64> {
        self.inner.content_length()?.checked_add(self.unread.len() as u64)
    }

    pub fn success(self) -> Result<Self> {
        if self.status().is_success() { Ok(self) } else { Err(StatusError::of(self).into()) }
    }

    /// Reads a small body, such as a manifest or a token.
    pub fn document(&mut self) -> Result<Vec<u8>> {
        let body = first_bytes(self, MAX_DOCUMENT_BYTES + 1).map_err(Transient::from)?;
        anyhow::ensure!(body.len() as u64 <= MAX_DOCUMENT_BYTES, "the response is over the limit of 8 MiB");
        Ok(body)
    }

    fn redact(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "..."))
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let next = async { tokio::time::timeout(self.idle_timeout, self.inner.chunk()).await };
            let next = self.runtime.block_on(next).map_err(|_| Transient::timeout(self.idle_timeout));
            match next.and_then(|next| Ok(next?)) {
                Ok(Some(chunk)) => self.unread = chunk,
                Ok(None) => return Ok(0),
                Err(failure) => {
                    self.permit.iter().for_each(Permit::record_drop);
                    return Err(io::Error::other(failure));
                }
            }
        }
        self.unread.split_to(buffer.len().min(self.unread.len())).as_ref().read(buffer)
    }
}

impl StatusError {
    /// Includes the code and message from a registry's error body.
    pub fn of(mut response: Response) -> Self {
        let mut body = Vec::new();
        // If the body cannot be read, the status alone will do.
        let _ = response.by_ref().take(64 << 10).read_to_end(&mut body);
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = |field: &str| -> String {
            let text = match &body["errors"][0][field] {
                Value::String(text) => text.clone(),
                Value::Object(fields) if !fields.is_empty() => Value::from(fields.clone()).to_string(),
                _ => String::new(),
            };
            response.redact(&text).chars().filter(|c| !c.is_control()).take(300).collect()
        };
        // GitLab gives its reason only in the detail.
        let message = ["message", "detail"].map(text).into_iter().filter(|text| !text.is_empty()).join(": ");
        Self { code: text("code"), message, ..Self::new(response.status(), response.headers()) }
    }
}
