//! Which failures are retried, and for how long.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Error, Result};
use backon::{BlockingRetryable, ExponentialBuilder};

use super::Peer;
use super::errors::{RetriesExhausted, StatusError, Transient};
use super::throttle::{MAX_RETRY_AFTER, MAX_TOTAL_WAIT, Throttle};
use crate::util::report;

pub struct RetryPolicy<'a> {
    pub peer: Peer,
    pub server: &'a str,
    /// The server's throttle, if there is no other server to try.
    pub last_resort: Option<&'a Throttle>,
}

#[derive(Clone, Copy, PartialEq)]
enum Failure {
    Permanent,
    Transient,
    RateLimited,
    WaitTooLong(Duration),
}

impl RetryPolicy<'_> {
    /// Retries `attempt`. `RetriesExhausted` is not retried, so nested calls do not multiply their tries.
    pub fn run<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.run_with_sleep(std::thread::sleep, attempt)
    }

    /// Transient failures get a few quick retries, inside a slow retry loop for rate limits.
    fn run_with_sleep<T>(
        &self,
        sleep: impl Fn(Duration),
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        // A file can come from other servers; an image has only its registry.
        let (retries, factor) = if self.peer == Peer::Registry { (8, 2.0) } else { (4, 3.0) };
        let quick = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_jitter();
        let quick = quick.with_factor(factor).with_max_times(retries);
        let slow = ExponentialBuilder::new().without_max_times();
        let waited = Cell::new(Duration::ZERO);
        // A firewall sends no 429: it refuses connections for a while.
        let is_blocked = |error: &Error| {
            classify(error) == Failure::Transient && self.last_resort.is_some_and(Throttle::has_served)
        };
        // backon's blocking API cannot change a delay to `Retry-After`, so `notify` does the sleeping.
        let wait = |error: &Error, delay: Duration| {
            if self.peer == Peer::Registry {
                let (server, seconds) = (self.server, delay.as_secs_f32());
                report::warn(format_args!("{server}: {error:#}; trying again in {seconds:.1} s"));
            }
            sleep(delay);
        };
        let with_quick_retries = || {
            (&mut attempt)
                .retry(quick)
                .sleep(drop::<Duration>)
                .when(|error| {
                    classify(error) == Failure::Transient && (waited.get().is_zero() || !is_blocked(error))
                })
                .notify(|error, delay| wait(error, retry_after(error).unwrap_or(delay)))
                .call()
        };
        let outcome = with_quick_retries
            .retry(slow)
            .sleep(drop::<Duration>)
            .when(|error| {
                waited.get() < MAX_TOTAL_WAIT
                    && (classify(error) == Failure::RateLimited || is_blocked(error))
            })
            .notify(|error, delay| {
                if let Some(throttle) = self.last_resort.filter(|_| is_blocked(error)) {
                    throttle.slow_down(format_args!("has stopped serving ({error:#})"), Duration::ZERO);
                }
                let delay = retry_after(error).filter(|asked| !asked.is_zero()).unwrap_or(delay);
                waited.set(waited.get() + delay);
                wait(error, delay);
            })
            .call();
        outcome.map_err(|error| {
            let (why, is_out_of_service) = match classify(&error) {
                Failure::Permanent => return error,
                Failure::WaitTooLong(wait) => {
                    let wait = humantime::format_duration(Duration::from_secs(wait.as_secs()));
                    (format!("asks for a wait of {wait}; try again then"), true)
                }
                _ if waited.get() >= MAX_TOTAL_WAIT => {
                    let minutes = waited.get().as_secs() / 60;
                    (format!("still turns requests away after {minutes} minutes; try later"), true)
                }
                _ => (
                    format!("still fails after {retries} retries; try later"),
                    matches!(error.downcast_ref(), Some(Transient::Unreachable(_))),
                ),
            };
            RetriesExhausted { message: format!("{} {why}: {error:#}", self.server), is_out_of_service }
                .into()
        })
    }
}

fn classify(error: &Error) -> Failure {
    match error.downcast_ref::<StatusError>() {
        Some(status) if status.is_transient() => match status.retry_after {
            Some(wait) if wait > MAX_RETRY_AFTER => Failure::WaitTooLong(wait),
            _ if status.is_rate_limit() => Failure::RateLimited,
            _ => Failure::Transient,
        },
        None if error.is::<Transient>() => Failure::Transient,
        _ => Failure::Permanent,
    }
}

fn retry_after(error: &Error) -> Option<Duration> {
    error.downcast_ref::<StatusError>()?.retry_after
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use reqwest::StatusCode;
    use reqwest::header::{HeaderMap, RETRY_AFTER};

    use super::*;

    /// The delays in whole seconds, and the final error, for a server that repeats these responses.
    fn waits_of(responses: &[(u16, Option<u32>)], last_resort: Option<&Throttle>) -> (Vec<u64>, String) {
        let (delays, mut responses) = (RefCell::new(Vec::new()), responses.iter().cycle());
        let policy = RetryPolicy { peer: Peer::FileServer, server: "a.test", last_resort };
        let outcome = policy.run_with_sleep::<()>(
            |delay| delays.borrow_mut().push(delay.as_secs()),
            || {
                let &(status, retry_after) = responses.next().unwrap();
                let headers = HeaderMap::from_iter(retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
                Err(StatusError::new(StatusCode::from_u16(status).unwrap(), &headers).into())
            },
        );
        (delays.take(), outcome.unwrap_err().to_string())
    }

    fn waits(status: u16, retry_after: Option<u32>) -> (Vec<u64>, String) {
        waits_of(&[(status, retry_after)], None)
    }

    #[test]
    fn faults_between_rate_limits_do_not_add_up() {
        let (_, end) = waits_of(&[(429, Some(10)), (502, None)], None);
        assert!(end.contains("after 10 minutes"), "{end}");
    }

    #[test]
    fn the_last_place_gets_ten_minutes_once_it_has_served() {
        let throttle = Throttle::new("a.test");
        assert!(waits_of(&[(504, None)], Some(&throttle)).1.contains("after 4 retries"));
        throttle.record_success();
        assert!(waits_of(&[(504, None)], Some(&throttle)).1.contains("after 10 minutes"));
    }

    #[test]
    fn a_throttling_server_gets_ten_minutes() {
        for status in [429, 503] {
            let (delays, end) = waits(status, Some(10));
            assert_eq!(delays, [10; 60]);
            assert!(end.starts_with("a.test still turns requests away after 10 minutes"), "{end}");
        }
        for unnamed in [None, Some(0)] {
            let (delays, _) = waits(429, unnamed);
            assert_eq!(delays[..8], [1, 2, 4, 8, 16, 32, 60, 60]);
            assert_eq!(delays.iter().sum::<u64>() / 60, 10);
        }
    }

    #[test]
    fn other_failures_get_a_few_tries_or_none() {
        assert_eq!(waits(503, None).0.len(), 4);
        assert_eq!(waits(502, Some(3)).0, [3; 4]);
        assert_eq!(waits(404, Some(3)), (vec![], "HTTP 404 Not Found".into()));
        assert!(waits(429, Some(301)).1.contains("asks for a wait of 5m 1s"));
    }
}
