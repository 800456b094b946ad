//! `--cache-from`: what a build knows of its layers goes up beside the image, and serves a later build.

mod cache;
mod earlier;
mod records;

pub use cache::{BuildCache, NotInImage};
pub use earlier::CacheImage;
pub use records::RecordKind;
