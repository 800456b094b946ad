//! The runner for Docker and Podman.

mod attach;
mod client;
mod connect;
mod container;
mod context;
mod held;
mod images;
mod info;
mod jobs;
mod request;
mod terminal;

pub use client::Engine;
pub use connect::NoEngine;
