//! The part of a recipe that asks for Python packages.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::layout::OneOrMany;

/// Python packages, in a virtual environment on PATH. Give `requirements` or `lock`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PythonSection {
    /// The path of a requirements file, or a list of the lines of one.
    pub requirements: Option<OneOrMany>,
    /// The path of a pylock.toml, which is taken as it is.
    pub lock: Option<String>,
    /// Packages to leave out, though others need them.
    pub exclude: Vec<String>,
    /// Compile .pyc files, by running the image's own Python in the sandbox.
    pub bytecode: bool,
    /// The folder of the recipe that names the files. Relative paths start there.
    #[serde(skip)]
    pub folder: PathBuf,
}
