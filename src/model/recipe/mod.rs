//! Recipes say what a toolkit is made of; locks pin those inputs.

mod bases;
mod catalog;
mod conda;
mod document;
mod downloads;
mod extends;
pub mod filter;
mod flavor;
mod layout;
mod load;
mod nvidia_tag;
mod python;
mod repository;
mod schema;
#[cfg(test)]
mod shipped_tests;
mod step;

pub use bases::{Base, PackageArchive};
pub use catalog::{shipped_file, versions};
pub use conda::CondaSection;
pub use downloads::RunfileUrls;
pub use flavor::Flavor;
pub use layout::{Edit, Layout, OneOrMany, Rule};
pub use load::{LoadedRecipe, RecipeFile, load, shipped, shipped_archive, shipped_base_names, split_version};
pub use python::PythonSection;
pub use repository::{Repository, RepositoryKey};
pub use schema::{Component, Recipe, Support};
