//! Checks that the image has every library which the user's compiled code links to.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use bstr::ByteSlice;
use itertools::Itertools;

use crate::assemble::libraries::{LibraryResolver, MissingLibrary};
use crate::assemble::role::LayerRole;
use crate::assemble::stack::Stack;
use crate::model::{ImagePath, Plan};
use crate::oci::{Layer, Tree};
use crate::util::text;

/// Each library that the files of `layer` would not find, with the files that need it.
/// `resolver` searches `tree`, the complete image.
pub fn missing(
    plan: &Plan,
    layer: &Layer,
    tree: &Tree,
    resolver: &LibraryResolver,
) -> BTreeMap<String, BTreeSet<String>> {
    let (mut of_programs, mut of_libraries) = (resolver.clone(), resolver.clone());
    for (path, _) in &layer.nodes {
        match tree.get(path).and_then(|node| node.elf.as_deref()) {
            Some(elf) if elf.platform() != Some(plan.platform) => {}
            Some(elf) if elf.is_program => of_programs.add(path, "built"),
            Some(_) => of_libraries.add(path, "built"),
            None => {}
        }
    }
    // The program that opens a plug-in may have loaded its libraries already, as torch does for an extension.
    of_libraries.missing.retain(|missing| find(tree, &missing.library).is_none());
    let mut needed_by = BTreeMap::<_, BTreeSet<_>>::new();
    for MissingLibrary { library, needed_by: file } in
        of_programs.missing.into_iter().chain(of_libraries.missing)
    {
        needed_by.entry(library).or_default().insert(file);
    }
    needed_by
}

/// Fails with a remedy for each missing library. `builder` is the system that the code was compiled in.
pub fn refuse(
    subject: &str,
    missing: &BTreeMap<String, BTreeSet<String>>,
    image: &Tree,
    builder: &Stack,
) -> Result<()> {
    let line = |(library, files): (&String, _)| {
        format!("  {library}, needed by {}: {}", text::listed(files), remedy(library, image, builder))
    };
    let lines = missing.iter().map(|missing| text::printable(&line(missing))).join("\n");
    bail!("what {subject} built would not load in the image, which lacks\n{lines}")
}

fn remedy(library: &str, image: &Tree, builder: &Stack) -> String {
    if let Some(path) = find(image, library) {
        return format!(
            "the loader does not search /{0}; add LD_LIBRARY_PATH = \"/{0}:$LD_LIBRARY_PATH\" to `env`",
            path.parent()
        );
    }
    let Some((real, _)) = find(&builder.tree, library).and_then(|path| builder.tree.open(path)) else {
        return "put it in $DESTDIR/usr/local/lib, or add the package that has it to `packages`".into();
    };
    let mut packages = builder.installed.iter().flat_map(|group| group.packages());
    if let Some(package) = packages.find(|package| package.libraries.contains(real)) {
        return format!("add \"{}\" to the recipe's `packages`", package.name);
    }
    let mut layers = builder.roles.iter().zip(&builder.layers);
    match layers.rfind(|(_, layer)| layer.nodes.iter().any(|(path, _)| path == real)) {
        Some(((LayerRole::Toolkit(part, ..), _), _)) => {
            format!("add \"{}\" to the recipe's `with`, or choose a fuller `flavor`", part.component)
        }
        Some(((LayerRole::Step(name, _), _), _)) => {
            format!("the step `{name}` has it, so take out its `ship = false`")
        }
        _ => format!("copy /{real} into $DESTDIR/usr/local/lib"),
    }
}

/// A library of this file name, wherever it is. A link stub must never be loaded, and does not count.
fn find<'a>(tree: &'a Tree, library: &str) -> Option<&'a ImagePath> {
    let name = library.as_bytes().rsplit_str("/").next()?;
    let mut named = tree
        .iter()
        .map(|(path, _)| path)
        .filter(|path| path.name() == name && path.parent().name() != b"stubs");
    named.find(|path| tree.open(path).is_some_and(|(_, node)| node.elf.is_some()))
}
