//! What an image holds, how two differ, and whether one is what its recipe says.

mod attest;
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
mod scans;
mod settings;
mod verify;

pub use compare::{Differences, Side, diff, platform_name};
pub use describe::Description;
#[cfg(any(test, fuzzing))]
pub use file_system::FileSystem;
#[cfg(any(test, fuzzing))]
pub use files::changes;
pub use recorded_image::RecordedImage;
#[cfg(any(test, fuzzing))]
pub use scan::Scan;
pub use verify::{Verdict, Verification, verify};
