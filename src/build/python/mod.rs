//! The layers of a recipe's Python packages, and what they give to the toolkit.

pub mod bytecode;
mod claims;
pub mod environment;
mod groups;
mod layers;
pub mod toolkit;

pub use groups::WheelGroup;
pub use layers::{InstalledWheel, check_claims};
