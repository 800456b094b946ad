//! The part of a recipe that turns a download's tree into an installed toolkit.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::platform::Platform;

/// How a download's paths become a toolkit. Its strings may hold `{version}` (9.1), `{major}`,
/// `{release}` (9.1.85), `{root}` (/usr/local/cuda-9.1), `{target}` (x86_64-linux) and
/// `{lib}` (lib64, or lib on 386).
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    /// Globs of runfiles inside the runfile; each is read as a folder of that name.
    pub nested: Vec<String>,
    /// The first rule that matches a path decides. A path with no rule is reported,
    /// and kept under `unplaced/`.
    pub rules: Vec<Rule>,
    /// Links to folders that every image has; link and target are written from the toolkit's root.
    /// Whatever is placed under such a link lands in its target.
    pub links: BTreeMap<String, String>,
    /// Link stubs to generate from a header, unless the download has that path.
    pub stubs: Vec<Stub>,
    /// Fixes to source files. One that does not apply gives a warning.
    pub edits: Vec<Edit>,
    /// Files that NVIDIA's installer would write.
    pub write: Vec<WrittenFile>,
}

/// Places or drops the paths that it matches, and all that is inside them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Globs of paths in the download; "" is its root.
    pub from: OneOrMany,
    /// What replaces the matched part, below the toolkit's root. `{name}` is the matched
    /// part's own name, and `{wheel}` the wheel's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Leave the paths out, for this reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop: Option<String>,
    /// The component that gets the paths; by default, the one whose `paths` match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub component: Option<String>,
}

/// A library that lets programs link to the driver without holding any of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stub {
    /// Where the stub goes.
    pub path: String,
    /// The driver library that it stands for.
    pub soname: String,
    /// The headers that declare its functions. It is made if the first one exists.
    pub headers: Vec<String>,
    /// Declarations of functions whose header comes in another download.
    #[serde(default)]
    pub declarations: String,
    /// The processor that it is for; by default, the image's.
    pub platform: Option<Platform>,
}

/// A fix to one text file.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// A glob of paths below the toolkit's root. The edit must apply to one of them at least.
    pub path: String,
    /// A regular expression, in which `^` and `$` match at each line.
    pub find: String,
    /// What replaces each match; `${1}` is a group, and `$$` a dollar sign.
    pub replace: String,
    /// What goes wrong without it.
    pub why: String,
}

/// A small file that the download lacks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WrittenFile {
    /// The file's path below the toolkit's root. A file that the download has there wins.
    pub path: String,
    /// The file's content; text that starts with `#!` is made executable.
    #[serde(default)]
    pub text: String,
    /// Make it a link to this path below the toolkit's root instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
    /// The file is written if this path exists, and joins that path's component.
    pub beside: String,
}

/// One name, or a list of them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

impl Default for OneOrMany {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}
