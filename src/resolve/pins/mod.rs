//! Makes pins: for `cudaimg lock`, and on first use where no public pin exists.

pub mod added_packages;
pub mod first_use;
mod need;
mod relock;
pub mod step_outputs;

pub use need::{MissingPins, Need};
pub use relock::Relock;
