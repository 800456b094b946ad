//! Unpacks a group of packages into one layer, without running their scripts.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::deb::SmallFiles;
use super::dpkg::{Control, UnpackedPackage};
use super::index::{Index, first_conflict};
use super::pins::DebianPackages;
use super::repositories::system_download;
use super::{alternatives, bootstrap, certificates, deb, dpkg, prefetch, scripts};
use crate::model::{ImagePath, OWN_PACKAGES, PackageGroup, Pin, Plan};
use crate::net::Download;
use crate::oci::{Body, Entry, Kind, Layer, LayerWriter, RootFs, tarball};
use crate::sources::package_set::{PackageLayer, PackageSet};

/// These folders are left out, except for copyright files, as in Debian's slim images.
const DOC_FOLDERS: [&str; 5] =
    ["usr/share/doc/", "usr/share/info/", "usr/share/lintian/", "usr/share/locale/", "usr/share/man/"];

/// The facts about a layer of packages that the last layer needs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnpackedGroup {
    packages: Vec<UnpackedPackage>,
    /// `ld.so.conf` and its parts, which would be slow to get out of the layer again.
    linker_files: Vec<(ImagePath, String)>,
    /// Whether a later layer has dpkg's own database and alternatives.
    #[serde(skip)]
    is_configured: bool,
}

impl UnpackedGroup {
    pub fn packages(&self) -> &[UnpackedPackage] {
        &self.packages
    }

    /// `changed` has the paths that dpkg and the scripts wrote.
    pub fn mark_configured_by_dpkg(&mut self, changed: &[&ImagePath]) {
        self.is_configured = true;
        self.linker_files.retain(|(path, _)| !changed.contains(&path));
    }
}

/// Whether the last group, which `layer` holds, has work for a script or a trigger.
pub fn needs_dpkg(groups: &[UnpackedGroup], layer: &Layer, below: &RootFs, plan: &Plan) -> Result<bool> {
    let packages = groups.iter().flat_map(UnpackedGroup::packages).cloned().collect_vec();
    scripts::have_work(&packages, own_packages(groups, plan).len(), layer, below, plan)
}

/// The names of the recipe's own packages, in the rounds in which dpkg can install them.
pub fn installation_rounds(groups: &[UnpackedGroup], plan: &Plan) -> Result<Vec<Vec<String>>> {
    scripts::rounds(own_packages(groups, plan), plan)
}

/// The recipe's own group is the plan's last, and `groups` may end before it.
fn own_packages<'a>(groups: &'a [UnpackedGroup], plan: &Plan) -> &'a [UnpackedPackage] {
    let position = plan.system.package_groups.iter().position(|group| group.name == OWN_PACKAGES);
    position.and_then(|position| groups.get(position)).map_or(&[], UnpackedGroup::packages)
}

/// The texts of `ld.so.conf` and its parts.
pub fn linker_files(groups: &[UnpackedGroup]) -> BTreeMap<ImagePath, String> {
    groups.iter().flat_map(|group| group.linker_files.clone()).collect()
}

/// Describes a conflict among the packages. A lock may predate the check for conflicts, or serve several
/// recipes.
pub fn package_conflicts(groups: &[UnpackedGroup], plan: &Plan) -> Result<Option<String>> {
    let index = dpkg::index_of(groups.iter().flat_map(UnpackedGroup::packages), plan.platform)?;
    let packages = index.all().sorted_by_key(|package| &package.pin.name).collect_vec();
    let conflict = first_conflict(&packages, &Index::default());
    Ok(conflict.map(|text| format!("{text}, so apt will not work in the image; take one out of `packages`")))
}

/// Writes the files that depend on all packages: the alternatives, local roots and dpkg's database.
pub fn configure_packages(
    writer: &mut LayerWriter,
    root: &mut RootFs,
    groups: &[UnpackedGroup],
    plan: &Plan,
) -> Result<()> {
    let unconfigured = groups.iter().filter(|group| !group.is_configured);
    let mut packages = unconfigured.flat_map(UnpackedGroup::packages).cloned().collect_vec();
    alternatives::install(writer, root, packages.iter().flat_map(|package| &package.alternatives))?;
    certificates::install_local(writer, root)?;
    let own = own_packages(groups, plan).len().min(packages.len());
    scripts::mark_configured(&mut packages, own, plan)?;
    dpkg::write_database(writer, root, &packages)
}

impl PackageSet for DebianPackages {
    type Installed = UnpackedGroup;

    const IS_STACKED: bool = true;
    /// Debian's packages must be decompressed from xz, while a wheel's deflate streams are only copied.
    const COST: u64 = 10;

    fn layers(plan: &Plan) -> Vec<PackageLayer> {
        let layer = |PackageGroup { name, pins }: &PackageGroup| PackageLayer {
            name: format!("{} {name}", plan.system.name),
            pins: pins.clone(),
            only: None,
        };
        plan.system.package_groups.iter().map(layer).collect()
    }

    fn download(plan: &Plan, pin: &Pin) -> Result<Download> {
        Ok(system_download(plan, pin))
    }

    fn cache_key(plan: &Plan) -> impl Serialize {
        plan.platform
    }

    fn install(
        plan: &Plan,
        layer: &PackageLayer,
        files: &[PathBuf],
        writer: &mut LayerWriter,
    ) -> Result<UnpackedGroup> {
        unpack_group(writer, plan, &layer.pins, files)
    }
}

/// Unpacks `debs`, the files of `pins`.
pub fn unpack_group(
    writer: &mut LayerWriter,
    plan: &Plan,
    pins: &[Pin],
    debs: &[PathBuf],
) -> Result<UnpackedGroup> {
    let is_whole_system = plan.system.image.is_none();
    if is_whole_system && plan.system.pins().next() == pins.first() {
        bootstrap::create_skeleton(writer, plan.platform)?;
    }
    let mut packages = Vec::new();
    let mut small_files = SmallFiles::new();
    let open = |index: usize| deb::data(&debs[index]);
    prefetch::in_order(debs.len(), open, |index, data| {
        let name = pins.get(index).map_or("a package", |pin| pin.file_name());
        let package = unpack(writer, &debs[index], data, &mut small_files);
        packages.push(package.with_context(|| format!("cannot unpack {name}"))?);
        Ok(())
    })?;
    if is_whole_system {
        bootstrap::install_templates(writer, &small_files)?;
    }
    certificates::install(writer, &small_files)?;
    let linker_files = small_files.into_iter().filter(|(path, _)| is_linker_file(path));
    let linker_files = linker_files.map(|(path, text)| (path, text.to_str_lossy().into_owned())).collect();
    Ok(UnpackedGroup { packages, linker_files, is_configured: false })
}

fn unpack(
    writer: &mut LayerWriter,
    deb: &Path,
    data: &mut dyn Read,
    small_files: &mut SmallFiles,
) -> Result<UnpackedPackage> {
    let mut control = Control::new(deb::control_files(deb)?)?;
    let mut libraries = Vec::new();
    tarball::read(data, &mut |entry| {
        control.list(&entry.path);
        if entry.meta.size() > 0 && entry.path.name().contains_str(".so") {
            libraries.push(writer.real_path(&entry.path)?);
        }
        let is_installed = !is_documentation(&entry);
        let is_small_file = bootstrap::is_template(&entry.path)
            || certificates::is_certificate(&entry.path)
            || is_linker_file(&entry.path);
        if !matches!(entry.meta.kind, Kind::File { .. })
            || !(is_small_file || control.is_conffile(&entry.path))
        {
            return if is_installed { writer.add(entry) } else { Ok(()) };
        }
        let (path, meta) = (entry.path.clone(), entry.meta.clone());
        let content = entry.read_all()?;
        control.hash_conffile(&path, &content);
        if is_installed {
            writer.add(Entry { path: path.clone(), meta, body: Body::Plain(&mut &content[..]) })?;
        }
        if is_small_file {
            small_files.entry(path).or_insert(content);
        }
        Ok(())
    })?;
    control.register(writer, libraries)
}

fn is_linker_file(path: &ImagePath) -> bool {
    path.as_bytes().starts_with(b"etc/ld.so.conf")
}

pub fn is_documentation(entry: &Entry) -> bool {
    let is_inside = |path: &ImagePath| {
        path.name() != b"copyright"
            && DOC_FOLDERS.iter().any(|top| path.as_bytes().starts_with(top.as_bytes()))
    };
    match &entry.meta.kind {
        // Install scripts expect the folders of the man pages to exist.
        Kind::Dir => is_inside(&entry.path) && !entry.path.as_bytes().starts_with(b"usr/share/man/man"),
        // Many packages reach their copyright file through a link to another's folder.
        Kind::Symlink(_) => is_inside(&entry.path) && entry.path.parent().as_bytes() != b"usr/share/doc",
        Kind::Hardlink(first) => is_inside(&entry.path) || is_inside(first),
        Kind::File { .. } => is_inside(&entry.path),
    }
}
