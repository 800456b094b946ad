//! The files that tie an image's layers together.

mod account;
mod discovery;
pub mod ld_cache;
pub mod linker;
mod login;
pub mod minimal;
pub mod state;
