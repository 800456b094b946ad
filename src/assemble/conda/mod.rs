//! The layers of a conda environment: its packages, what their link scripts do, and its own small files.

mod activation;
mod conflicts;
pub mod libraries;
mod link_scripts;

use anyhow::{Result, ensure};

use super::builder::Builder;
use super::downloaded::PackageLayers;
use super::role::LayerRole;
use super::stack::Stack;
use crate::model::python::PackageList;
use crate::model::{Conda, ImagePath, Plan, VENV};
use crate::oci::{Encoding, LayerWriter};
use crate::sources::PackageSet;
use crate::sources::conda::{CondaPackages, InstalledConda};
use conflicts::InstalledLayers;

/// Adds the layers to `stack`, with the variables that activating the environment sets.
pub fn push_layers(
    stack: &mut Stack,
    builder: &Builder,
    plan: &Plan,
    conda: &Conda,
    built: PackageLayers<CondaPackages>,
) -> Result<()> {
    let root = ImagePath::new(VENV)?;
    ensure!(
        stack.tree.resolve(&root)? == root && stack.tree.get(&root).is_none(),
        "the base has a {VENV} of its own, or a link on the way there; choose another base for conda's packages"
    );
    let mut layers =
        InstalledLayers(CondaPackages::layers(plan).into_iter().zip(built.into_values()).collect());
    let installed: Vec<InstalledConda> = layers.in_link_order(conda);
    layers.settle(builder, plan, conda, &installed)?;
    for (layer, built) in layers.0 {
        stack.push_built(LayerRole::Conda(layer), built);
    }
    link_scripts::run(stack, builder, plan, conda, &installed)?;
    stack.activation = activation::variables(stack, builder, plan, &installed)?;

    let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &stack.tree)?;
    // conda knows an environment by this file.
    writer.add_file(root.join("conda-meta/history")?, b"", false)?;
    let facts = installed.into_iter().map(|package| (package.name, package.facts));
    let list = serde_json::to_vec_pretty(&PackageList::of(facts.collect()))?;
    writer.add_file(ImagePath::new(PackageList::CONDA_PATH)?, &list, false)?;
    stack.push_generated(builder, LayerRole::CondaEnvironment, writer.finish()?)
}
