//! Builds HTTP clients, with their TLS roots, proxies and user agent.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Certificate, Client, Url, redirect};
use rustls::CertificateError::{BadSignature, UnknownIssuer};

use super::errors::{BadCertificate, Transient};
use super::{Peer, is_loopback, server};
use crate::util::locked;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Clients {
    peer: Peer,
    authorities: Vec<Certificate>,
    /// The key is whether the client uses TLS, and whether it bypasses the proxy.
    pool: Mutex<HashMap<(bool, bool), Client>>,
}

impl Clients {
    pub fn new(peer: Peer, authorities: Vec<Certificate>) -> Self {
        Self { peer, authorities, pool: Mutex::default() }
    }

    pub fn for_url(&self, url: &Url) -> Result<Client> {
        let key @ (tls, direct) = (url.scheme() == "https", self.bypasses_proxy(url));
        let mut pool = locked(&self.pool);
        if let Some(client) = pool.get(&key) {
            return Ok(client.clone());
        }
        // Fails only if a provider is installed already.
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is far less C to build than aws-lc"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = || {
            let builder = Client::builder()
                .user_agent(concat!("cudaimg/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .redirect(redirect::Policy::none());
            if direct { builder.no_proxy() } else { builder }
        };
        let with_roots = || builder().tls_certs_merge(self.authorities.clone()).build();
        let without_roots = || builder().tls_certs_only([]).build();
        let client = match (tls, direct) {
            (true, _) => with_roots(),
            (false, true) => without_roots(),
            // Slim containers have no roots, and plain HTTP needs them only for a proxy that speaks TLS.
            (false, false) => with_roots().or_else(|_| without_roots()),
        };
        let remedy = || format!("cannot set up TLS; install ca-certificates, or {}", self.how_to_trust());
        Ok(pool.entry(key).or_insert(client.with_context(remedy)?).clone())
    }

    pub fn close_idle_connections(&self) {
        locked(&self.pool).clear();
    }

    /// TLS errors are permanent; all others are `Transient`.
    pub fn explain(&self, error: reqwest::Error, url: &Url) -> anyhow::Error {
        let host = server(url);
        match tls_error(&error) {
            None => match (Transient::from(error), self.proxy_for(url)) {
                (Transient::Unreachable(cause), Some(proxy)) => {
                    Transient::Unreachable(format!("{cause} (through the proxy {proxy})")).into()
                }
                (failure, _) => failure.into(),
            },
            Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)) => {
                let remedy = self.how_to_trust();
                BadCertificate(format!("the certificate of {host} comes from an unknown authority; {remedy}"))
                    .into()
            }
            Some(problem @ rustls::Error::InvalidCertificate(_)) => {
                let remedy = "check the host's name, or have it replaced";
                BadCertificate(format!("the certificate of {host} is refused ({problem}); {remedy}")).into()
            }
            Some(problem) if self.peer == Peer::Registry => {
                anyhow!("TLS with {host} failed ({problem}); if it has no TLS, give --plain-http {host}")
            }
            Some(problem) => anyhow!("TLS with {host} failed ({problem}); if it has no TLS, write http://"),
        }
    }

    fn bypasses_proxy(&self, url: &Url) -> bool {
        self.peer == Peer::Registry && is_loopback(url)
    }

    /// The proxy that reqwest takes from the environment, without its password.
    fn proxy_for(&self, url: &Url) -> Option<String> {
        let proxy = Matcher::from_env().intercept(&url.as_str().parse().ok()?)?;
        Some(proxy.uri().authority().filter(|_| !self.bypasses_proxy(url))?.to_string())
    }

    fn how_to_trust(&self) -> &'static str {
        match self.peer {
            Peer::FileServer => "name the authority's PEM file in SSL_CERT_FILE",
            Peer::Registry => "give the authority's PEM file with --registry-ca",
        }
    }
}

fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    // `io::Error::source` skips the wrapped error.
    let cause = |&error: &&'a (dyn Error + 'static)| match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    };
    std::iter::successors(Some(error), cause).find_map(|cause| cause.downcast_ref())
}
