//! Python packages: resolved by uv, and read as an installer would lay them out.

mod checks;
mod held_back;
mod install;
mod origin;
mod pins;
mod pip_config;
mod preferences;
mod resolver;
mod scripts;
mod staleness;
mod uv;

pub use install::install;
pub use origin::wheel_download;
pub use pins::{missing, pinned, resolve};
pub use scripts::launcher;
