//! Limits a rate-limiting server to one connection, and delays requests until its `Retry-After`.

use std::fmt::Display;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::errors::StatusError;
use crate::util::{locked, report};

/// A longer `Retry-After` fails the request: a pull quota can take hours to refill.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// The sum of all waits for a rate-limited request that makes no progress.
pub const MAX_TOTAL_WAIT: Duration = Duration::from_secs(600);
/// Some servers limit clients by dropping all connections but one. A single drop may be chance.
const MAX_DROPS: usize = 3;

/// The connections to one server.
pub struct Throttle {
    server: String,
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    open: usize,
    has_served: bool,
    /// Connections that broke or timed out while others were open.
    drops: usize,
    was_rate_limited: bool,
    has_closed_idle: bool,
    not_before: Option<Instant>,
}

/// Permission to hold one connection, released on drop.
pub struct Permit {
    throttle: Arc<Throttle>,
    started_in_parallel: bool,
    /// Set on the first permit under the limit of one connection: servers count idle connections too.
    pub must_close_idle: bool,
}

impl Throttle {
    pub(super) fn new(server: &str) -> Arc<Self> {
        Arc::new(Self { server: server.into(), state: Mutex::default(), released: Condvar::new() })
    }

    pub(super) fn acquire(self: Arc<Self>) -> Permit {
        loop {
            let state =
                self.released.wait_while(locked(&self.state), |state| state.open > 0 && state.is_serial());
            let mut state = state.unwrap_or_else(PoisonError::into_inner);
            let Some(delay) = state.not_before.and_then(|time| time.checked_duration_since(Instant::now()))
            else {
                state.open += 1;
                let must_close_idle = state.is_serial() && !state.has_closed_idle;
                state.has_closed_idle |= must_close_idle;
                let started_in_parallel = state.open > 1;
                return Permit { throttle: self.clone(), started_in_parallel, must_close_idle };
            };
            drop(state);
            std::thread::sleep(delay);
        }
    }

    pub(super) fn record_success(&self) {
        locked(&self.state).has_served = true;
    }

    pub(super) fn has_served(&self) -> bool {
        locked(&self.state).has_served
    }

    /// Delays every request by `wait`, and reports the reason the first time.
    pub(super) fn slow_down(&self, why: impl Display, wait: Duration) {
        let mut state = locked(&self.state);
        state.not_before = state.not_before.max(Some(Instant::now() + wait));
        if !std::mem::replace(&mut state.was_rate_limited, true) {
            let (server, minutes) = (&self.server, MAX_TOTAL_WAIT.as_secs() / 60);
            report::note(format_args!(
                "{server} {why}; using one connection, and waiting up to {minutes} minutes at a time"
            ));
        }
    }
}

impl State {
    fn is_serial(&self) -> bool {
        self.was_rate_limited || self.drops >= MAX_DROPS
    }
}

impl Permit {
    pub fn record_status(&self, status: &StatusError) {
        let wait = status.retry_after.unwrap_or_default();
        if status.is_rate_limit() && wait <= MAX_RETRY_AFTER {
            self.throttle.slow_down(format_args!("limits requests ({status})"), wait);
        }
    }

    pub fn record_drop(&self) {
        let mut state = locked(&self.throttle.state);
        // A server that has served nothing is probably down, and serial requests would only fail later.
        if state.has_served && !state.is_serial() && (self.started_in_parallel || state.open > 1) {
            state.drops += 1;
            if state.is_serial() {
                report::note(format_args!("{} drops parallel connections; using one", self.throttle.server));
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        locked(&self.throttle.state).open -= 1;
        self.throttle.released.notify_all();
    }
}
