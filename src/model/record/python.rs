//! The Python packages' part of a record.

use serde::{Deserialize, Serialize};

use crate::model::lock::Pin;
use crate::model::path::ImagePath;
use crate::model::version::Version;

/// The virtual environment's folder.
pub const VENV: &str = "/opt/venv";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Python {
    /// The version of the base's interpreter, as in 3.11.
    pub version: Version,
    /// Sorted by name.
    pub wheels: Vec<Pin>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bytecode: bool,
}

impl Python {
    /// `python3.11`.
    pub fn name(&self) -> String {
        format!("python{}", self.version.series())
    }

    pub fn interpreter(&self) -> String {
        format!("/usr/bin/{}", self.name())
    }

    pub fn site_packages(&self) -> ImagePath {
        ImagePath::lexical(&format!("{VENV}/lib/{}/site-packages", self.name()))
    }

    pub fn wheel(&self, name: &str) -> Option<&Pin> {
        self.wheels.iter().find(|pin| pin.name == name)
    }
}
