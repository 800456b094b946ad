//! The part of a recipe that asks for Python packages.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::layout::OneOrMany;
use crate::model::version::Version;

/// Python packages, in a virtual environment on PATH. Give `requirements` or `lock`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PythonSection {
    /// The interpreter, from conda-forge: "2.7", or "3.6" and later. By default, the base's.
    pub version: Option<Version>,
    /// The path of a requirements file or a pyproject.toml, or a list of the lines of a requirements file.
    pub requirements: Option<OneOrMany>,
    /// The path of a uv.lock or a pylock.toml, which is taken as it is.
    pub lock: Option<String>,
    /// The extras of the project that `lock` or a pyproject.toml describes.
    pub extras: Vec<String>,
    /// Its dependency groups; by default, its default groups other than `dev`.
    pub groups: Option<Vec<String>>,
    /// Debian packages that only building from source needs.
    pub build_packages: Vec<String>,
    /// The components that building CUDA code needs, if not the whole toolkit.
    pub build_components: Vec<String>,
    /// Packages that may be built from source without their CUDA code.
    pub cpu_only: Vec<String>,
    /// Packages to leave out, though others need them.
    pub exclude: Vec<String>,
    /// Compile .pyc files, by running the image's own Python in the sandbox.
    pub bytecode: bool,
    /// The folder of the recipe that names the files. Relative paths start there.
    #[serde(skip)]
    pub folder: PathBuf,
}
