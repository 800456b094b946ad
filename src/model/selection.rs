use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::arch::Arch;
use super::platform::Platform;
use super::recipe::{Flavor, Recipe};
use super::source_kind::SourceKind;

/// The choices made on the command line; each overrides the recipe's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub flavor: Option<Flavor>,
    pub components: Vec<String>,
    pub with: Vec<String>,
    /// Packages of the base's archive, in addition to the recipe's.
    pub packages: Vec<String>,
    pub source: Option<SourceKind>,
    pub from: Vec<PathBuf>,
    pub platforms: Vec<Platform>,
    pub base: Option<String>,
    pub compression: Option<Compression>,
    pub app: Option<PathBuf>,
    pub architectures: Vec<Arch>,
    /// The path that the image is written to. `files` never copies this path into the image.
    pub output: Option<PathBuf>,
    /// The sources to prefer over the default, so that a build uses the toolkit that its lock pins.
    pub preferred_sources: Vec<SourceKind>,
}

impl Selection {
    /// Selects one image of a recipe, with the recipe's own components and base.
    pub fn of(source: SourceKind, flavor: Flavor, platform: Platform) -> Self {
        Self { source: Some(source), flavor: Some(flavor), platforms: vec![platform], ..Self::default() }
    }

    pub fn flavor_of(&self, recipe: &Recipe) -> Flavor {
        let default =
            if self.app.is_some() || recipe.app.is_some() { Flavor::Runtime } else { Flavor::Devel };
        self.flavor.or(recipe.flavor).unwrap_or(default)
    }

    /// The path in the image of an app that steps make. Beside steps, `--app` with an absolute path means that too.
    pub fn built_app(&self, recipe: &Recipe) -> Option<PathBuf> {
        match &self.app {
            Some(path) => (path.is_absolute() && !recipe.steps.is_empty()).then(|| path.clone()),
            None => recipe.app.as_ref().map(PathBuf::from),
        }
    }

    pub fn add_gl(&mut self) {
        if !self.with.iter().any(|name| name.eq_ignore_ascii_case("gl")) {
            self.with.push("gl".to_owned());
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    Gzip,
    Zstd,
}
