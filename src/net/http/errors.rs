//! The errors of a request.

use std::io;
use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use itertools::Itertools;
use reqwest::StatusCode;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use thiserror::Error;

/// A connection failure that is worth a retry.
#[derive(Debug, Error)]
pub enum Transient {
    /// The connection could not be opened.
    #[error("{0}")]
    Unreachable(String),
    /// The connection broke or timed out.
    #[error("{0}")]
    Broken(String),
}

/// A response whose status is not a success.
#[derive(Debug, Error)]
#[error("HTTP {status}{}", self.details())]
pub struct StatusError {
    pub status: StatusCode,
    /// A registry's error code, such as `DIGEST_INVALID`.
    pub code: String,
    pub message: String,
    pub(super) retry_after: Option<Duration>,
}

#[derive(Debug, Error)]
#[error("{0}")]
pub struct BadCertificate(pub(super) String);

#[derive(Debug, Error)]
#[error("{message}")]
pub struct RetriesExhausted {
    pub(super) message: String,
    /// The server is down or rate-limiting, so other requests to it would fail too.
    pub is_out_of_service: bool,
}

impl Transient {
    pub(super) fn timeout(limit: Duration) -> Self {
        Self::Broken(format!("no answer for {} s", limit.as_secs()))
    }
}

impl From<reqwest::Error> for Transient {
    /// Keeps only the root cause, because the URL's query may hold a token.
    fn from(error: reqwest::Error) -> Self {
        let kind = if error.is_connect() { Self::Unreachable } else { Self::Broken };
        kind(format!("the connection failed: {}", anyhow!(error.without_url()).root_cause()))
    }
}

impl From<io::Error> for Transient {
    fn from(error: io::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

impl StatusError {
    /// Leaves out the response's body, which may repeat a token from the URL.
    pub fn new(status: StatusCode, headers: &HeaderMap) -> Self {
        let header = |name| headers.get(name)?.to_str().ok();
        // A date in `Retry-After` is by the server's clock, which may differ from ours.
        let now = header(DATE).and_then(|date| httpdate::parse_http_date(date).ok());
        let now = now.unwrap_or_else(SystemTime::now);
        let retry_after = header(RETRY_AFTER).and_then(|text| parse_retry_after(text, now));
        Self { status, code: String::new(), message: String::new(), retry_after }
    }

    /// The status does not show this: GitLab sends a 401, and Docker Hub a 403.
    pub fn is_immutable_tag(&self) -> bool {
        matches!(self.code.as_str(), "IMMUTABLE_TAG" | "PROTECTED_TAG" | "TAG_ALREADY_EXISTS")
            || self.message.to_lowercase().contains("immutab")
    }

    pub(super) fn is_transient(&self) -> bool {
        // Content delivery networks use 520 and up for failures of the origin server.
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=504 | 520..=599)
    }

    /// A 503 without `Retry-After` is more likely an outage than a rate limit.
    pub(super) fn is_rate_limit(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
            || self.status == StatusCode::SERVICE_UNAVAILABLE && self.retry_after.is_some()
    }

    fn details(&self) -> String {
        let details = [&self.code, &self.message].into_iter().filter(|text| !text.is_empty()).join(": ");
        if details.is_empty() { details } else { format!(" ({details})") }
    }
}

/// `Retry-After` holds seconds or a date.
fn parse_retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    let until = || Some(httpdate::parse_http_date(header).ok()?.duration_since(now).unwrap_or_default());
    header.trim().parse().ok().map(Duration::from_secs).or_else(until)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Fri, 31 Dec 1999 23:59:00 GMT").unwrap();
        let seconds = |header| parse_retry_after(header, now).map(|wait| wait.as_secs());
        assert_eq!(seconds("120"), Some(120));
        assert_eq!(seconds("Fri, 31 Dec 1999 23:59:59 GMT"), Some(59));
        assert_eq!(seconds("Fri, 31 Dec 1999 20:00:00 GMT"), Some(0));
        assert_eq!(seconds("soon"), None);
        assert_eq!(seconds("-1"), None);
    }
}
