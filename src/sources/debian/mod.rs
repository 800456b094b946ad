//! Debian's and Ubuntu's archives and packages, and dpkg's database.

mod alternatives;
mod apt;
pub mod apt_sources;
mod archive_index;
mod bootstrap;
mod certificates;
pub mod copyright;
pub mod deb;
mod dpkg;
mod index;
mod inventory;
mod pins;
mod prefetch;
mod release;
mod repositories;
mod scripts;
pub mod solver;
mod superseded;
pub mod system;
pub mod unpack;

pub use apt::package_download;
pub use dpkg::UnpackedPackage;
#[cfg(any(test, fuzzing))]
pub use index::Index;
pub use inventory::{InstalledPackage, Inventory};
pub use pins::{DebianPackages, Packages, chosen_compiler, listed_packages, package_groups};
#[cfg(any(test, fuzzing))]
pub use release::Release;
pub use repositories::system_download;
pub use unpack::{
    UnpackedGroup, configure_packages, installation_rounds, is_documentation, linker_files, needs_dpkg,
    package_conflicts,
};
