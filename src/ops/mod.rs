//! A function for each thing that a user does. Each returns a report, and prints nothing.

pub mod build;
pub mod cache;
mod cache_from;
mod config;
pub mod doctor;
pub mod each;
pub mod export;
pub mod fetch;
mod gpus;
pub mod images;
pub mod init;
pub mod join;
mod libraries;
pub mod list;
mod load;
pub mod lock;
pub mod matrix;
mod names;
pub mod push;
mod revision;
pub mod run;
mod session;
mod target;
pub mod test;
pub mod test_in_cluster;
pub mod verify;

pub use config::Config;
pub use gpus::GpuChoice;
pub use session::Session;
pub use target::TargetRequest;
