//! Python packages: resolved by the machine's uv or pip, and read as an installer would lay them out.

mod install;
mod origin;
mod pins;
mod pip;
mod preferences;
mod question;
mod scripts;
mod uv;

pub use install::install;
pub use origin::wheel_download;
pub use pins::{missing, pinned, resolve};
pub use scripts::launcher;
