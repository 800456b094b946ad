//! Making pins: for `cudaimg lock`, and on first use for what no public pin covers.

pub mod first_use;
mod need;
mod relock;

pub use need::{MissingPins, Need};
pub use relock::Relock;
