//! Compares the images of one platform, layer by layer and file by file.

use std::fmt;

use anyhow::Result;
use itertools::Itertools;
use oci_spec::image::Descriptor;
use serde::Serialize;

use super::file_system::{FileSystem, are_independent_of_base};
use super::files::{self, Change, FileChange};
use super::packages::{self, DebianPackages, PackageChange};
use super::scans::Scans;
use super::settings::{ConfigFields, SettingChange};
use crate::cache::Store;
use crate::oci::{Image, Variant};
use crate::util::{printable, text};

/// The image of one platform, and the place of its blobs.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub image: &'a Image,
    pub variant: &'a Variant,
}

#[derive(Debug, Default, Serialize)]
pub struct Differences {
    pub layers: Vec<LayerChange>,
    pub settings: Vec<SettingChange>,
    pub files: Vec<FileChange>,
    /// What dpkg's database says of the system's packages.
    pub debian_packages: Vec<PackageChange>,
    /// What the files say of Python packages.
    pub python_packages: Vec<PackageChange>,
    /// What engines could read in different ways, and only one of the two images has.
    pub ambiguities: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct LayerChange {
    pub change: Change,
    /// Its place in its image, from 1.
    pub number: usize,
    pub digest: String,
    pub size: u64,
    /// The step of the image's history that made it.
    pub created_by: Option<String>,
    /// Why its blob is not what the image says.
    pub fault: Option<String>,
}

/// What turns `old` into `new`. Digests are taken at their word: a layer is not read
/// if both images stand on it and it cannot bear on the result.
pub fn diff(store: &Store, old: Side, new: Side, times: bool) -> Result<Differences> {
    let shared = old.layers().iter().zip(new.layers()).take_while(|(a, b)| a.digest() == b.digest()).count();
    let mut scans = Scans::default();
    let (old_top, new_top) = (&old.layers()[shared..], &new.layers()[shared..]);
    scans.remember(store, old.image, old_top)?;
    scans.remember(store, new.image, new_top)?;
    let mut from = shared;
    if !are_independent_of_base(&scans.of(old_top), &scans.of(new_top)) {
        scans.remember(store, old.image, old.layers())?;
        from = 0;
    }
    let file_system = |side: Side| FileSystem::of(scans.of(&side.layers()[from..]));
    let (old_files, new_files) = (file_system(old)?, file_system(new)?);
    let ambiguities = |side: Side, files: &FileSystem| {
        anyhow::Ok([side.image.ambiguities(side.variant)?, files.ambiguities.clone()].concat())
    };
    let (in_old, in_new) = (ambiguities(old, &old_files)?, ambiguities(new, &new_files)?);
    let mut files = files::changes(&old_files, &new_files, times);
    let mut debian_packages = Vec::new();
    if files.iter().any(|file| file.path.starts_with("/var/lib/dpkg/status")) {
        let before = DebianPackages::of(old.image, old.layers(), &scans, &old_files)?;
        debian_packages =
            before.changes_to(&DebianPackages::of(new.image, new.layers(), &scans, &new_files)?, &mut files);
    }
    Ok(Differences {
        layers: layer_changes(old, new),
        settings: old.settings()?.changes_to(&new.settings()?),
        debian_packages,
        python_packages: packages::changes(&files),
        files,
        ambiguities: [unshared(&in_old, &in_new), unshared(&in_new, &in_old)].concat(),
    })
}

/// The items of `these` that `others` has not as often.
pub fn unshared(these: &[String], others: &[String]) -> Vec<String> {
    let (counts, allowed) = (these.iter().counts(), others.iter().counts());
    these.iter().unique().filter(|item| counts.get(item) > allowed.get(item)).cloned().collect()
}

/// The layers that only one side has.
pub fn layer_changes(old: Side, new: Side) -> Vec<LayerChange> {
    let only = |side: Side, other: Side, change| {
        let lacks = |layer: &Descriptor| other.layers().iter().all(|other| other.digest() != layer.digest());
        side.layers().iter().positions(lacks).map(|place| side.layer_change(place, change)).collect_vec()
    };
    [only(old, new, Change::Removed), only(new, old, Change::Added)].into_iter().flatten().collect()
}

impl<'a> Side<'a> {
    pub fn layers(self) -> &'a [Descriptor] {
        self.variant.manifest.layers()
    }

    pub fn diff_ids(self) -> &'a [String] {
        self.variant.config.rootfs().diff_ids()
    }

    /// The history's word on the layer at `place`.
    pub fn created_by(self, place: usize) -> Option<String> {
        let steps = self.variant.config.history().iter().flatten();
        steps.filter(|step| step.empty_layer() != Some(true)).nth(place)?.created_by().clone()
    }

    pub(super) fn settings(self) -> Result<ConfigFields> {
        ConfigFields::of(self.image, self.variant)
    }

    pub(super) fn layer_change(self, place: usize, change: Change) -> LayerChange {
        let layer = &self.layers()[place];
        let (digest, size) = (layer.digest().to_string(), layer.size());
        LayerChange {
            change,
            number: place + 1,
            digest,
            size,
            created_by: self.created_by(place),
            fault: None,
        }
    }
}

impl Differences {
    /// Whether a container could tell the two images apart.
    pub fn in_content(&self) -> bool {
        !self.files.is_empty() || !self.settings.is_empty() || !self.ambiguities.is_empty()
    }

    /// One line for each difference, but for no more than `max_files` files. Packages come first, and
    /// a file that names its package is only counted in that package's line.
    pub fn lines(&self, max_files: usize) -> Vec<String> {
        let layers =
            self.layers.iter().map(|LayerChange { change, number, digest, size, created_by, fault }| {
                let made = created_by.as_deref().map(|step| format!(", {step:.60}")).unwrap_or_default();
                let fault = fault.as_deref().map(|fault| format!(": {fault}")).unwrap_or_default();
                format!("{change} layer {number} {digest:.19} ({}{made}){fault}", text::bytes(*size))
            });
        let settings = self.settings.iter().map(|SettingChange { name, old, new }| match (old, new) {
            (Some(old), Some(new)) => format!("{} setting {name}: {old} -> {new}", Change::Changed),
            (Some(old), None) => format!("{} setting {name}: {old}", Change::Removed),
            (None, new) => format!("{} setting {name}: {}", Change::Added, new.clone().unwrap_or_default()),
        });
        let counts = self.files.iter().filter_map(|file| file.package.as_ref()).counts();
        let debian = self.debian_packages.iter().map(|package| match counts.get(&package.name) {
            None => package.line("Debian"),
            Some(1) => format!("{} (1 file)", package.line("Debian")),
            Some(count) => format!("{} ({count} files)", package.line("Debian")),
        });
        let files = self.files.iter().filter(|file| file.package.is_none());
        let files = files.map(|file| format!("{} {} ({})", file.change, file.path, file.summary()));
        let more = files.clone().count().checked_sub(max_files).filter(|&more| more > 0);
        let more = more.map(|more| format!("and {more} more files; --json lists all"));
        let ambiguities =
            self.ambiguities.iter().take(max_files).map(|what| format!("! engines may disagree: {what}"));
        debian
            .chain(self.python_packages.iter().map(|package| package.line("Python")))
            .chain(layers)
            .chain(ambiguities)
            .chain(settings)
            .chain(files.take(max_files))
            .chain(more)
            .map(|line| printable(&line))
            .collect()
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Added => "+",
            Self::Removed => "-",
            Self::Changed => "~",
        })
    }
}

/// `linux/amd64`, or `linux/arm/v7`: any platform, not only those that CUDA has.
pub fn platform_name(variant: &Variant) -> String {
    let config = &variant.config;
    // Tools disagree on whether to write arm64's only variant.
    let variant =
        config.variant().iter().filter(|variant| *variant != "v8").map(|variant| format!("/{variant}"));
    printable(&format!("{}/{}{}", config.os(), config.architecture(), variant.format("")))
}
