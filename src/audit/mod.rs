//! What an image holds, how two differ, and whether one is what its recipe says.

mod attest;
mod compare;
mod describe;
mod files;
mod provenance;
pub mod record;
mod sbom;
mod scan;
mod settings;
mod verify;

pub use attest::Subject;
pub use compare::{Differences, Side, diff, platform_name};
pub use describe::Description;
pub use verify::{Finding, Verdict, verify};
#[cfg(any(test, fuzzing))]
pub use {files::FileSystem, scan::Scan};
