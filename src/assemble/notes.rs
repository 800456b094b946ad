//! The findings of a build, which are cached with its layers and shown to the user.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// Driver files that were left out.
    pub driver: BTreeSet<String>,
    /// Paths that no rule covers.
    pub unplaced: BTreeSet<String>,
    /// Links that were left out because they lead nowhere in the toolkit.
    pub dangling: BTreeSet<String>,
    /// The libraries that patches replace, such as `libcublas`.
    pub patched_libraries: BTreeSet<String>,
    /// The system libraries that an image with no base needs from the system that gets its files.
    pub left_to_system: BTreeSet<String>,
    /// A message for each pair of wheels that have different files at one path.
    pub overlaps: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
}

impl Notes {
    /// Adds the notes of one toolkit layer.
    pub fn merge(&mut self, layer: Self) {
        self.driver.extend(layer.driver);
        self.unplaced.extend(layer.unplaced);
        self.dangling.extend(layer.dangling);
        self.patched_libraries.extend(layer.patched_libraries);
        self.warnings.extend(layer.warnings);
    }
}
