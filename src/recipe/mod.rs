//! Recipes say what a toolkit is made of; locks pin those inputs.

mod catalog;
mod document;
pub mod filter;
mod layout;
mod load;
pub mod lock;
mod schema;
#[cfg(test)]
mod shipped_tests;

pub use catalog::shipped_file;
pub use layout::{Edit, Layout, Rule};
pub use load::{Loaded, Origin, load, shipped};
pub use schema::*;
