//! Compares the images of one platform, layer by layer and file by file.

use anyhow::Result;
use itertools::Itertools;
use oci_spec::image::Descriptor;
use serde::Serialize;

use super::file_system::{FileSystem, are_independent_of_base};
use super::files::{self, Change, FileChange, change_line};
use super::packages::{self, DebianPackages, PackageChange};
use super::scan::Scans;
use super::settings::{ConfigFields, SettingChange};
use crate::cache::Store;
use crate::oci::{Image, Variant};
use crate::util::{printable, text};

/// The image of one platform, with the `Image` that holds its blobs.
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
    pub debian_packages: Vec<PackageChange>,
    pub python_packages: Vec<PackageChange>,
    pub conda_packages: Vec<PackageChange>,
    /// The ambiguities that only one of the two images has.
    pub ambiguities: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct LayerChange {
    pub change: Change,
    /// The layer's position in its image, from 1.
    pub number: usize,
    pub digest: String,
    pub size: u64,
    /// The layer's entry in the image's history.
    pub created_by: Option<String>,
    /// Why the layer's blob does not match the manifest or the configuration.
    pub fault: Option<String>,
}

/// The changes from `old` to `new`. Digests are trusted, so a shared base layer is read only if it can
/// affect the result.
pub fn diff(store: &Store, old: Side, new: Side, times: bool) -> Result<Differences> {
    let shared = old.layers().iter().zip(new.layers()).take_while(|(a, b)| a.digest() == b.digest()).count();
    let mut scans = Scans::default();
    let (old_top, new_top) = (&old.layers()[shared..], &new.layers()[shared..]);
    scans.add(store, old.image, old_top)?;
    scans.add(store, new.image, new_top)?;
    let mut from = shared;
    if !are_independent_of_base(&scans.of(old_top), &scans.of(new_top)) {
        scans.add(store, old.image, old.layers())?;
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
        let after = DebianPackages::of(new.image, new.layers(), &scans, &new_files)?;
        debian_packages = before.changes_to(&after, &mut files);
    }
    Ok(Differences {
        layers: layer_changes(old, new),
        settings: old.settings()?.changes_to(&new.settings()?),
        debian_packages,
        python_packages: packages::python_changes(&files),
        conda_packages: packages::conda_changes(&files),
        files,
        ambiguities: [surplus(&in_old, &in_new), surplus(&in_new, &in_old)].concat(),
    })
}

/// The items that occur more often in `these` than in `others`.
pub fn surplus(these: &[String], others: &[String]) -> Vec<String> {
    let (counts, allowed) = (these.iter().counts(), others.iter().counts());
    these.iter().unique().filter(|item| counts.get(item) > allowed.get(item)).cloned().collect()
}

/// The layers that only one side has.
pub fn layer_changes(old: Side, new: Side) -> Vec<LayerChange> {
    let only = |side: Side, other: Side, change| {
        let lacks = |layer: &Descriptor| other.layers().iter().all(|other| other.digest() != layer.digest());
        side.layers().iter().positions(lacks).map(|index| side.layer_change(index, change)).collect_vec()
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

    /// The history's entry for the layer at `index`.
    pub fn created_by(self, index: usize) -> Option<String> {
        let steps = self.variant.config.history().iter().flatten();
        steps.filter(|step| step.empty_layer() != Some(true)).nth(index)?.created_by().clone()
    }

    pub(super) fn settings(self) -> Result<ConfigFields> {
        ConfigFields::of(self.image, self.variant)
    }

    pub(super) fn layer_change(self, index: usize, change: Change) -> LayerChange {
        let layer = &self.layers()[index];
        let (digest, created_by) = (layer.digest().to_string(), self.created_by(index));
        LayerChange { change, number: index + 1, digest, size: layer.size(), created_by, fault: None }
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
                let step = created_by.as_deref().map(|step| format!(", {step:.60}")).unwrap_or_default();
                let fault = fault.as_deref().map(|fault| format!(": {fault}")).unwrap_or_default();
                format!("{change} layer {number} {digest:.19} ({}{step}){fault}", text::bytes(*size))
            });
        let settings = self
            .settings
            .iter()
            .map(|SettingChange { name, old, new }| change_line("setting", name, old, new));
        let package_line =
            |kind, PackageChange { name, old, new }: &PackageChange| change_line(kind, name, old, new);
        let counts = self.files.iter().filter_map(|file| file.package.as_ref()).counts();
        let debian = self.debian_packages.iter().map(|package| {
            let line = package_line("Debian package", package);
            match counts.get(&package.name) {
                None => line,
                Some(1) => format!("{line} (1 file)"),
                Some(count) => format!("{line} ({count} files)"),
            }
        });
        let python = self.python_packages.iter().map(|package| package_line("Python package", package));
        let files = self.files.iter().filter(|file| file.package.is_none());
        let files = files.map(|file| format!("{} {} ({})", file.change, file.path, file.summary()));
        let more = files.clone().count().checked_sub(max_files).filter(|&more| more > 0);
        let more = more.map(|more| format!("and {more} more files; --json lists all"));
        let ambiguities =
            self.ambiguities.iter().take(max_files).map(|what| format!("! engines may disagree: {what}"));
        debian
            .chain(self.conda_packages.iter().map(|package| package_line("conda package", package)))
            .chain(python)
            .chain(layers)
            .chain(ambiguities)
            .chain(settings)
            .chain(files.take(max_files))
            .chain(more)
            .map(|line| printable(&line))
            .collect()
    }
}

/// The name of any platform, even one without CUDA: `linux/amd64` or `linux/arm/v7`.
pub fn platform_name(variant: &Variant) -> String {
    let config = &variant.config;
    // Tools disagree on whether to write arm64's only variant.
    let variant =
        config.variant().iter().filter(|variant| *variant != "v8").map(|variant| format!("/{variant}"));
    printable(&format!("{}/{}{}", config.os(), config.architecture(), variant.format("")))
}
