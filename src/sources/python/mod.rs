//! Python packages, which uv resolves and cudaimg installs.

mod checks;
mod held_back;
mod install;
mod layer;
mod origin;
mod pins;
mod pip_config;
mod preferences;
mod resolver;
mod scripts;
mod staleness;
mod uv;

pub use layer::{Content, InstalledWheel};
pub use origin::python_download;
pub use pins::{PythonPackages, pinned};
pub use scripts::launcher;
