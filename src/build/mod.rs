//! From a request to a plan, and from a plan to an image.

mod app;
mod builder;
mod check;
mod config;
mod environment;
pub mod export;
mod files;
mod image;
mod jobs;
mod libraries;
pub mod planner;
mod python;
mod role;
mod schedule;
mod secrets;
mod sizes;
mod stack;
mod start;
pub mod system;
mod toolkit;

pub use app::{AppReport, read_program};
pub use builder::{Builder, Computation};
pub use export::{Environment, NewFolder};
pub use image::{BuildReport, BuiltImage};
pub use planner::{make_plan, source_date_epoch};
pub use role::LayerRole;
pub use sizes::last_size;
pub use stack::LayerReport;
#[cfg(any(test, fuzzing))]
pub use toolkit::link_stub;
pub use toolkit::{Owners, Placement, Rules, UNPLACED};
