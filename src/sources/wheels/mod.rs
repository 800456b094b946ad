//! NVIDIA's wheels.

pub mod metadata;
pub(super) mod pip;
mod source;
pub mod wheel;

pub use source::Wheels;
