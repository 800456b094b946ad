//! The CUDA side of a job: architectures, the driver, MPS and blocked libraries.

pub mod blocked;
pub mod driver;
pub mod mps;
