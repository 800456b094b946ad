//! `--cache-from`: a push attaches the layers' cache records to the image, and a later build reads them.

mod cache;
mod image;
mod records;

pub use cache::{BuildCache, NotInImage};
pub use image::CacheImage;
pub use records::RecordKind;
