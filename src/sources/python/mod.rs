//! Python packages, which uv resolves and cudaimg installs.

mod build_wheels;
mod checks;
mod install;
mod layer;
mod origin;
mod packages;
mod pins;
mod pip_config;
mod preferences;
mod project;
mod python2;
mod resolver;
pub(super) mod scripts;
mod source;
mod staleness;
mod stand_in;
mod uv;
mod uv_log;
mod wheel_pins;

pub use layer::{Content, InstalledWheel};
pub use origin::python_download;
pub use pins::{PythonPackages, pinned};
pub use preferences::earlier_sets;
pub use project::{Hook, Project};
pub use scripts::launcher;
