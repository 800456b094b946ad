//! Recipes say what a toolkit is made of; locks pin those inputs.

mod bases;
mod catalog;
mod document;
mod downloads;
pub mod filter;
mod flavor;
mod layout;
mod load;
mod nvidia_tag;
mod schema;
#[cfg(test)]
mod shipped_tests;

pub use bases::{Base, PackageArchive};
pub use catalog::shipped_file;
pub use downloads::RunfileUrls;
pub use flavor::Flavor;
pub use layout::{Edit, Layout, Rule};
pub use load::{LoadedRecipe, RecipeFile, load, shipped, shipped_archive, shipped_base_names, shipped_bases};
pub use schema::{Component, Recipe, Support};
