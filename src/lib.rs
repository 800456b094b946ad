//! Builds reproducible OCI images of CUDA toolkits.
//!
//! The command line is the stable interface. `docs/architecture.md` has the map of the folders.

mod assemble;
mod audit;
mod cache;
mod cli;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gpu;
mod gputest;
mod model;
mod net;
mod oci;
mod ops;
mod resolve;
mod runner;
mod sources;
mod util;
pub use cli::main;
