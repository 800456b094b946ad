//! Conda packages, which rattler solves for and cudaimg installs: as an environment, and as a toolkit.

mod config;
mod install;
mod layer;
mod origin;
mod package;
mod pins;
mod prefix;
mod provided;
mod repodata;
mod solver;
mod toolkit;

pub use install::InstalledConda;
pub use origin::conda_download;
pub use package::distribution_of;
pub use pins::{CondaPackages, pinned};
pub use provided::distributions;
pub use solver::implied_packages;
pub use toolkit::{CUDATOOLKIT, CondaForge, is_for_development, package_names};
