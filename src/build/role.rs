//! What each layer is for, and how users see it named.

use itertools::Itertools;
use oci_spec::image::History;

use super::python::groups::WheelGroup;
use super::toolkit::Part;
use crate::model::{BaseName, ImagePath, PackageGroup, Pin, VENV, Version};
use crate::sources::base_image;

/// Marks our lines in an image's history.
pub const HISTORY_COMMENT: &str = "cudaimg";
const INSTALL: &str = "install Python packages (";

#[derive(Clone)]
pub enum LayerRole {
    BaseImage,
    Packages(BaseName, PackageGroup),
    /// With the toolkit's version, and the downloads that are the component's own.
    Toolkit(Part, Version, Vec<Pin>),
    Wheels(WheelGroup),
    VirtualEnvironment,
    Bytecode,
    /// One of the recipe's `files`, or the program of `--app`.
    Copy(ImagePath),
    Settings,
    /// What `--app` keeps of such a layer.
    AppExcerpt(Box<Self>),
    AppSettings,
}

impl LayerRole {
    pub fn name(&self) -> String {
        match self {
            Self::BaseImage => base_image::NAME.into(),
            Self::Packages(base, group) => format!("{base} {}", group.name),
            Self::Toolkit(part, ..) => part.to_string(),
            Self::Wheels(group) => group.name.clone(),
            Self::VirtualEnvironment => "venv".into(),
            Self::Bytecode => "bytecode".into(),
            Self::Copy(to) => format!("/{to}"),
            Self::Settings | Self::AppSettings => "settings".into(),
            Self::AppExcerpt(whole) => whole.name(),
        }
    }

    /// What `docker history` says of it. The base image has a history of its own.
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
            Self::Wheels(WheelGroup { name, pins, .. }) => {
                format!(
                    "{INSTALL}{name}): {}",
                    pins.iter().map(|pin| format!("{}=={}", pin.name, pin.version)).join(" ")
                )
            }
            Self::VirtualEnvironment => format!("make {VENV} a virtual environment"),
            Self::Bytecode => "compile Python bytecode".into(),
            Self::Copy(to) => format!("copy /{to}"),
            Self::Settings => "link /usr/local/cuda; write ld.so.cache and the login environment".into(),
            Self::AppExcerpt(whole) => format!("add what the app needs of {}", whole.name()),
            Self::AppSettings => "write the libraries' links, ld.so.cache and a user".into(),
        })
    }

    /// The `name` of the layer for which `history` wrote this line, but for the small last one.
    pub fn name_in(line: &History) -> Option<String> {
        let said =
            line.created_by().as_deref().filter(|_| line.comment().as_deref() == Some(HISTORY_COMMENT))?;
        if let Some((base, rest)) = said.strip_prefix("unpack ").and_then(|it| it.split_once(" packages (")) {
            return Some(format!("{base} {}", rest.split_once("):")?.0));
        }
        if let Some(rest) = said.strip_prefix(INSTALL) {
            return Some(rest.split_once("):")?.0.to_owned());
        }
        let rest =
            ["add what the app needs of ", "add ", "copy "].iter().find_map(|it| said.strip_prefix(it))?;
        rest.split(" of CUDA ").next().map(str::to_owned)
    }

    /// Whether `history` wrote this line for a layer of the toolkit or of Python packages.
    pub fn is_toolkit_or_wheels(line: &History) -> bool {
        let words = line.created_by().iter().flat_map(|text| text.split(' ')).collect_vec();
        line.comment().as_deref() == Some(HISTORY_COMMENT)
            && matches!(words[..], ["add", _, "of", "CUDA", ..] | ["install" | "compile", "Python", ..])
    }
}
