//! The role of each layer, which gives the layer its name and its line of history.

use anyhow::Result;
use itertools::Itertools;
use oci_spec::image::Descriptor;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::toolkit::Part;
use crate::model::{BaseName, ImagePath, PackageGroup, Pin, VENV, Version};
use crate::oci::{Image, Variant};
use crate::sources::{PackageLayer, base_image};

pub const TAG_FIELD: &str = "cudaimg.layer";

#[derive(Clone)]
pub enum LayerRole {
    BaseImage,
    Packages(BaseName, PackageGroup),
    /// What the scripts and triggers of the recipe's own packages did.
    Scripts,
    /// A part, the toolkit's version, and the downloads that belong to the part's component alone.
    Toolkit(Part, Version, Vec<Pin>),
    /// A folder of the forwarders, or of a library that takes their calls.
    Forwarding(String),
    Conda(PackageLayer),
    CondaScripts,
    CondaEnvironment,
    Wheels(PackageLayer),
    VirtualEnvironment,
    Bytecode,
    /// One of the recipe's `files`, or the program of `--app`.
    Copy(ImagePath),
    Settings,
    /// A step's name and command.
    Step(String, String),
    /// The linker's cache, with the libraries that steps have added.
    LinkerCache,
    /// The files that `--app` keeps of a layer with this role.
    AppExcerpt(Box<Self>),
    AppSettings,
}

impl LayerRole {
    /// Whether the layer belongs to the operating system.
    pub fn is_system(&self) -> bool {
        matches!(self, Self::BaseImage | Self::Packages(..) | Self::Scripts)
    }

    pub fn name(&self) -> String {
        match self {
            Self::BaseImage => base_image::NAME.into(),
            Self::Packages(base, group) => format!("{base} {}", group.name),
            Self::Toolkit(part, ..) => part.to_string(),
            Self::Forwarding(folder) => format!("forward {folder}"),
            Self::Conda(group) | Self::Wheels(group) => group.name.clone(),
            Self::CondaScripts => "link-scripts".into(),
            Self::CondaEnvironment => "conda".into(),
            Self::VirtualEnvironment => "venv".into(),
            Self::Scripts => "package scripts".into(),
            Self::Bytecode => "bytecode".into(),
            Self::Copy(to) => format!("/{to}"),
            Self::Settings | Self::AppSettings => "settings".into(),
            Self::Step(name, _) => format!("step {name}"),
            Self::LinkerCache => "ld.so.cache".into(),
            Self::AppExcerpt(whole) => whole.name(),
        }
    }

    /// The layer's line in `docker history`. The base image has a history of its own.
    pub fn history(&self) -> Option<String> {
        Some(match self {
            Self::BaseImage => return None,
            Self::Packages(base, PackageGroup { name, pins }) => {
                format!("unpack {base} packages ({name}): {}", pins.iter().map(|pin| &pin.name).join(" "))
            }
            Self::Toolkit(part, version, pins) => {
                let pins = pins.iter().map(|pin| format!(" {}=={}", pin.name, pin.version));
                format!("add {part} of CUDA {version}{}", pins.format(","))
            }
            Self::Forwarding(folder) => format!("add {folder} for newer cards"),
            Self::Wheels(PackageLayer { name, pins, .. }) => {
                let pins = pins.iter().map(|pin| format!("{}=={}", pin.name, pin.version));
                format!("install Python packages ({name}): {}", pins.format(" "))
            }
            Self::Conda(PackageLayer { name, pins, .. }) => {
                let pins = pins.iter().map(|pin| format!("{}={}", pin.name, pin.version));
                format!("install conda packages ({name}): {}", pins.format(" "))
            }
            Self::CondaScripts => "run the link scripts of conda packages".into(),
            Self::CondaEnvironment => format!("make {VENV} a conda environment"),
            Self::VirtualEnvironment => format!("make {VENV} a virtual environment"),
            Self::Scripts => "run the packages' scripts and triggers".into(),
            Self::Bytecode => "compile Python bytecode".into(),
            Self::Copy(to) => format!("copy /{to}"),
            Self::Settings => "link /usr/local/cuda; write ld.so.cache and the login environment".into(),
            Self::Step(name, run) => format!("step {name}: {}", run.trim()),
            Self::LinkerCache => "write ld.so.cache".into(),
            Self::AppExcerpt(whole) => format!("add what the app needs of {}", whole.name()),
            Self::AppSettings => "write the libraries' links, ld.so.cache and a user".into(),
        })
    }

    pub fn tag(&self) -> LayerTag {
        let kind = match self {
            Self::BaseImage | Self::Packages(..) | Self::Scripts => LayerKind::System,
            Self::Toolkit(..) | Self::Forwarding(_) => LayerKind::Toolkit,
            Self::Conda(_) | Self::CondaScripts | Self::Wheels(_) | Self::Bytecode => LayerKind::Python,
            Self::Copy(_) => LayerKind::Files,
            Self::Step(..) => LayerKind::Step,
            Self::AppExcerpt(_) => LayerKind::App,
            Self::CondaEnvironment
            | Self::VirtualEnvironment
            | Self::Settings
            | Self::LinkerCache
            | Self::AppSettings => LayerKind::Settings,
        };
        LayerTag { name: self.name(), kind }
    }
}

/// A layer's role as the image stores it, in the `TAG_FIELD` of the layer's line of history.
#[derive(Serialize, Deserialize)]
pub struct LayerTag {
    pub name: String,
    pub kind: LayerKind,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LayerKind {
    System,
    Toolkit,
    Python,
    Files,
    Step,
    App,
    Settings,
}

impl LayerTag {
    /// An `--app` image has only a part of a step's output, under the step's name.
    pub fn is_of_step(&self) -> bool {
        matches!(self.kind, LayerKind::Step | LayerKind::App) && self.name.starts_with("step ")
    }

    /// Each of the image's layers, with its tag if it has one.
    pub fn of_layers<'a>(image: &Image, variant: &'a Variant) -> Result<Vec<(&'a Descriptor, Option<Self>)>> {
        let config: Value = image.parse(variant.manifest.config())?;
        let lines =
            config["history"].as_array().into_iter().flatten().filter(|line| line["empty_layer"] != true);
        let mut tags = lines.map(|line| Self::deserialize(&line[TAG_FIELD]).ok());
        Ok(variant.manifest.layers().iter().map(|layer| (layer, tags.next().flatten())).collect())
    }
}
