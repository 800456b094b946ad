//! The part of a recipe that describes systems.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::platform::Platform;
use crate::model::version::Version;
use crate::util::Address;

/// What a toolkit needs of any base.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    /// The newest gcc that works, where nvcc accepts a newer one but fails with it.
    pub gcc_max: Option<Version>,
    /// The newest glibc whose headers agree with the toolkit's.
    pub glibc_max: Option<Version>,
    /// The packages of each flavour and add-on, for a Debian or Ubuntu image that has no list of its own.
    pub packages: BTreeMap<String, Vec<String>>,
}

/// An operating system for the toolkit to stand on.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Base {
    /// The image for each platform: a reference or "oci:DIR". With none, packages make up the system.
    pub images: BTreeMap<Platform, String>,
    /// The version of the gcc that the `devel` flavour has.
    pub gcc: Option<Version>,
    /// The version of its glibc.
    pub glibc: Option<Version>,
    /// Where packages come from; by default, where the image's own apt takes them.
    pub archive: Option<PackageArchive>,
    /// The packages of each flavour and add-on. "?g++" is a compiler that nvcc accepts.
    /// "python" and "python-headers" replace those that `[python]` adds.
    pub packages: BTreeMap<String, Vec<String>>,
    /// Links to make, by their absolute path, wherever the target exists and the path does not.
    pub links: BTreeMap<String, String>,
}

/// A Debian or Ubuntu package archive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PackageArchive {
    /// The makers' own copies, tried in order after this machine's apt.
    pub urls: Vec<Address>,
    /// The suites to resolve from; the highest version wins.
    pub suites: Vec<String>,
    /// The components of each suite, such as "main".
    pub sections: Vec<String>,
    /// The OpenPGP keys that may sign the suites: a shipped keyring, or a path.
    pub keyring: String,
    /// More such keys: the path of a keyring inside the base image, whose digest pins it.
    pub image_keyring: Option<String>,
    /// The keyrings that the image's own apt trusts, where the archive was read from the image.
    #[schemars(skip)]
    pub apt_keyrings: Vec<String>,
    /// The copies of the security archive.
    pub security_urls: Vec<Address>,
    /// The suites of the security updates.
    pub security_suites: Vec<String>,
    /// A server like Debian's snapshot service, which is asked for a version that the archive has dropped.
    pub snapshot_url: Option<Address>,
    /// A folder like Launchpad's `+files`, which keeps every version under its file's name.
    pub launchpad_url: Option<Address>,
}
