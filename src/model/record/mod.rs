//! A record holds exactly the values that decide an image's bytes. Each image carries its record.

mod conda;
mod fields;
mod origin;
mod python;
mod read;
mod step;
mod toolkit;

pub use conda::Conda;
pub use fields::{
    App, DEFAULT_EPOCH, LAYER_FORMAT, MAX_EPOCH, PackageGroup, PlannedFile, RECORD_FIELD, RECORD_FORMAT,
    Record, Settings, System, toolkit_root,
};
pub use origin::{PinnedOrigin, PinnedRemote};
pub use python::{BuildOptions, BuildTools, Python, PythonSource, SourceBuild, SourceCode, VENV};
pub use step::PlannedStep;
pub use toolkit::{Claims, FALLBACK_COMPONENT, Input, Toolkit, claims_of};
