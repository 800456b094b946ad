//! Pins, and the sets that a lock keeps them in.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::digest::Sha256;

/// A lock file stores a set's `base_image` as the version of a pin with this name.
const BASE_IMAGE_LINE: &str = "?image";

/// One download.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The package's name; for a runfile, its role.
    #[serde(deserialize_with = "word")]
    pub name: String,
    #[serde(default, deserialize_with = "word", skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The file's name; for a Debian package, its path in the archive.
    #[serde(default, deserialize_with = "relative_path", skip_serializing_if = "String::is_empty")]
    pub file: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Sha256>,
    #[serde(default, deserialize_with = "md5", skip_serializing_if = "Option::is_none")]
    pub md5: Option<String>,
    /// The packages of the same set that a Debian package's dependencies were resolved to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// For a package from one of the recipe's `repositories`, the position of that repository, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repository: Option<usize>,
    /// The name that the repository gives itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supplier: Option<String>,
}

impl Pin {
    pub fn new(name: &str, version: impl ToString, file: &str) -> Self {
        Self { name: name.to_owned(), version: version.to_string(), file: file.to_owned(), ..Self::default() }
    }

    /// The last part of `file`.
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Pin>")]
pub struct PinSet {
    pub pins: Vec<Pin>,
    /// The names with nothing to download, each with its dependencies: virtual packages, packages
    /// that the base image has, and wheels that NVIDIA does not publish.
    pub without_file: BTreeMap<String, Vec<String>>,
    /// The image that a set of packages was resolved against.
    pub base_image: Option<Sha256>,
}

impl PinSet {
    pub const EMPTY: &Self = &Self { pins: Vec::new(), without_file: BTreeMap::new(), base_image: None };

    pub fn of(pins: Vec<Pin>) -> Self {
        Self { pins, ..Self::default() }
    }

    pub fn get(&self, name: &str) -> Option<&Pin> {
        self.pins.iter().find(|pin| pin.name == name)
    }

    /// Each name with its dependencies.
    pub fn names(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        self.pins.iter().map(|pin| (&pin.name, &pin.needs)).chain(&self.without_file)
    }

    pub fn has(&self, name: &str) -> bool {
        self.names().any(|(other, _)| other == name)
    }

    pub fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut set = self.clone();
        set.pins.retain(|pin| keep(&pin.name));
        set.without_file.retain(|name, _| keep(name));
        set
    }

    /// The set's lines in a lock file, where every line has the form of a pin.
    pub fn lines(&self) -> Vec<Pin> {
        let image = self.base_image.map(|digest| Pin::new(BASE_IMAGE_LINE, digest, ""));
        let as_pin =
            |(name, needs): (&String, &Vec<String>)| Pin { needs: needs.clone(), ..Pin::new(name, "", "") };
        let others = self.without_file.iter().map(as_pin);
        image.into_iter().chain(others.merge_by(self.pins.clone(), |a, b| a.name <= b.name)).collect()
    }
}

impl TryFrom<Vec<Pin>> for PinSet {
    type Error = anyhow::Error;

    fn try_from(lines: Vec<Pin>) -> anyhow::Result<Self> {
        let mut set = Self::default();
        for line in lines {
            match line.name.as_str() {
                BASE_IMAGE_LINE => set.base_image = Some(line.version.parse()?),
                _ if line.file.is_empty() => drop(set.without_file.insert(line.name, line.needs)),
                _ => set.pins.push(line),
            }
        }
        Ok(set)
    }
}

/// The kind of checksum that a pin has, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Strength {
    /// No checksum is public: builds refuse until `cudaimg lock` has recorded one.
    None,
    /// Only NVIDIA's MD5 is public. The first download is checked against that, and its SHA-256 is recorded.
    Md5,
    Sha256,
}

impl Strength {
    /// The strength of the weakest of `pins`.
    pub fn of<'a>(pins: impl IntoIterator<Item = &'a Pin>) -> Self {
        let of_pin = |pin: &Pin| match (pin.sha256, &pin.md5) {
            (Some(_), _) => Self::Sha256,
            (None, Some(_)) => Self::Md5,
            (None, None) => Self::None,
        };
        pins.into_iter().map(of_pin).min().unwrap_or(Self::None)
    }
}

/// Names and versions reach pip's command line, so they must not look like options or URLs.
fn word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    checked(deserializer, "a name or a version", |text| {
        !text.starts_with('-') && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:_~?!=*".contains(c))
    })
}

/// A pin's path is joined to a mirror's folder, and must not lead out of that folder.
fn relative_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    checked(deserializer, "a file name or a relative path without `..`", |text| {
        text.is_empty() || text.split('/').all(|part| !matches!(part, "" | ".."))
    })
}

fn md5<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let is_md5 = |text: &str| text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    Ok(Some(checked(deserializer, "an MD5, which has 32 hex digits", is_md5)?.to_lowercase()))
}

fn checked<'de, D: Deserializer<'de>>(
    deserializer: D,
    expected: &str,
    is_valid: impl Fn(&str) -> bool,
) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    if is_valid(&text) { Ok(text) } else { Err(Error::custom(format!("{text:?} is not {expected}"))) }
}
