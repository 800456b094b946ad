//! Plain data: recipes, locks, plans and the record that an image carries, with their small types.

mod addons;
mod address;
mod base_request;
mod chosen;
mod digest;
mod exit;
pub mod files;
mod globs;
mod image_name;
mod labels;
pub mod lock;
pub mod nearest;
mod path;
mod plan;
mod platform;
mod program;
pub mod python;
mod python_components;
pub mod recipe;
mod record;
mod reference;
pub mod report;
mod request;
pub mod secrets;
mod selection;
mod source_kind;
pub mod table;
pub mod text;
mod version;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use addons::Narrowing;
pub use address::{Address, without_secrets};
pub use base_request::{BaseRequest, COMPILER, OWN_PACKAGES, PYTHON_HEADERS};
pub use chosen::other_sources;
pub use digest::{HashingReader, HashingWriter, Sha256};
pub use exit::Exit;
pub use files::first_bytes;
pub use globs::Globs;
pub use image_name::{BaseImage, BaseName, ImageName, Local, PinnedReference};
pub use labels::{TEST_LABEL, ToolkitLabels};
pub use lock::{Lock, Locks, Pin, PinChange, PinSet, Strength, Table, user_lock_path};
pub use nearest::unknown_name;
pub use path::{ImagePath, LinkTarget};
pub use plan::{LayerForm, Locations, Plan};
pub use platform::Platform;
pub use program::{APP_FOLDER, APP_USER, GLIBC, Program};
pub use recipe::{
    Component, Edit, Flavor, Layout, LoadedRecipe, PackageArchive, Recipe, RecipeFile, Rule, RunfileUrls,
    Support,
};
pub use record::{
    App, Claims, DEFAULT_EPOCH, FALLBACK_COMPONENT, Input, LAYER_FORMAT, MAX_EPOCH, PackageGroup,
    PlannedFile, Python, RECORD_FIELD, RECORD_FORMAT, Record, Settings, System, Toolkit, VENV, claims_of,
    toolkit_root,
};
pub use reference::{DOCKER_HUB, Reference, registry_name};
pub use report::Reporter;
pub use request::{ImageRequest, SAMPLES};
pub use selection::{Compression, Selection};
pub use source_kind::SourceKind;
pub use text::printable;
pub use version::Version;

/// Cleaning up must go on after another thread's panic.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Stores a type as the text of its `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Property tests try the same cases in every run, and leave no file behind.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
