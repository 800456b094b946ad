//! Entries, layers and images, and the layouts and archives that hold images.

mod archive;
mod copy;
pub mod driver_guard;
pub mod elf;
mod entry;
mod files;
mod image;
pub mod layer;
mod layout;
mod local;
mod name;
mod output;
pub mod strict;
pub mod tarball;
#[cfg(test)]
mod tests;

pub use archive::{is_archive_name, write_thin_archive};
pub use copy::TEMP_PREFIX;
#[cfg(any(test, fuzzing))]
pub use elf::ElfStreamReader;
pub use elf::{ElfInfo, Versions, machine_of};
pub use entry::{Body, Entry, Kind, Meta, Visit};
pub use image::{
    Blobs, DamagedBlob, Image, Variant, canonical_json, describe, describe_bytes, digest_of, title_of, titled,
};
pub use layer::{Encoding, Layer, LayerWriter, Node, RootFs, Tree};
pub use layout::write_layout;
pub use local::{is_own_output, open_local};
pub use name::Name;
pub use output::{check_output, check_output_name, save};
pub use tarball::Member;
