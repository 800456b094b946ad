//! Conda packages: what a recipe and its files ask for.

mod channel;
mod file;
mod fit;
mod locks;
mod request;
mod spec;

pub use channel::{CONDA_FORGE, Channel, build_of, pin_of, split_file, subdir};
pub use file::CondaFile;
pub use fit::{CUDA_PACKAGES, check_fit, cuda_of};
pub use request::CondaRequest;
pub use spec::Spec;
