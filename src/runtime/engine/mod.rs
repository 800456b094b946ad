//! The runner for Docker and Podman.

mod attach;
mod caller;
mod client;
mod connect;
mod container;
mod context;
mod held;
mod images;
mod info;
mod jobs;
mod request;
mod signals;
mod terminal;

pub use client::Engine;
pub use connect::NoEngine;
