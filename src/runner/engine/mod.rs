//! The runner for Docker and Podman.

mod attach;
mod client;
mod connect;
mod container;
mod context;
mod execute;
mod images;
mod info;
mod jobs;
mod join;
mod layer_reuse;
mod request;
mod step;
mod terminal;

pub use client::Engine;
pub use connect::NoEngine;
