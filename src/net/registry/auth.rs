//! Logs in to a registry, and renews its tokens.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Url};
use serde_json::Value;

use super::challenge::{Challenge, TokenService};
use super::credentials::{Login, Secret};
use super::endpoint::Endpoint;
use super::{credentials, trust};
use crate::model::Reference;
use crate::net::http::{Request, RequestBody, Response, StatusError};

/// The lifetime assumed for a token that states none, or a shorter one.
const MIN_TOKEN_SECONDS: u64 = 60;
const MAX_TOKEN_SECONDS: u64 = 3600;

pub struct Auth {
    reference: Reference,
    challenge: Option<Challenge>,
    /// Looked up only at the first challenge, because a credential helper may prompt the user.
    login: Option<Option<Login>>,
    /// The token for each set of scopes, and when to renew it.
    tokens: HashMap<Vec<String>, (HeaderValue, Instant)>,
    /// All tokens issued so far, for redaction: a request in flight may carry a replaced one.
    granted: Vec<HeaderValue>,
}

impl Auth {
    pub fn new(reference: &Reference, mut challenge: Option<Challenge>) -> Self {
        // The scopes in a ping's challenge belong to no repository; GHCR names a placeholder.
        if let Some(Challenge::Bearer(service)) = &mut challenge {
            service.scopes.clear();
        }
        let reference = reference.clone();
        Self { reference, challenge, login: None, tokens: HashMap::new(), granted: Vec::new() }
    }

    /// The `Authorization` header for a request that needs `scopes`.
    pub fn header(&mut self, endpoint: &Endpoint, scopes: &[String]) -> Result<Option<HeaderValue>> {
        let Some(challenge) = &self.challenge else { return Ok(None) };
        if self.login.is_none() {
            self.login = Some(credentials::find(&self.reference)?);
        }
        let Challenge::Bearer(service) = challenge else { return self.basic() };
        if let Some((token, _)) = self.tokens.get(scopes).filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(Some(token.clone()));
        }
        let (token, renew_at) = self.fetch_token(endpoint, service, scopes)?;
        self.tokens.insert(scopes.to_vec(), (token.clone(), renew_at));
        self.granted.push(token.clone());
        Ok(Some(token))
    }

    /// Updates the challenge after a 401 to a request that carried `used`. Returns whether to retry.
    pub fn handle_unauthorized(
        &mut self,
        response: &Response,
        used: Option<&HeaderValue>,
        scopes: &[String],
    ) -> bool {
        let is_first_challenge = self.challenge.is_none();
        // Harbor answers a stale token with a Basic challenge, though a new token would do.
        let challenges = [Challenge::of(response.headers()), self.challenge.take()].into_iter().flatten();
        self.challenge = challenges.min_by_key(|challenge| *challenge == Challenge::Basic);
        if let Some(Challenge::Bearer(service)) = &mut self.challenge {
            // Keep only the scopes that later tokens would not request anyway.
            service.scopes.retain(|demanded| scopes.iter().all(|own| resource(own) != resource(demanded)));
        }
        // Another thread may have renewed the token already.
        self.tokens.retain(|_, (token, _)| Some(&*token) != used);
        match self.challenge {
            Some(Challenge::Bearer(_)) => true,
            Some(Challenge::Basic) => is_first_challenge || used.is_none() && self.login().is_some(),
            None => false,
        }
    }

    /// The error for a 401 or 403, with advice on logging in.
    pub fn denied(&self, mut response: Response, action: &str) -> anyhow::Error {
        response.secrets.extend(self.secrets());
        let (registry, repository) = (&self.reference.registry, &self.reference.repository);
        let (rejection, remedy) = (StatusError::of(response), credentials::remedy(registry));
        let advice = match self.login() {
            _ if rejection.is_immutable_tag() || rejection.message.to_lowercase().contains("quota") => {
                return rejection.into();
            }
            Some(Login { origin, .. }) => format!(
                "{registry} refused the credentials from {origin} to {action} {repository}; check the repository's name and the account's rights, or {remedy}"
            ),
            None => {
                format!("{registry} wants a login to {action} {repository}, and none was found; {remedy}")
            }
        };
        anyhow!(rejection).context(advice)
    }

    /// The password and tokens, in every encoding that was sent.
    pub fn secrets(&self) -> Vec<String> {
        let headers = self.granted.iter().cloned().chain(self.basic().ok().flatten());
        let sent = headers.filter_map(|header| Some(header.to_str().ok()?.split_once(' ')?.1.to_owned()));
        let own = self.login().map(|login| match &login.secret {
            Secret::Password { password: secret, .. } | Secret::IdentityToken(secret) => secret.clone(),
        });
        sent.chain(own).collect()
    }

    fn login(&self) -> Option<&Login> {
        self.login.as_ref()?.as_ref()
    }

    fn basic(&self) -> Result<Option<HeaderValue>> {
        let pair = self.login().map(|login| match &login.secret {
            Secret::Password { username, password } => format!("{username}:{password}"),
            Secret::IdentityToken(token) => format!("<token>:{token}"),
        });
        pair.map(|pair| authorization("Basic", &BASE64_STANDARD.encode(pair))).transpose()
    }

    fn fetch_token(
        &self,
        endpoint: &Endpoint,
        service: &TokenService,
        scopes: &[String],
    ) -> Result<(HeaderValue, Instant)> {
        let realm = trust::resolve(&endpoint.base, &endpoint.base, &service.realm)?;
        if self.login().is_some() {
            endpoint.check_token_service(&realm)?;
        }
        // The registry's own scopes go first, because some services read only one.
        let all = service.scopes.iter().chain(scopes).collect_vec();
        let scope = all.iter().join(" ");
        let service_field = service.service.iter().map(|name| ("service", name.as_str()));
        let requested_at = Instant::now();

        let mut response = None;
        if let Some(Login { secret: Secret::IdentityToken(token), .. }) = self.login() {
            let fields = [
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "cudaimg"),
                ("scope", &scope),
            ];
            let form = with_query(endpoint.base.clone(), service_field.clone().chain(fields));
            let request = Request::new(Method::POST, realm.clone())
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")?;
            let body = RequestBody::Bytes(form.query().unwrap_or_default().as_bytes());
            // Not every service has the OAuth 2 form.
            response = Some(endpoint.send_without_redirects(&Request { body, ..request })?)
                .filter(|response| !matches!(response.status().as_u16(), 400 | 401 | 404 | 405));
        }
        let mut response = match response {
            Some(response) => response,
            None => {
                let scope_fields = all.iter().map(|scope| ("scope", scope.as_str()));
                let url = with_query(realm.clone(), service_field.chain(scope_fields));
                endpoint.send(&Request::new(Method::GET, url), &realm, self.basic()?.as_ref())?
            }
        };
        if matches!(response.status().as_u16(), 401 | 403) {
            return Err(self.denied(response, "use"));
        }
        response.secrets = self.secrets();
        let grant: Value = serde_json::from_slice(&response.success()?.document()?).unwrap_or_default();
        let token = ["token", "access_token"]
            .iter()
            .find_map(|field| grant[field].as_str().filter(|token| !token.is_empty()));
        let token =
            token.with_context(|| format!("the token service at {} gave no token", realm.authority()))?;
        let lifetime =
            grant["expires_in"].as_u64().unwrap_or_default().clamp(MIN_TOKEN_SECONDS, MAX_TOKEN_SECONDS);
        Ok((authorization("Bearer", token)?, requested_at + Duration::from_secs(lifetime * 3 / 4)))
    }
}

/// A scope without its actions: `repository:team/cuda`.
fn resource(scope: &str) -> &str {
    scope.rsplit_once(':').map_or(scope, |(resource, _)| resource)
}

pub fn with_query<'a>(mut url: Url, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Url {
    url.query_pairs_mut().extend_pairs(pairs);
    url
}

fn authorization(scheme: &str, credential: &str) -> Result<HeaderValue> {
    let mut header =
        HeaderValue::try_from(format!("{scheme} {credential}")).context("the token is not valid text")?;
    header.set_sensitive(true);
    Ok(header)
}
