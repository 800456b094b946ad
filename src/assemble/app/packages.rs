//! What an `--app` image holds of packages besides libraries, and the licences of all that it holds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;

use crate::assemble::builder::Builder;
use crate::assemble::libraries::LibraryResolver;
use crate::assemble::stack::Stack;
use crate::model::{App, ImagePath, OWN_PACKAGES, Plan};
use crate::oci::{Blobs, Tree, layer};
use crate::sources::{UnpackedGroup, UnpackedPackage};

const DATA_FOLDERS: [&str; 2] = ["/etc/", "/usr/share/"];

/// Adds every file of the listed packages, and the data of the packages that came with them.
/// Gives the names of the packages that had any.
pub fn add_listed(
    needs: &mut LibraryResolver,
    builder: &Builder,
    plan: &Plan,
    app: &App,
    whole: &Stack,
) -> Result<BTreeSet<String>> {
    let mut held = BTreeSet::new();
    if app.packages.is_empty() {
        return Ok(held);
    }
    let own_group = plan.system.package_groups.iter().filter(|group| group.name == OWN_PACKAGES);
    let dependencies = own_group.flat_map(|group| &group.pins).map(|pin| &pin.name);
    for (name, list) in file_lists(builder, whole, &app.packages.iter().chain(dependencies).collect())? {
        let is_listed = app.packages.contains(&name);
        let why = format!("{} of the package {name}", if is_listed { "part" } else { "data" });
        let is_data = |path: &[u8]| DATA_FOLDERS.iter().any(|folder| path.starts_with_str(folder));
        let files_before = needs.files.len();
        for path in
            list.lines().filter(|path| !path.starts_with(b"/usr/share/doc") && (is_listed || is_data(path)))
        {
            needs.add(&ImagePath::new(path)?, &why);
        }
        held.extend((needs.files.len() > files_before).then_some(name));
    }
    Ok(held)
}

/// dpkg's list of each package's files. A layer is read once, however many of the lists it has.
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
    for holder in
        whole.layers.iter().filter(|layer| layer.nodes.iter().any(|(path, _)| package_of(path).is_some()))
    {
        builder.network.cache.pull_into_cache(&holder.descriptor())?;
        layer::ensure_intact(builder.store, holder)?;
        layer::visit(builder.store, holder, &mut |entry| {
            if let Some(name) = package_of(&entry.path) {
                lists.insert(name, entry.read_all()?);
            }
            Ok(())
        })?;
    }
    Ok(lists)
}

/// Adds the licences of all that is held, and gives the packages that any file comes from.
pub fn add_licences<'a>(
    needs: &mut LibraryResolver,
    plan: &Plan,
    whole: &'a Stack,
    tree: &Tree,
    with_data: &BTreeSet<String>,
) -> Result<Vec<&'a UnpackedPackage>> {
    let packages = whole.installed.iter().flat_map(UnpackedGroup::packages);
    let packages = packages
        .filter(|package| {
            with_data.contains(&package.name)
                || package.libraries.iter().any(|path| needs.files.contains_key(path))
        })
        .collect_vec();
    for package in &packages {
        needs.add(&ImagePath::new(format!("usr/share/doc/{}/copyright", package.name))?, "licence");
    }
    let root = tree.resolve(&ImagePath::new(plan.root())?)?;
    let toolkit_layers = whole.toolkit_layers().map(|(_, layer)| layer);
    let used = toolkit_layers
        .filter(|layer| layer.nodes.iter().any(|(path, _)| needs.files.contains_key(path)))
        .collect_vec();
    let is_licence =
        |path: &&ImagePath| path.as_bytes().contains_str("/licenses/") && path.strip_prefix(&root).is_some();
    let of_used = used.iter().flat_map(|layer| &layer.nodes).map(|(path, _)| path).filter(is_licence);
    let of_all =
        tree.below(&root).map(|(path, _)| path).filter(|path| path.name() == b"EULA.txt" && !used.is_empty());
    of_used.chain(of_all).for_each(|path| needs.add(path, "licence"));
    Ok(packages)
}
