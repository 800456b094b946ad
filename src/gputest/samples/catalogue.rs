//! The types of `catalogue.toml`, which explains their fields.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::model::{Pin, Version};
use crate::util::Address;

pub static CATALOGUE: LazyLock<Catalogue> =
    LazyLock::new(|| toml::from_str(include_str!("catalogue.toml")).expect("the catalogue is valid"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalogue {
    pub own: Vec<CatalogueEntry>,
    pub nvidia: Vec<CatalogueEntry>,
    pub package: SamplesPackage,
    pub era: Vec<Era>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CatalogueEntry {
    pub name: String,
    /// Whether the sample runs a kernel; true by default.
    pub kernel: Option<bool>,
    pub headers: Vec<String>,
    pub gl: bool,
    pub display: bool,
    pub in_package: String,
    pub package_until: Option<Version>,
    pub package_includes: BTreeMap<String, String>,
    pub libraries: String,
    pub arguments: Vec<String>,
    pub sdk_arguments: Option<Vec<String>>,
    pub pass: Vec<String>,
    pub sdk_pass: Vec<String>,
    pub fail: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SamplesPackage {
    pub since: Version,
    pub urls: Vec<Address>,
    pub folder: String,
    pub pin: Pin,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Era {
    pub since: Version,
    #[serde(default)]
    pub sdk: bool,
    #[serde(default)]
    pub helpers: Vec<Helper>,
    pub make: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Helper {
    pub folder: String,
    pub makefile: String,
    /// A sample whose makefile contains this word needs the helper. The empty word matches every makefile.
    #[serde(default)]
    pub needed_by: String,
}

impl Catalogue {
    pub fn era_of(&self, toolkit: &Version) -> Option<&Era> {
        self.era.iter().rfind(|era| era.since <= *toolkit)
    }
}

impl CatalogueEntry {
    pub fn compiles_from_package(&self, toolkit: &Version) -> bool {
        self.package_until.as_ref().is_none_or(|until| toolkit < until)
    }
}
