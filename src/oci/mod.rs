//! Images as values, wherever their blobs lie.

mod archive;
mod copy;
mod files;
mod image;
mod layout;
mod local;
mod name;
mod reference;
#[cfg(test)]
mod tests;

pub use archive::{is_archive_name, save_archive, write_archive};
pub use image::{Blobs, Image, Variant, canonical_json, describe, digest_of};
pub use layout::write_layout;
pub use local::open_local;
pub use name::Name;
pub use reference::{DOCKER_HUB, Reference, registry_name};
