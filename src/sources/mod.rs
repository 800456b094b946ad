//! The sources of an image's files. Each source pins, locates and reads one kind of input.

mod archive;
pub mod base_image;
mod base_versions;
mod build_backend;
mod catalog;
pub mod conda;
pub mod debian;
mod expansion;
mod inputs;
pub mod installed;
pub mod listing;
mod origin;
mod own_files;
mod package_set;
pub mod python;
mod redist;
mod remote;
mod runfile;
mod source;
pub mod wheels;

pub use build_backend::{BackendCall, CallBackend, ReadSource};
pub use catalog::{ENVIRONMENTS, SYSTEM_PACKAGES, address_of, downloads_of, forwarding_download, source_of};
pub use debian::system::ImageSystem;
pub use debian::{
    DebianPackages, InstalledPackage, Inventory, Packages, UnpackedGroup, UnpackedPackage, chosen_compiler,
    configure_packages, installation_rounds, is_documentation, linker_files, listed_packages, needs_dpkg,
    package_conflicts, package_download, package_groups,
};
#[cfg(any(test, fuzzing))]
pub use debian::{Index, Release};
pub use inputs::{Fetched, fetch_inputs};
pub use listing::Listing;
pub use origin::read_origin;
pub use own_files::{IGNORE_FILES, OwnFiles, is_credential};
pub use package_set::{PackageLayer, PackageNeed, PackageResolver, PackageSet};
pub use python::PythonPackages;
pub use remote::{pin_remote, read_archive};
#[cfg(any(test, fuzzing))]
pub use runfile::PatchManifest;
pub use runfile::{Runfile, UnusablePatch, has_own_runfiles, pin_own_runfiles};
pub use source::{Content, FetchedInput, Pinner, Reason, SetNeed, Sink};
