//! Fixtures and helpers that the tests share.

pub mod archive;
pub mod conda;
pub mod deb;
mod elf;
pub mod file_server;
pub mod foreign;
pub mod git;
mod layout;
pub mod makeself;
pub mod project;
pub mod python;
pub mod redist;
mod registry;
mod registry_hosted;
mod registry_real;
mod registry_storage;
mod registry_wire;
pub mod runfile;
pub mod runfile_build;
mod sandbox;
pub mod socks;
mod system;
pub mod tampering;
mod unprivileged;
mod wheel;

pub use elf::*;
pub use layout::*;
pub use registry::*;
pub use registry_hosted::*;
pub use registry_real::*;
pub use registry_storage::*;
pub use registry_wire::*;
pub use sandbox::*;
pub use system::*;
pub use unprivileged::*;
pub use wheel::*;
