//! NVIDIA's runfiles.

mod makeself;
mod origin;
mod own_files;
mod patch;
mod reader;
mod source;

pub use own_files::{has_own_runfiles, pin_own_runfiles};
#[cfg(any(test, fuzzing))]
pub use patch::PatchManifest;
pub use patch::UnusablePatch;
pub use reader::{Runfile, version_in};
pub use source::Runfiles;
