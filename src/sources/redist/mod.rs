//! NVIDIA's redistributable archives.

mod manifest;
mod source;

pub use source::Redist;
