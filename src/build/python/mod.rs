//! The layers of a recipe's Python packages, and what they give to the toolkit.

pub mod bytecode;
pub mod environment;
pub mod groups;
mod layers;
pub mod libraries;
mod order;
mod overlaps;
pub mod toolkit;

pub use groups::WheelGroup;
pub use layers::InstalledWheel;
pub use overlaps::{Overlaps, Owners};
