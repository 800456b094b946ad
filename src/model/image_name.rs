//! The names of images and bases, as users and recipes write them.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::digest::Sha256;
use super::reference::Reference;
use crate::util::serde_as_text;

#[derive(Clone, Debug, PartialEq)]
pub enum ImageName {
    /// `oci:PATH[:TAG]` without its prefix: a layout or an archive.
    Layout(String),
    /// `engine:NAME` without its prefix.
    Engine(String),
    /// Locks and labels keep the text as it was written.
    Registry { text: String, reference: Reference },
}

impl FromStr for ImageName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.split_once(':') {
            Some(("oci", path)) => Self::Layout(path.to_owned()),
            Some(("engine", name)) => Self::Engine(name.to_owned()),
            _ => Self::Registry { text: text.to_owned(), reference: text.parse()? },
        })
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Layout(path) => write!(f, "oci:{path}"),
            Self::Engine(name) => write!(f, "engine:{name}"),
            Self::Registry { text, .. } => f.write_str(text),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum BaseName {
    Scratch,
    /// An image that no recipe describes.
    Custom,
    /// One of the recipe's `bases`, or a shipped one.
    Named(String),
}

impl FromStr for BaseName {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "scratch" => Self::Scratch,
            "custom" => Self::Custom,
            name => Self::Named(name.to_owned()),
        })
    }
}

impl fmt::Display for BaseName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Scratch => "scratch",
            Self::Custom => "custom",
            Self::Named(name) => name,
        })
    }
}

serde_as_text!(BaseName);

/// A base image that is pinned by digest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BaseImage {
    Registry(PinnedReference),
    /// An OCI layout or archive, by the digest of its manifest or index.
    Layout(Local),
}

impl BaseImage {
    pub fn digest(&self) -> Sha256 {
        match self {
            Self::Registry(pinned) => pinned.digest,
            Self::Layout(local) => local.sha256,
        }
    }
}

/// A local input, identified only by its hash.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Local {
    pub sha256: Sha256,
}

/// `NAME@sha256:…`.
#[derive(Clone, Debug)]
pub struct PinnedReference {
    /// The name as the user wrote it, including any tag.
    pub name: String,
    pub digest: Sha256,
    pub reference: Reference,
}

impl FromStr for PinnedReference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let reference: Reference = text.parse()?;
        let pinned = text.split_once('@').zip(reference.digest);
        let ((name, _), digest) =
            pinned.with_context(|| format!("the base image {text:?} is not named by its digest"))?;
        Ok(Self { name: name.to_owned(), digest, reference })
    }
}

impl fmt::Display for PinnedReference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.digest.prefixed())
    }
}

serde_as_text!(PinnedReference);
