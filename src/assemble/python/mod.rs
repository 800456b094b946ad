//! The layers of a recipe's Python packages: wheels, the virtual environment and bytecode.

mod bytecode;
pub mod libraries;
mod order;
mod overlaps;
mod sources;
mod venv;

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;

use super::downloaded::PackageLayers;
use super::role::LayerRole;
use super::stack::Stack;
use crate::model::{ImagePath, Plan, Python};
use crate::oci::{Encoding, Kind, LayerWriter, Tree};
use crate::sources::{PackageSet, PythonPackages};
use crate::util::text;
use overlaps::{Overlaps, WheelOwners};
pub use sources::Sources;

/// Adds the layers to `stack`, and returns the wheel that each file comes from.
pub fn push_layers(
    stack: &mut Stack,
    sources: Sources,
    python: &Python,
    wheels: PackageLayers<PythonPackages>,
) -> Result<WheelOwners> {
    let Sources { builder, plan, .. } = sources;
    if plan.conda.is_none() {
        venv::check_system(python, &stack.tree)?;
    }
    let mut wheels = PythonPackages::layers(plan).into_iter().zip(wheels.into_values()).collect_vec();
    for source in &python.sources {
        wheels.push(sources.layer(python, source)?);
    }
    let layers = wheels.iter().filter_map(|(_, built)| Some((built.layer.as_ref()?, &built.detail[..])));
    let Overlaps { owners, correction, notes } =
        Overlaps::find(python, plan.platform, &layers.collect_vec())?;
    stack.notes.overlaps.extend(notes);
    let installed = wheels
        .into_iter()
        .flat_map(|(layer, built)| stack.push_built(LayerRole::Wheels(layer), built))
        .collect_vec();
    if let Some(layer) = correction {
        let built = builder.package_layer::<PythonPackages>(plan, &layer, &[])?;
        stack.push_built(LayerRole::Wheels(layer), built);
    }
    stack.notes.warnings.extend(duplicate_libraries(plan, python, &stack.tree));

    let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &stack.tree)?;
    if plan.conda.is_none() {
        venv::write_interpreter(&mut writer, python, &stack.tree)?;
    }
    venv::write_list(&mut writer, &installed)?;
    stack.push_generated(builder, LayerRole::VirtualEnvironment, writer.finish()?)?;

    if python.bytecode {
        let built = bytecode::layer(builder, plan, python, stack)?;
        stack.push_built(LayerRole::Bytecode, built);
    }
    Ok(owners)
}

/// Returns a warning if the toolkit has its own copy of a library that NVIDIA's wheels have installed.
fn duplicate_libraries(plan: &Plan, python: &Python, tree: &Tree) -> Option<String> {
    let sonames = |folder: ImagePath| {
        let files = tree.below(&folder).filter(|(path, node)| {
            matches!(node.meta.kind, Kind::File { .. }) && path.parent().name() != b"stubs"
        });
        BTreeSet::from_iter(files.filter_map(|(_, node)| node.elf.as_ref()?.soname.clone()))
    };
    let of_toolkit = sonames(ImagePath::lexical(&plan.root()));
    let twice = &of_toolkit & &sonames(python.site_packages().join("nvidia").ok()?);
    let remedy = "`components` can leave the toolkit's out";
    (!twice.is_empty())
        .then(|| format!("both the toolkit and the Python packages have {}; {remedy}", text::listed(&twice)))
}
