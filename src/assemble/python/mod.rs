//! The layers of a recipe's Python packages: wheels, the virtual environment and bytecode.

mod bytecode;
mod environment;
pub mod libraries;
mod order;
mod overlaps;

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;

use super::builder::Builder;
use super::downloaded::PackageLayers;
use super::role::LayerRole;
use super::stack::Stack;
use crate::model::{ImagePath, Plan, Python};
use crate::oci::{Encoding, Kind, LayerWriter, Tree};
use crate::sources::{PackageSet, PythonPackages};
use crate::util::text;
use overlaps::Overlaps;
pub use overlaps::Owners;

/// Adds the layers to `stack`, and tells which wheel each file comes from.
pub fn push_layers(
    stack: &mut Stack,
    builder: &Builder,
    plan: &Plan,
    python: &Python,
    wheels: PackageLayers<PythonPackages>,
) -> Result<Owners> {
    environment::check_system(python, &stack.tree)?;
    let layers = wheels.values().filter_map(|made| Some((made.layer.as_ref()?, &made.detail[..])));
    let Overlaps { owners, correction, notes } =
        Overlaps::find(python, plan.platform, &layers.collect_vec())?;
    stack.notes.overlaps.extend(notes);
    let wheels = PythonPackages::layers(plan).into_iter().zip(wheels.into_values());
    let installed =
        wheels.flat_map(|(layer, made)| stack.push_made(LayerRole::Wheels(layer), made)).collect_vec();
    if let Some(layer) = correction {
        let made = builder.package_layer::<PythonPackages>(plan, &layer)?;
        stack.push_made(LayerRole::Wheels(layer), made);
    }
    stack.notes.warnings.extend(second_copies(plan, python, &stack.tree));

    let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &stack.tree)?;
    environment::write(&mut writer, python, &stack.tree, installed.iter())?;
    let made = builder.keep_unless_cached(writer.finish()?, &LayerRole::VirtualEnvironment)?;
    stack.push_made(LayerRole::VirtualEnvironment, made);

    if python.bytecode {
        let made = bytecode::layer(builder, plan, python, stack)?;
        stack.push_made(LayerRole::Bytecode, made);
    }
    Ok(owners)
}

/// A warning, if the toolkit has its own copy of a library that NVIDIA's wheels have installed.
fn second_copies(plan: &Plan, python: &Python, tree: &Tree) -> Option<String> {
    let sonames = |folder: ImagePath| {
        let files = tree.below(&folder).filter(|(path, node)| {
            matches!(node.meta.kind, Kind::File { .. }) && path.parent().name() != b"stubs"
        });
        BTreeSet::from_iter(files.filter_map(|(_, node)| node.elf.as_ref()?.soname.clone()))
    };
    let twice =
        &sonames(ImagePath::lexical(&plan.root())) & &sonames(python.site_packages().join("nvidia").ok()?);
    (!twice.is_empty()).then(|| {
        format!(
            "both the toolkit and the Python packages have {}; `components` can leave the toolkit's out",
            text::listed(&twice)
        )
    })
}
