//! Turns NVIDIA's downloads into the toolkit's layers, by the rules of the recipe.

mod derived;
mod edits;
mod links;
mod owner;
mod packer;
mod pass;
mod patches;
mod rules;
mod stub;

pub use links::folder_links;
pub use owner::{Half, Owners, Part};
pub use packer::{Notes, UNPLACED};
pub use pass::Pass;
pub use rules::{Placement, Rules};
#[cfg(any(test, fuzzing))]
pub use stub::link_stub;
