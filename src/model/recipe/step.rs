//! The part of a recipe that runs commands.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::origin::{CopiedFile, Origin};
use crate::util::{pattern, printable};

/// Linux starts no program with a longer argument.
const MAX_COMMAND_BYTES: usize = 100 << 10;

/// A command that runs during the build.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepSection {
    /// The step's name in messages. A step replaces one of the same name in an extended recipe.
    pub name: String,
    /// The step's working folder: a path, `{ git = ..., ref = ... }` or `{ url = ... }`. By default it is empty.
    pub from: Option<Origin>,
    /// The commands, for bash. The first that fails ends the build.
    pub run: String,
    /// Run in the image itself, and keep every change. Otherwise the step runs in the devel flavour, and only
    /// what it puts in $DESTDIR is kept.
    #[serde(default)]
    pub in_image: bool,
    /// Allow the network. The lock then pins the step's output.
    #[serde(default)]
    pub network: bool,
    /// With false, only later steps see the output.
    #[serde(default = "shipped_by_default")]
    pub ship: bool,
    /// Packages from the base's archive, for this step alone.
    #[serde(default)]
    pub packages: Vec<String>,
    /// Hold only these components, nvcc and the image's own, in place of the whole devel flavour.
    #[serde(default)]
    pub components: Vec<String>,
    /// Files to copy into the system, for this step alone.
    #[serde(default)]
    pub files: Vec<CopiedFile>,
    /// Environment variables, for this step alone.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

fn shipped_by_default() -> bool {
    true
}

impl StepSection {
    /// Makes the paths absolute. `folder` is the canonical folder of the recipe.
    pub(super) fn anchored(&self, folder: &Path) -> Result<Self> {
        let from = self.from.as_ref().map(|origin| origin.anchored(folder)).transpose()?;
        let files = self.files.iter().map(|file| file.anchored(folder)).collect::<Result<_>>()?;
        Ok(Self { from, files, ..self.clone() })
    }

    pub(super) fn check(&self) -> Result<()> {
        pattern!(NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$");
        let name = printable(&self.name);
        ensure!(
            NAME.is_match(&self.name),
            "a step's name has up to 40 letters, digits and `._-`, unlike {name:?}"
        );
        ensure!(!self.run.trim().is_empty(), "the step `{name}` has no command in `run`");
        ensure!(
            self.run.len() <= MAX_COMMAND_BYTES && !self.run.contains('\0'),
            "`run` of the step `{name}` is not text of at most 100 KiB; put the commands in a script in `from`"
        );
        ensure!(
            !self.in_image || self.packages.is_empty() && self.components.is_empty() && self.files.is_empty(),
            "the step `{name}` runs in the image, so it has only the image's software; \
             move its `packages`, `components` and `files` to the top of the recipe"
        );
        ensure!(
            !self.in_image || self.ship,
            "the step `{name}` runs in the image, so its changes are always shipped; take out `ship` or `in_image`"
        );
        Ok(())
    }
}
