//! Readers that turn each kind of input into the same stream of entries.

pub mod deb;
mod entry;
mod expansion;
pub mod folder;
pub mod installed;
mod makeself;
mod patch;
pub mod runfile;
pub mod tarball;
pub mod wheel;

pub use entry::{Body, Entry, Kind, Meta, Visit};
#[cfg(any(test, fuzzing))]
pub use patch::Manifest;
