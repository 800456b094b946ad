//! The Python packages that differ between two images, as their files tell.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::files::{Change, FileChange};
use crate::model::python::package_name;

#[derive(Debug, Default, Serialize)]
pub struct PackageChange {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub fn changes(files: &[FileChange]) -> Vec<PackageChange> {
    let mut changes = BTreeMap::<String, PackageChange>::new();
    for file in files {
        let Some((name, version)) = recorded_by(&file.path.to_string()) else { continue };
        let change =
            changes.entry(name.clone()).or_insert(PackageChange { name, ..PackageChange::default() });
        if file.change != Change::Added {
            change.old = Some(version.clone());
        }
        if file.change != Change::Removed {
            change.new = Some(version);
        }
    }
    changes.into_values().collect()
}

/// The name and version in `…/site-packages/NAME-VERSION.dist-info/RECORD`.
fn recorded_by(path: &str) -> Option<(String, String)> {
    let (_, folder) = path.strip_suffix(".dist-info/RECORD")?.rsplit_once("-packages/")?;
    let (name, version) = folder.rsplit_once('-')?;
    Some((package_name(name).ok()?, version.to_owned()))
}

impl fmt::Display for PackageChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = &self.name;
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => write!(f, "{} Python package {name}: {old} -> {new}", Change::Changed),
            (Some(old), None) => write!(f, "{} Python package {name}: {old}", Change::Removed),
            (None, new) => {
                write!(f, "{} Python package {name}: {}", Change::Added, new.clone().unwrap_or_default())
            }
        }
    }
}
