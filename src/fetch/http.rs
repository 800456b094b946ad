//! Downloads over HTTP that resume and retry.

use std::collections::HashSet;
use std::io::Read;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, anyhow};
use backon::{BlockingRetryable, ExponentialBuilder};
use reqwest::blocking::{Client, Response};
use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{StatusCode, Url};

use super::partial::Partial;
use super::progress::Meter;
use super::room;
use crate::common::{self, locked, ui};
use crate::store::Store;

const STALL_SECONDS: u64 = 30;
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_factor(3.0).with_max_times(4);

pub(super) enum Failure {
    /// Worth another try at the same place.
    Passing(anyhow::Error),
    /// The next place may have the file.
    NotHere(anyhow::Error),
    /// Stops the build.
    Fatal(anyhow::Error),
}

#[derive(Default)]
pub(super) struct Http {
    connector: OnceLock<Connector>,
    /// Servers that took no connection, so that each file does not wait for them again.
    unreachable: Mutex<HashSet<String>>,
}

struct Connector {
    client: Client,
    has_roots: bool,
}

/// One file on its way into a `Partial`.
pub(super) struct Transfer<'a> {
    pub url: &'a Url,
    /// The pinned size, or else a limit.
    pub max_bytes: u64,
    pub partial: &'a Partial,
    pub store: &'a Store,
    pub meter: &'a Meter,
}

impl Http {
    /// Completes the partial file. Tries go on for as long as they get further.
    pub fn download(&self, transfer: &Transfer) -> Result<(), Failure> {
        let server = transfer.url.origin().ascii_serialization();
        let unreachable = || locked(&self.unreachable);
        if unreachable().contains(&server) {
            return Err(Failure::NotHere(anyhow!("the server cannot be reached")));
        }
        let Connector { client, has_roots } = self.connector().map_err(Failure::Fatal)?;
        if transfer.url.scheme() == "https" && !has_roots {
            return Err(Failure::NotHere(anyhow!(
                "this machine has no root certificates; install ca-certificates, or set SSL_CERT_FILE"
            )));
        }
        let mut furthest = transfer.partial.len();
        loop {
            let outcome = (|| transfer.attempt(client))
                .retry(BACKOFF)
                .when(|failure| matches!(failure, Failure::Passing(_)) && transfer.partial.len() <= furthest)
                .call();
            let Err(Failure::Passing(error)) = outcome else { return outcome };
            if transfer.partial.len() <= furthest {
                if error.downcast_ref().is_some_and(reqwest::Error::is_connect) {
                    unreachable().insert(server);
                }
                return Err(Failure::NotHere(anyhow!("{}", error.root_cause())));
            }
            furthest = transfer.partial.len();
            ui::note(format_args!("Resuming {} after: {}", shown(transfer.url), error.root_cause()));
        }
    }

    fn connector(&self) -> anyhow::Result<&Connector> {
        if let Some(connector) = self.connector.get() {
            return Ok(connector);
        }
        let seconds = std::env::var("CUDAIMG_TIMEOUT").map_or(Ok(STALL_SECONDS), |text| text.parse());
        let seconds = seconds.context("CUDAIMG_TIMEOUT must be a whole number of seconds")?;
        // The blocking client applies its timeout to each read, not to the whole body.
        let builder = || common::http::client().timeout(Duration::from_secs(seconds.clamp(1, 86_400)));
        let connector = match builder().build() {
            Ok(client) => Connector { client, has_roots: true },
            // reqwest demands the system's roots, which slim containers lack and plain HTTP does not need.
            Err(_) => Connector { client: builder().tls_certs_only([]).build()?, has_roots: false },
        };
        Ok(self.connector.get_or_init(|| connector))
    }
}

impl Transfer<'_> {
    fn attempt(&self, client: &Client) -> Result<(), Failure> {
        let have = self.partial.len();
        if have == self.max_bytes {
            return Ok(());
        }
        let mut request = client.get(self.url.clone());
        if have > 0 {
            request = request.header(RANGE, format!("bytes={have}-"));
        }
        let response = request.send().map_err(|error| Failure::Passing(error.without_url().into()))?;
        let status = response.status();
        let answer = || anyhow!("the server answered {status}");
        match status {
            StatusCode::PARTIAL_CONTENT if range_start(&response) == Some(have) => {}
            // Also what a server that ignores `Range` answers.
            StatusCode::OK => self.start_over()?,
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                self.start_over()?;
                return Err(Failure::Passing(answer()));
            }
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                return Err(Failure::Passing(answer()));
            }
            _ if status.is_server_error() => return Err(Failure::Passing(answer())),
            _ => return Err(Failure::NotHere(answer())),
        }
        // Not every pin has a size, so the estimate may have left this file out.
        let announced = response.content_length().unwrap_or(0).min(self.max_bytes);
        room::ensure(self.store.root(), announced, "--cache-dir").map_err(Failure::Fatal)?;
        self.receive(response)
    }

    fn receive(&self, mut body: Response) -> Result<(), Failure> {
        let mut buffer = vec![0; 256 << 10];
        let mut have = self.partial.len();
        loop {
            self.meter.set(have);
            let count = body.read(&mut buffer).map_err(|error| Failure::Passing(error.into()))?;
            if count == 0 {
                return Ok(());
            }
            have += count as u64;
            if have > self.max_bytes {
                self.start_over()?;
                let (url, limit) = (shown(self.url), self.max_bytes);
                return Err(Failure::Fatal(anyhow!(
                    "{url} sends more than the {limit} bytes expected, so it is not the pinned file"
                )));
            }
            self.store.writing(self.partial.append(&buffer[..count])).map_err(Failure::Fatal)?;
        }
    }

    fn start_over(&self) -> Result<(), Failure> {
        self.store.writing(self.partial.clear()).map_err(Failure::Fatal)
    }
}

fn range_start(response: &Response) -> Option<u64> {
    let range = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    range.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok()
}

/// An address without the password or token that it may hold.
pub(super) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
