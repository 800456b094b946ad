//! The conda environment's part of a record.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::python::VENV;
use crate::model::lock::Pin;
use crate::model::path::ImagePath;
use crate::model::version::Version;

/// The environment's prefix is `VENV`, so that wheels have the same layers beside any interpreter.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conda {
    /// Sorted by name. Each `file` is `CHANNEL/SUBDIR/NAME`.
    pub packages: Vec<Pin>,
}

impl Conda {
    pub fn package(&self, name: &str) -> Option<&Pin> {
        self.packages.iter().find(|pin| pin.name == name)
    }

    /// The interpreter's version, without a suffix such as `rc1`.
    pub fn python(&self) -> Option<Version> {
        self.package("python")?.version.split(char::is_alphabetic).next()?.parse().ok()
    }

    /// Whether the interpreter is a build without the global lock, which has its own wheels and folders.
    pub fn is_free_threaded(&self) -> bool {
        self.package("python").is_some_and(|pin| pin.file.contains("_cp3") && pin.file.ends_with("t.conda"))
    }

    pub fn site_packages(&self) -> Option<ImagePath> {
        let (series, suffix) = (self.python()?.series(), if self.is_free_threaded() { "t" } else { "" });
        Some(ImagePath::lexical(&format!("{VENV}/lib/python{series}{suffix}/site-packages")))
    }

    /// The order in which conda links packages: each after those that it needs.
    pub fn link_order(&self) -> Vec<&Pin> {
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        let mut pending = Vec::from_iter(self.packages.iter().rev().map(|pin| (pin, false)));
        while let Some((pin, has_its_needs)) = pending.pop() {
            if has_its_needs {
                order.push(pin);
            } else if seen.insert(&pin.name) {
                pending.push((pin, true));
                pending.extend(pin.needs.iter().filter_map(|name| Some((self.package(name)?, false))));
            }
        }
        order
    }
}
