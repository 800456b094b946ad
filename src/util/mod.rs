//! Helpers that know nothing of CUDA.

mod address;
mod exit;
pub mod files;
mod git_files;
pub mod nearest;
pub mod report;
pub mod secrets;
pub mod table;
pub mod text;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use address::{Address, without_secrets};
pub use exit::Exit;
pub use files::first_bytes;
pub use git_files::GitFiles;
pub use nearest::unknown_name;
pub use report::Reporter;
pub use text::printable;

/// Locks a mutex even if it is poisoned, because cleanup must go on after another thread's panic.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Declares a static regular expression from one or more literals. Compiles on first use.
macro_rules! pattern {
    ($name:ident = $($part:literal)+) => {
        static $name: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new(concat!($($part),+)).expect("the pattern is valid"));
    };
}
pub(crate) use pattern;

/// Implements `Serialize` and `Deserialize` through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Property tests try the same cases in every run, and leave no file behind.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
