//! The package data and the licences that an `--app` image holds besides libraries.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;

use crate::assemble::builder::Builder;
use crate::assemble::libraries::LibraryResolver;
use crate::assemble::role::LayerRole;
use crate::assemble::stack::Stack;
use crate::model::{App, ImagePath, OWN_PACKAGES, Plan};
use crate::oci::{Layer, Tree, layer};
use crate::sources::{UnpackedGroup, UnpackedPackage};

const DATA_FOLDERS: [&str; 2] = ["/etc/", "/usr/share/"];

/// Adds every file of the listed packages, and the data of their dependencies.
/// Returns the names of the packages that had such files.
pub fn add_listed(
    resolver: &mut LibraryResolver,
    builder: &Builder,
    plan: &Plan,
    app: &App,
    whole: &Stack,
) -> Result<BTreeSet<String>> {
    let mut with_files = BTreeSet::new();
    if app.packages.is_empty() {
        return Ok(with_files);
    }
    let own_group = plan.system.package_groups.iter().filter(|group| group.name == OWN_PACKAGES);
    let dependencies = own_group.flat_map(|group| &group.pins).map(|pin| &pin.name);
    for (name, list) in file_lists(builder, whole, &app.packages.iter().chain(dependencies).collect())? {
        let is_listed = app.packages.contains(&name);
        let why = format!("{} of the package {name}", if is_listed { "part" } else { "data" });
        let is_data = |path: &[u8]| DATA_FOLDERS.iter().any(|folder| path.starts_with_str(folder));
        let files_before = resolver.files.len();
        let paths = list.lines().filter(|path| !path.starts_with(b"/usr/share/doc"));
        for path in paths.filter(|path| is_listed || is_data(path)) {
            resolver.add(&ImagePath::new(path)?, &why);
        }
        with_files.extend((resolver.files.len() > files_before).then_some(name));
    }
    add_generated(resolver, whole);
    Ok(with_files)
}

/// Adds the new settings and caches that scripts made, and their links to files that the image holds.
fn add_generated(resolver: &mut LibraryResolver, whole: &Stack) {
    let Some(position) = whole.roles.iter().position(|(role, _)| matches!(role, LayerRole::Scripts)) else {
        return;
    };
    let below = layer::stack(&whole.layers[..position]);
    let is_setting = |path: &ImagePath| {
        matches!(path.parts().next(), Some(b"etc" | b"usr")) && !path.name().ends_with(b".pyc")
    };
    let is_held = |path| whole.tree.open(path).is_some_and(|(real, _)| resolver.files.contains_key(real));
    let new =
        whole.layers[position].nodes.iter().filter(|(path, _)| is_setting(path) && below.get(path).is_none());
    let wanted = new.filter(|(path, node)| node.meta.size() > 0 && node.elf.is_none() || is_held(path));
    for (path, _) in wanted.collect_vec() {
        resolver.add(path, "made by a package's script");
    }
}

/// Reads dpkg's list of each package's files. Each layer is read at most once.
fn file_lists(
    builder: &Builder,
    whole: &Stack,
    names: &BTreeSet<&String>,
) -> Result<BTreeMap<String, Vec<u8>>> {
    let package_of = |path: &ImagePath| {
        let id = path.as_bytes().strip_prefix(b"var/lib/dpkg/info/")?.strip_suffix(b".list")?;
        let name = id.to_str().ok()?.split(':').next()?.to_owned();
        names.contains(&name).then_some(name)
    };
    let mut lists = BTreeMap::new();
    let has_list = |layer: &&Layer| layer.nodes.iter().any(|(path, _)| package_of(path).is_some());
    for layer in whole.layers.iter().filter(has_list) {
        builder.visit_layer(layer, &mut |entry| {
            if let Some(name) = package_of(&entry.path) {
                lists.insert(name, entry.read_all()?);
            }
            Ok(())
        })?;
    }
    Ok(lists)
}

/// Adds the licences of the chosen files, and returns the packages that those files come from.
pub fn add_licences<'a>(
    resolver: &mut LibraryResolver,
    plan: &Plan,
    whole: &'a Stack,
    tree: &Tree,
    with_data: &BTreeSet<String>,
) -> Result<Vec<&'a UnpackedPackage>> {
    let packages = whole.installed.iter().flat_map(UnpackedGroup::packages);
    let is_used = |package: &&UnpackedPackage| {
        with_data.contains(&package.name)
            || package.libraries.iter().any(|path| resolver.files.contains_key(path))
    };
    let packages = packages.filter(is_used).collect_vec();
    for package in &packages {
        resolver.add(&ImagePath::new(format!("usr/share/doc/{}/copyright", package.name))?, "licence");
    }
    let root = tree.resolve(&ImagePath::new(plan.root())?)?;
    let toolkit_layers = whole.toolkit_layers().map(|(_, layer)| layer);
    let used = toolkit_layers
        .filter(|layer| layer.nodes.iter().any(|(path, _)| resolver.files.contains_key(path)))
        .collect_vec();
    let is_licence =
        |path: &&ImagePath| path.as_bytes().contains_str("/licenses/") && path.strip_prefix(&root).is_some();
    let licences = used.iter().flat_map(|layer| &layer.nodes).map(|(path, _)| path).filter(is_licence);
    let eulas =
        tree.below(&root).map(|(path, _)| path).filter(|path| path.name() == b"EULA.txt" && !used.is_empty());
    licences.chain(eulas).for_each(|path| resolver.add(path, "licence"));
    Ok(packages)
}
