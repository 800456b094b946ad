//! A response body that resumes after a broken connection.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::Result;
use reqwest::header::{CONTENT_RANGE, HeaderMap, RANGE};
use reqwest::{Method, StatusCode, Url};

use super::errors::{StatusError, Transient};
use super::request::Request;
use super::response::Response;
use super::retry::RetryPolicy;
use super::throttle::Throttle;
use super::{Peer, server};

pub struct ResumableBody<F> {
    peer: Peer,
    /// Each retry starts here, because the token in a redirect's URL may have expired.
    url: Url,
    headers: HeaderMap,
    /// Must return an error for an unsuccessful status.
    send: F,
    last_resort: Option<Arc<Throttle>>,
    offset: u64,
    response: Option<Response>,
}

impl<F: Fn(&Request) -> Result<Response>> ResumableBody<F> {
    /// The body of a GET, from `offset` on. Nothing is sent before the first read.
    pub fn new(peer: Peer, request: Request, offset: u64, send: F) -> Self {
        let Request { url, headers, .. } = request;
        Self { peer, url, headers, send, last_resort: None, offset, response: None }
    }

    /// Given the server's throttle, retries last for minutes: there is no other server to try.
    pub fn last_resort(self, throttle: Option<Arc<Throttle>>) -> Self {
        Self { last_resort: throttle, ..self }
    }

    /// Like `Read::read`, but with typed errors. Each call has a fresh set of retries.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let (server, last_resort) = (server(&self.url), self.last_resort.as_deref());
        RetryPolicy { peer: self.peer, server, last_resort }.run(|| {
            let mut response = match self.response.take() {
                Some(response) => response,
                None => {
                    let request = Request::new(Method::GET, self.url.clone());
                    open(&Request { headers: self.headers.clone(), ..request }, self.offset, &self.send)?
                }
            };
            let count = response.read(buffer).map_err(Transient::from)?;
            self.response = Some(response);
            self.offset += count as u64;
            Ok(count)
        })
    }

    /// The rest of the `Content-Length`.
    pub fn bytes_left(&self) -> Option<u64> {
        self.response.as_ref()?.bytes_left()
    }
}

fn open(request: &Request, offset: u64, send: impl Fn(&Request) -> Result<Response>) -> Result<Response> {
    let skip_to_offset = |mut response: Response| {
        io::copy(&mut response.by_ref().take(offset), &mut io::sink()).map_err(Transient::from)?;
        Ok(response)
    };
    if offset > 0 {
        let starts_at_offset = |range: &str| range.starts_with(&format!("bytes {offset}-"));
        let is_bad_range = |rejection: &StatusError| rejection.status == StatusCode::RANGE_NOT_SATISFIABLE;
        match send(&request.clone().header(RANGE, &format!("bytes={offset}-"))?) {
            // The server ignores `Range`.
            Ok(response) if response.status() != StatusCode::PARTIAL_CONTENT => {
                return skip_to_offset(response);
            }
            Ok(response) if response.header(CONTENT_RANGE).is_some_and(starts_at_offset) => {
                return Ok(response);
            }
            Err(error) if !error.downcast_ref().is_some_and(is_bad_range) => return Err(error),
            _ => {}
        }
    }
    skip_to_offset(send(request)?)
}
