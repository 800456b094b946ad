//! The Python packages' part of a record.

use serde::{Deserialize, Serialize};

use super::origin::PinnedOrigin;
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
    /// The packages that are built from source, sorted by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<PythonSource>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PythonSource {
    pub build: SourceBuild,
    pub code: SourceCode,
    pub options: BuildOptions,
}

/// How a package is built, as the lock has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceBuild {
    pub name: String,
    pub tools: BuildTools,
    /// The build requirements, with the image's own torch and the like.
    pub wheels: Vec<Pin>,
    /// The version for a backend that would ask git, since a source has no history.
    pub git_version: Option<String>,
    /// The digest of the dependencies that were locked, for a project of the user's whose code decides them.
    pub needs_digest: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceCode {
    Archive(Pin),
    Origin(PinnedOrigin),
}

/// The recipe's choices for one build.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuildOptions {
    pub subdirectory: ImagePath,
    /// The backend's settings, each as `KEY=VALUE`.
    pub settings: Vec<String>,
    pub cpu_only: bool,
}

/// What a build needs beside its wheels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BuildTools {
    #[default]
    Python,
    Compiler,
    Cuda,
}

impl BuildTools {
    pub const ALL: [Self; 3] = [Self::Python, Self::Compiler, Self::Cuda];

    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::Compiler => "compiler",
            Self::Cuda => "cuda",
        }
    }

    /// The name of the builder that has these tools. No step has such a name.
    pub fn builder(self) -> String {
        format!("?{}", self.name())
    }
}

impl PythonSource {
    pub fn archive(&self) -> Option<&Pin> {
        if let SourceCode::Archive(pin) = &self.code { Some(pin) } else { None }
    }

    pub fn origin(&self) -> Option<&PinnedOrigin> {
        if let SourceCode::Origin(origin) = &self.code { Some(origin) } else { None }
    }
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

    /// The source archives and the build requirements.
    pub fn build_pins(&self) -> impl Iterator<Item = &Pin> {
        self.sources.iter().flat_map(|source| source.archive().into_iter().chain(&source.build.wheels))
    }

    pub fn wheel(&self, name: &str) -> Option<&Pin> {
        self.wheels.iter().find(|pin| pin.name == name)
    }
}
