//! Where files come from. Each source pins, locates and reads one kind of input.

mod archive;
pub mod base_image;
mod catalog;
pub mod debian;
mod expansion;
pub mod installed;
pub mod listing;
mod own_files;
pub mod python;
mod redist;
mod runfile;
mod source;
pub mod wheels;

pub use catalog::{address_of, all_downloads, downloads_of, python_download, source_of};
pub use debian::system::ImageSystem;
#[cfg(any(test, fuzzing))]
pub use debian::{Index, Release};
pub use debian::{
    InstalledPackage, Inventory, Packages, UnpackedGroup, UnpackedPackage, chosen_compiler,
    configure_packages, linker_files, listed_packages, package_conflicts, package_download, package_groups,
};
pub use listing::Listing;
pub use own_files::{IGNORE_FILES, OwnFiles, is_credential};
#[cfg(any(test, fuzzing))]
pub use runfile::PatchManifest;
pub use runfile::{Runfile, UnusablePatch, has_own_runfiles, pin_own_runfiles};
pub use source::{Content, Pinner, Reason, SetNeed, Sink};
