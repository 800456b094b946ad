//! The order of an image's layers: base, system packages, toolkit, conda, Python, `files`, the settings, and steps.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use super::builder::Builder;
use super::downloaded::{Downloaded, PackageLayers, ToolkitLayers};
use super::libraries::LibraryResolver;
use super::role::LayerRole;
use super::stack::Stack;
use super::steps::Steps;
use super::system::state;
use super::{check, conda, environment, files, python, scripts, toolkit};
use crate::model::{Flavor, Plan, VENV};
use crate::oci::{Encoding, LayerWriter, Tree};
use crate::sources::{DebianPackages, base_image, package_conflicts};

pub fn stack_of(builder: &Builder, plan: &Plan) -> Result<Stack> {
    let mut stack = Stack::default();
    if let Some(pulled) = base_image::of_plan(plan, builder.network, builder.check)? {
        for layer in pulled.layers {
            (builder.on_layer)(&layer, base_image::NAME);
            stack.push(LayerRole::BaseImage, layer, true);
        }
        (stack.base, stack.base_healthcheck) = (Some(pulled.config), pulled.healthcheck);
    }
    let Downloaded { system, toolkit, conda, wheels } = builder.downloaded_layers(plan, &stack.layers)?;
    push_system_and_toolkit(&mut stack, plan, system, toolkit);
    scripts::push_layer(&mut stack, builder, plan)?;
    if let Some(forwarding) = &plan.forwarding {
        for (folder, built) in builder.forwarding_layers(forwarding, Encoding::of(plan))? {
            stack.push_built(LayerRole::Forwarding(folder), built);
        }
    }
    if let Some(environment) = &plan.conda {
        conda::push_layers(&mut stack, builder, plan, environment, conda)?;
    }
    let sources = python::Sources { builder, plan, stack_of };
    let push_python = |python| python::push_layers(&mut stack, sources, python, wheels);
    let wheel_files = plan.python.as_ref().map(push_python).transpose()?;

    // A user's files may go below `/usr/local/cuda`, though that link comes only in the last layer.
    let links = toolkit::folder_links(plan, &stack.tree)?;
    let mut linked = stack.tree.clone();
    linked.apply(&links);
    check::main_files(plan, &linked, &mut stack.notes)?;
    let with_layer = stack.toolkit_layers().map(|(component, _)| component.clone()).collect();
    check::named(plan, &linked, &with_layer, &mut stack.notes)?;
    let first_copy = stack.layers.len();
    push_files(&mut stack, builder, plan, &mut linked)?;
    let copies = first_copy..stack.layers.len();
    stack.env = environment::of(plan, stack.base.as_ref(), &linked, &stack.activation)?;
    drop(linked);

    let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &stack.tree)?;
    for (path, node) in links {
        writer.add_bodiless(path, node.meta)?;
    }
    let layers = (&stack.layers[..], &stack.layers[copies.clone()]);
    let cache = builder.network.cache;
    let state = state::write_state(&mut writer, plan, cache, layers, &stack.installed, &stack.env)?;
    stack.home = state.home;
    stack.notes.warnings.extend(state.warnings);
    files::check_kept(&stack.layers[copies.clone()], writer.own())?;
    stack.notes.warnings.extend(package_conflicts(&stack.installed, plan)?);
    stack.push_generated(builder, LayerRole::Settings, writer.finish()?)?;
    let mut folders = state.folders;
    if !plan.steps.is_empty() {
        folders = Steps { builder, plan, stack_of }.push_layers(&mut stack)?;
    }
    files::check_links("`files`", &stack.layers[copies], &stack.tree, &mut stack.notes);

    // An `--app` image holds only the libraries that its program loads, and checks them itself.
    if plan.app.is_none() {
        check::libraries(plan, &stack.tree, &folders, &mut stack.notes)?;
        // conda's interpreter passes its own folder of libraries on to the modules that it loads.
        let of_conda = plan.conda.iter().map(|_| format!("{VENV}/lib"));
        let library_path = of_conda.chain([stack.variable("LD_LIBRARY_PATH").to_owned()]).join(":");
        let resolver = LibraryResolver::new(&stack.tree, &[], &library_path, &folders)?;
        if let Some(environment) = &plan.conda {
            let is_of_wheel = |path: &_| wheel_files.as_ref().is_some_and(|owners| owners.contains_key(path));
            stack.notes.warnings.extend(conda::libraries::check(
                environment,
                &stack.tree,
                is_of_wheel,
                resolver.clone(),
            ));
        }
        if let Some((python, owners)) = plan.python.as_ref().zip(wheel_files) {
            sources.check_libraries(&stack, &resolver)?;
            python::libraries::check(plan, python, &stack.tree, &owners, resolver, &mut stack.notes)?;
        }
    }
    Ok(stack)
}

/// Stacks flavour by flavour, so that each flavour's layers are a prefix of the next one's.
/// Add-ons and the recipe's own packages come last.
fn push_system_and_toolkit(
    stack: &mut Stack,
    plan: &Plan,
    system: PackageLayers<DebianPackages>,
    toolkit: ToolkitLayers,
) {
    let mut groups = plan.system.package_groups.iter().zip(system.into_values()).peekable();
    let mut parts = BTreeMap::from_iter(toolkit.into_iter().into_group_map_by(|(part, _)| part.flavor(plan)));
    for stage in Flavor::ALL.map(Some).into_iter().chain([None]) {
        let is_of_stage = |name: &str| stage.is_none_or(|flavor| flavor.name() == name);
        for (group, built) in groups.peeking_take_while(|(group, _)| is_of_stage(&group.name)) {
            let role = LayerRole::Packages(plan.system.name.clone(), group.clone());
            let installed = stack.push_built(role, built);
            stack.installed.push(installed);
        }
        for (part, built) in parts.remove(&stage).unwrap_or_default() {
            let pins = plan.toolkit.own_input(&part.component).map(|input| input.pins.clone());
            let role = LayerRole::Toolkit(part, plan.version.clone(), pins.unwrap_or_default());
            let notes = stack.push_built(role, built);
            stack.notes.merge(notes);
        }
    }
}

/// `linked` is the image so far plus the toolkit's links. The files are applied to it too.
fn push_files(stack: &mut Stack, builder: &Builder, plan: &Plan, linked: &mut Tree) -> Result<()> {
    if plan.files.is_empty() {
        return Ok(());
    }
    let original = linked.clone();
    for file in &plan.files {
        let built = builder.file_layer(plan, file, linked)?;
        if let Some(copy) = &built.layer {
            files::check_copy(copy, linked, &original, &mut stack.notes)?;
            linked.apply(&copy.nodes);
        }
        stack.push_built(LayerRole::Copy(file.to.clone()), built);
    }
    Ok(())
}
