//! Turns a recipe, a selection and a lock into plans.

pub mod advice;
mod base;
mod conda_toolkit;
mod default_name;
mod forwarding;
mod network_steps;
mod origins;
mod pinning;
mod pins;
pub mod planner;
mod program;
mod python_sources;
mod python_toolkit;
mod resolved;
mod search_path;
mod secrets;
mod steps;

pub use pinning::plan_builder;
pub use pins::{MissingPins, Need, Relock};
pub use planner::{make_plan, source_date_epoch};
pub use resolved::{Resolved, resolve};
