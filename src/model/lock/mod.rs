//! Locks pin every download by name and hash, and name no host.

pub mod changes;
mod file;
mod locks;
mod pins;
pub mod role;

use std::collections::BTreeMap;

use serde::Deserialize;

use super::digest::Sha256;
use super::image_name::BaseName;
use super::platform::Platform;
use super::version::Version;
pub use changes::PinChange;
pub use locks::{Locks, user_lock_path};
pub use pins::{Pin, PinSet, Strength};

/// Sets of pins by name. The functions at the end of this file make the names.
pub type PinSets = BTreeMap<String, PinSet>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lock {
    /// The format that the file had. `write` always writes the current format.
    pub format: u32,
    /// Digests of base images that a recipe names by tag.
    pub images: BTreeMap<String, Sha256>,
    pub runfiles: PinSets,
    pub wheels: PinSets,
    pub redist: PinSets,
    /// Add-ons that come as tar archives, under the name of their toolkit's runfiles.
    pub archives: PinSets,
    pub debs: PinSets,
    pub python: PinSets,
    /// Conda environments, and toolkits from conda-forge.
    pub conda: PinSets,
    /// The files and git commits that a recipe names by address, one in each set.
    pub inputs: PinSets,
    /// The outputs of the steps that use the network, one in each set.
    pub steps: PinSets,
}

impl Lock {
    /// Merges `other` into this lock. A set of `other` replaces the whole set of the same name.
    pub fn overlay(&mut self, mut other: Self) {
        self.images.append(&mut other.images);
        for table in Table::ALL {
            self.table_mut(table).append(other.table_mut(table));
        }
    }

    pub fn table(&self, table: Table) -> &PinSets {
        match table {
            Table::Runfiles => &self.runfiles,
            Table::Wheels => &self.wheels,
            Table::Redist => &self.redist,
            Table::Archives => &self.archives,
            Table::Debs => &self.debs,
            Table::Python => &self.python,
            Table::Conda => &self.conda,
            Table::Inputs => &self.inputs,
            Table::Steps => &self.steps,
        }
    }

    pub fn table_mut(&mut self, table: Table) -> &mut PinSets {
        match table {
            Table::Runfiles => &mut self.runfiles,
            Table::Wheels => &mut self.wheels,
            Table::Redist => &mut self.redist,
            Table::Archives => &mut self.archives,
            Table::Debs => &mut self.debs,
            Table::Python => &mut self.python,
            Table::Conda => &mut self.conda,
            Table::Inputs => &mut self.inputs,
            Table::Steps => &mut self.steps,
        }
    }

    /// The tables of sets, under the names that they have in the file.
    pub fn tables(&self) -> [(&'static str, &PinSets); Table::ALL.len()] {
        Table::ALL.map(|table| (table.name(), self.table(table)))
    }

    /// Returns an empty set if the lock has no set of this name.
    pub fn set(&self, table: Table, name: &str) -> &PinSet {
        self.table(table).get(name).unwrap_or(PinSet::EMPTY)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Table {
    Runfiles,
    Wheels,
    Redist,
    Archives,
    Debs,
    Python,
    Conda,
    Inputs,
    Steps,
}

impl Table {
    const ALL: [Self; 9] = [
        Self::Runfiles,
        Self::Wheels,
        Self::Redist,
        Self::Archives,
        Self::Debs,
        Self::Conda,
        Self::Python,
        Self::Inputs,
        Self::Steps,
    ];
    pub fn name(self) -> &'static str {
        match self {
            Self::Runfiles => "runfiles",
            Self::Wheels => "wheels",
            Self::Redist => "redist",
            Self::Archives => "archives",
            Self::Debs => "debs",
            Self::Python => "python",
            Self::Conda => "conda",
            Self::Inputs => "inputs",
            Self::Steps => "steps",
        }
    }
}

/// The runfiles of a toolkit: the toolkit first, then its patches in order, tools and SDK.
pub fn runfile_set(version: &Version, platform: Platform) -> String {
    format!("{} {platform}", version.series())
}

/// The wheels, or the redistributable archives, of one release of the toolkit.
pub fn release_set(version: &Version, platform: Platform) -> String {
    format!("{version} {platform}")
}

/// The add-on wheels that all toolkits of a major version share.
pub fn addon_set(version: &Version, platform: Platform) -> String {
    format!("cuda{} {platform}", version.major())
}

/// The wheels of one add-on in a release other than the newest.
pub fn addon_release_set(version: &Version, platform: Platform, addon: &str, release: &Version) -> String {
    format!("cuda{} {addon}={release} {platform}", version.major())
}

/// The packages to add to a base. `repositories` is the fingerprint of the third parties' repositories, if any.
pub fn deb_set(
    base: &BaseName,
    security_updates: bool,
    repositories: Option<Sha256>,
    platform: Platform,
) -> String {
    let repositories = repositories.map(|hash| format!(" {:.12}", hash.to_string())).unwrap_or_default();
    format!("{base}{}{repositories} {platform}", if security_updates { "+security" } else { "" })
}

/// The wheels or conda packages that one list of requirements resolves to, on one base.
pub fn python_set(base: &BaseName, fingerprint: Sha256, platform: Platform) -> String {
    format!("{base} {:.12} {platform}", fingerprint.to_string())
}
