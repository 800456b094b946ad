//! Describes, compares and verifies images, and writes their SBOM and provenance.

mod attestations;
mod compare;
mod describe;
mod file_system;
mod files;
mod packages;
mod provenance;
pub mod record;
mod recorded_image;
pub mod runfile;
mod sbom;
mod scan;
mod settings;
mod verify;

pub use compare::{Differences, Side, diff, platform_name};
pub use describe::Description;
pub use recorded_image::RecordedImage;
pub use verify::{Verdict, Verification, unsteady_steps, verify};
#[cfg(any(test, fuzzing))]
pub use {file_system::FileSystem, files::changes, scan::Scan};
