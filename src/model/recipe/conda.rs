//! The part of a recipe that asks for a conda environment.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::util::Address;

/// A conda environment, active for every user and program. Give `environment`, `packages` or `lock`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CondaSection {
    /// The path of an environment.yml, or of a list with one package a line.
    pub environment: Option<String>,
    /// Packages, such as "python=3.6". They are added to those of `environment`.
    pub packages: Vec<String>,
    /// The path of a pixi.lock, a conda-lock.yml or an explicit list, which is taken as it is.
    pub lock: Option<String>,
    /// The environment of a pixi.lock to take; by default, "default".
    pub pixi_environment: Option<String>,
    /// Channels, in place of those that `environment` names; by default, conda-forge.
    pub channels: Vec<Address>,
    /// Packages of `environment` or `lock` to leave out, such as those for another system.
    pub exclude: Vec<String>,
    /// Whether the recipe has taken in the environment's `pip:` list and variables already.
    #[serde(skip)]
    pub is_merged: bool,
    /// Whether the section stands for no more than `version` in `[python]`.
    #[serde(skip)]
    pub is_only_python: bool,
    /// The folder of the recipe that names the files. Relative paths start there.
    #[serde(skip)]
    pub folder: PathBuf,
}
