use anyhow::{Context, Result, bail, ensure};
use reqwest::header::{AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode, Url};

use super::challenge::Challenge;
use super::{Options, trust};
use crate::model::{DOCKER_HUB, registry_name};
use crate::net::http::{self, BadCertificate, Peer, Request, Response, RetryPolicy, Transient, Transport};

/// A connection to a registry.
pub struct Endpoint {
    /// The root of the API: `https://HOST/v2/`.
    pub base: Url,
    transport: Transport,
    plain_http: Vec<String>,
}

impl Endpoint {
    /// Finds out, with no credentials, whether the registry speaks TLS and how it wants a login.
    pub fn connect(options: &Options, registry: &str) -> Result<(Self, Option<Challenge>)> {
        let host = if registry == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        let root = |scheme: &str| {
            Url::parse(&format!("{scheme}://{host}/v2/")).with_context(|| format!("{host} is no valid host"))
        };
        let transport = Transport::new(Peer::Registry, trust::authorities(&options.registry_ca, registry)?)?;
        let mut endpoint = Self { base: root("https")?, transport, plain_http: options.plain_http.clone() };
        let may_be_plain = endpoint.allows_plain_http(registry) || http::is_loopback(&endpoint.base);
        let mut tries = 0;
        let policy = RetryPolicy { peer: Peer::Registry, server: registry, last_resort: None };
        let response = policy.run(|| {
            tries += 1;
            let plain = if may_be_plain { Some(root("http")?) } else { None };
            match endpoint.detect_scheme(plain, root("https")?) {
                // The name is probably wrong, so fail without the full minute of retries.
                Err(error) if error.is::<Transient>() && tries > 3 => {
                    bail!("cannot reach the registry {registry}; check its name and port, and any proxy: {error}")
                }
                Ok(response) if response.status() == StatusCode::NOT_FOUND => {
                    bail!("{registry} is not an OCI registry: it has no /v2/; check its name and port")
                }
                Ok(response) if matches!(response.status().as_u16(), 401 | 403) => Ok(response),
                response => response?.success(),
            }
        })?;
        let challenge =
            Challenge::of(response.headers()).filter(|_| response.url().origin() == endpoint.base.origin());
        Ok((endpoint, challenge))
    }

    /// Sends a request and follows redirects. `authorization` is sent only to `owner`'s origin.
    pub fn send(
        &self,
        request: &Request,
        owner: &Url,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response> {
        let mut request = request.clone();
        if let Some(authorization) = authorization.filter(|_| request.url.origin() == owner.origin()) {
            request.headers.insert(AUTHORIZATION, authorization.clone());
        }
        self.transport.follow(&request, |from, location| trust::resolve(&self.base, from, location))
    }

    /// Follows no redirect, for a request whose body holds a secret.
    pub fn send_without_redirects(&self, request: &Request) -> Result<Response> {
        self.transport.send(request)
    }

    pub fn location(&self, response: &Response) -> Result<Url> {
        let location = response.header(LOCATION);
        let location =
            location.with_context(|| format!("the response {} has no Location", response.status()))?;
        trust::resolve(&self.base, response.url(), location)
    }

    /// Fails if a login sent to the token service `realm` would travel unencrypted to a host that the user
    /// has not allowed.
    pub fn check_token_service(&self, realm: &Url) -> Result<()> {
        let (registry, service) = (self.base.authority(), http::server(realm));
        ensure!(
            realm.scheme() == "https"
                || realm.host() == self.base.host()
                || http::is_loopback(realm)
                || self.allows_plain_http(service),
            "{registry} asks for the login to be sent to {service} without TLS; to allow that, give --plain-http {service}"
        );
        Ok(())
    }

    fn allows_plain_http(&self, server: &str) -> bool {
        self.plain_http.iter().any(|allowed| registry_name(allowed) == server)
    }

    /// Pings the registry, and keeps the base URL that worked. HTTP goes first where it is allowed: a TLS
    /// server rejects it at once, but a plain server may hang on a TLS handshake.
    fn detect_scheme(&mut self, plain: Option<Url>, tls: Url) -> Result<Response> {
        match plain.map(|plain| self.ping(plain)) {
            Some(Ok(response))
                if response.status() != StatusCode::BAD_REQUEST && response.url().scheme() == "http" =>
            {
                Ok(response)
            }
            Some(Err(plain_error)) => {
                self.ping(tls).map_err(|error| if error.is::<BadCertificate>() { error } else { plain_error })
            }
            _ => self.ping(tls),
        }
    }

    fn ping(&mut self, base: Url) -> Result<Response> {
        self.base = base;
        self.send(&Request::new(Method::GET, self.base.clone()), &self.base, None)
    }
}
