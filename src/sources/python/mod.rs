//! Python packages, which uv resolves and cudaimg installs.

mod checks;
mod groups;
mod held_back;
mod install;
mod layer;
mod origin;
mod package_set;
mod pins;
mod pip_config;
mod preferences;
mod resolver;
mod scripts;
mod staleness;
mod uv;

pub use layer::{Content, InstalledWheel};
pub use origin::python_download;
pub use package_set::PythonPackages;
pub use pins::pinned;
pub use scripts::launcher;
