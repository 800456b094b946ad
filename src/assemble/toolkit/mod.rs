//! Turns NVIDIA's downloads into the toolkit's layers, by the rules of the recipe.

mod derived;
mod edits;
mod job;
mod links;
mod owner;
mod packer;
mod patches;
mod rules;
mod stub;

pub use job::PackJob;
pub use links::folder_links;
pub use owner::{Owners, Part, PartKind};
pub use packer::UNPLACED;
pub use rules::{Placement, Rules};
#[cfg(any(test, fuzzing))]
pub use stub::link_stub;
