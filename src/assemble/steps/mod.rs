//! A recipe's steps, and the systems that they and other compiled code are built in.

mod architectures;
pub mod libraries;
pub mod network;
mod output;
mod run;
mod stand_ins;
pub mod toolchain;

pub use run::Steps;
