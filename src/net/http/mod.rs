//! HTTP for downloads and registries: clients, time limits, redirects, retries and resuming.

mod client;
mod errors;
mod request;
mod response;
mod resume;
mod retry;
mod throttle;
mod transport;

use std::net::IpAddr;

use reqwest::Url;

pub use errors::{BadCertificate, RetriesExhausted, StatusError, Transient};
pub use request::{Request, RequestBody};
pub use response::Response;
pub use resume::ResumableBody;
pub use retry::RetryPolicy;
pub use transport::Transport;

/// The kind of server, which decides the number of retries and the options that apply.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    FileServer,
    Registry,
}

/// The URL without its login and query, which may hold secrets.
pub fn redacted(url: &Url) -> String {
    // A private conda channel has its token in the path.
    let after_token = url.path().strip_prefix("/t/").and_then(|rest| rest.split_once('/'));
    let path = after_token.map_or(url.path().to_owned(), |(_, rest)| format!("/t/.../{rest}"));
    format!("{}{path}", url.origin().ascii_serialization())
}

/// The host and port, for messages.
pub fn server(url: &Url) -> &str {
    url.authority().rsplit('@').next().unwrap_or_default()
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost") || ip_address(url).is_some_and(|ip| ip.is_loopback())
}

/// The host, if it is an IP address.
pub fn ip_address(url: &Url) -> Option<IpAddr> {
    Some(url.host_str()?.trim_matches(['[', ']']).parse::<IpAddr>().ok()?.to_canonical())
}
