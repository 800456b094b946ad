//! The order of an image's layers, and the last one, which ties the others together.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use oci_spec::image::ImageConfiguration;
use serde::{Deserialize, Serialize};

use super::builder::{Builder, CachedLayer};
use super::jobs::Downloaded;
use super::libraries::LibraryResolver;
use super::python::{self, InstalledWheel, Overlaps, WheelGroup, bytecode};
use super::role::LayerRole;
use super::system::state;
use super::toolkit::Notes;
use super::{check, environment, files, toolkit};
use crate::model::{Flavor, ImagePath, Plan, Python, Sha256};
use crate::oci::{Encoding, Layer, LayerWriter, Tree};
use crate::sources::{UnpackedGroup, base_image, package_conflicts, python_download};

#[derive(Clone, Serialize, Deserialize)]
pub struct LayerReport {
    pub name: String,
    pub digest: Sha256,
    pub size: u64,
    pub unpacked_size: u64,
    pub cached: bool,
}

/// An image's layers, lowest first, and what is known of them.
#[derive(Default)]
pub struct Stack {
    pub base: Option<ImageConfiguration>,
    pub layers: Vec<Layer>,
    /// For each layer: what it is for, and whether the cache had it.
    pub roles: Vec<(LayerRole, bool)>,
    pub tree: Tree,
    pub env: Vec<(String, String)>,
    /// The home folder of the recipe's `user`.
    pub home: Option<String>,
    pub notes: Notes,
    pub installed: Vec<UnpackedGroup>,
    pub wheel_files: python::Owners,
}

impl Stack {
    pub fn make(builder: &Builder, plan: &Plan) -> Result<Self> {
        let mut stack = Self::default();
        if let Some(pulled) = base_image::of_plan(plan, builder.network, builder.check)? {
            for layer in pulled.layers {
                (builder.on_layer)(&layer, base_image::NAME);
                stack.push(LayerRole::BaseImage, layer, true);
            }
            stack.base = Some(pulled.config);
        }
        let mut downloaded = builder.downloaded_layers(plan, &stack.layers)?;
        let wheels = std::mem::take(&mut downloaded.wheels).into_values().collect();
        stack.installed = stack.push_downloaded(plan, downloaded);
        if let Some(python) = &plan.python {
            stack.push_python(builder, plan, python, wheels)?;
        }

        // A user's files may go below `/usr/local/cuda`, though that link comes only in the last layer.
        let links = toolkit::folder_links(plan, &stack.tree)?;
        let mut linked = stack.tree.clone();
        linked.apply(&links);
        check::main_files(plan, &linked, &mut stack.notes)?;
        let filled = stack.toolkit_layers().map(|(component, _)| component.clone()).collect();
        check::named(plan, &linked, &filled, &mut stack.notes)?;
        let (first_copy, original) = (stack.layers.len(), (!plan.files.is_empty()).then(|| linked.clone()));
        for file in &plan.files {
            let made = builder.file_layer(plan, file, &linked)?;
            if let Some((copy, original)) = made.layer.as_ref().zip(original.as_ref()) {
                files::check_copy(copy, &linked, original, &mut stack.notes)?;
            }
            made.layer.iter().for_each(|layer| linked.apply(&layer.nodes));
            stack.push_made(LayerRole::Copy(file.to.clone()), made);
        }

        stack.env = environment::of(plan, stack.base.as_ref(), &linked)?;
        drop((linked, original));
        let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &stack.tree)?;
        for (path, node) in links {
            writer.add_bodiless(path, node.meta)?;
        }
        let state = state::write_state(
            &mut writer,
            plan,
            builder.network.cache,
            (&stack.layers, &stack.layers[first_copy..]),
            &stack.installed,
            &stack.env,
        )?;
        stack.home = state.home;
        stack.notes.warnings.extend(state.warnings);
        files::check_kept(stack.layers[first_copy..].iter(), writer.own())?;
        stack.notes.warnings.extend(package_conflicts(&stack.installed, plan)?);
        let made = builder.keep_unless_cached(writer.finish()?, &LayerRole::Settings)?;
        stack.push_made(LayerRole::Settings, made);
        files::check_links(
            &stack.layers[first_copy..first_copy + plan.files.len()],
            &stack.tree,
            &mut stack.notes,
        );
        // An app's own libraries are followed later, and it holds no others.
        if plan.app.is_none() {
            check::libraries(plan, &stack.tree, &state.folders, &mut stack.notes)?;
            if let Some(python) = &plan.python {
                let variable = stack.env.iter().find(|(name, _)| name == "LD_LIBRARY_PATH");
                let library_path = variable.map_or("", |(_, value)| value);
                let resolver = LibraryResolver::new(&stack.tree, &[], library_path, &state.folders)?;
                let files = (&stack.tree, &stack.wheel_files);
                python::libraries::check(plan, python, files, resolver, &mut stack.notes)?;
            }
        }
        Ok(stack)
    }

    /// NVIDIA's EULA, or else the folder in which each wheel has its own licence.
    pub fn licence(&self, plan: &Plan) -> Result<Option<String>> {
        let root = self.tree.resolve(&ImagePath::new(plan.root())?)?;
        let is_there = |inside: &&str| root.join(inside).is_ok_and(|path| self.tree.open(&path).is_some());
        let found = ["EULA.txt", "doc/EULA.txt", "licenses"].into_iter().find(is_there);
        Ok(found.map(|inside| format!("/{root}/{inside}")))
    }

    /// Flavour by flavour, so that each is a prefix of the next; add-ons and the user's packages last.
    fn push_downloaded(&mut self, plan: &Plan, downloaded: Downloaded) -> Vec<UnpackedGroup> {
        let mut installed = Vec::new();
        let mut groups = plan.system.package_groups.iter().zip(downloaded.packages).peekable();
        let mut parts = BTreeMap::from_iter(
            downloaded.parts.into_iter().into_group_map_by(|(part, _)| part.flavor(plan)),
        );
        for stage in Flavor::ALL.map(Some).into_iter().chain([None]) {
            for (group, made) in
                groups.peeking_take_while(|(group, _)| stage.is_none_or(|flavor| flavor.name() == group.name))
            {
                installed
                    .push(self.push_made(LayerRole::Packages(plan.system.name.clone(), group.clone()), made));
            }
            for (part, made) in parts.remove(&stage).unwrap_or_default() {
                let pins = plan.toolkit.own_input(&part.component).map(|input| input.pins.clone());
                let notes = self.push_made(
                    LayerRole::Toolkit(part, plan.version.clone(), pins.unwrap_or_default()),
                    made,
                );
                self.notes.absorb(&notes);
            }
        }
        installed
    }

    fn push_python(
        &mut self,
        builder: &Builder,
        plan: &Plan,
        python: &Python,
        wheels: Vec<(WheelGroup, CachedLayer<Vec<InstalledWheel>>)>,
    ) -> Result<()> {
        python::environment::check_system(python, &self.tree)?;
        let layers = wheels.iter().filter_map(|(_, made)| Some((made.layer.as_ref()?, &made.detail[..])));
        let Overlaps { owners, correction, notes } =
            Overlaps::find(python, plan.platform, &layers.collect_vec())?;
        self.wheel_files = owners;
        self.notes.overlaps.extend(notes);
        let installed = wheels
            .into_iter()
            .flat_map(|(group, made)| self.push_made(LayerRole::Wheels(group), made))
            .collect_vec();
        if let Some(group) = correction {
            let cached = builder.cached_layer(group.key(plan, python)?, &group.name);
            let install = || {
                let downloads = group.pins.iter().map(|pin| python_download(plan, python, pin)).collect_vec();
                group.install(builder, plan, python, &builder.network.fetcher.fetch(&downloads)?)
            };
            let made = cached.map_or_else(install, Ok)?;
            self.push_made(LayerRole::Wheels(group), made);
        }
        self.notes.warnings.extend(python::toolkit::second_copies(plan, python, &self.tree));

        let mut writer = LayerWriter::new(builder.store, Encoding::of(plan), &self.tree)?;
        python::environment::write(&mut writer, python, &self.tree, installed.iter())?;
        let made = builder.keep_unless_cached(writer.finish()?, &LayerRole::VirtualEnvironment)?;
        self.push_made(LayerRole::VirtualEnvironment, made);

        if python.bytecode {
            let is_needed = |((role, _), layer): &(&(LayerRole, bool), &Layer)| match role {
                LayerRole::BaseImage | LayerRole::Packages(..) => true,
                LayerRole::Wheels(_) => bytecode::has_sources(layer),
                _ => false,
            };
            let layers =
                self.roles.iter().zip(&self.layers).filter(is_needed).map(|(_, layer)| layer).collect_vec();
            let made = bytecode::layer(builder, plan, python, &layers, &self.tree)?;
            self.push_made(LayerRole::Bytecode, made);
        }
        Ok(())
    }

    pub fn push_made<T>(&mut self, role: LayerRole, made: CachedLayer<T>) -> T {
        made.layer.into_iter().for_each(|layer| self.push(role.clone(), layer, !made.fresh));
        made.detail
    }

    pub fn push(&mut self, role: LayerRole, layer: Layer, cached: bool) {
        self.tree.apply(&layer.nodes);
        self.notes.driver.extend(layer.left_out.iter().map(|path| format!("/{path}")));
        self.roles.push((role, cached));
        self.layers.push(layer);
    }

    /// The toolkit's layers, each with its component.
    pub fn toolkit_layers(&self) -> impl Iterator<Item = (&String, &Layer)> {
        self.roles.iter().zip(&self.layers).filter_map(|((role, _), layer)| match role {
            LayerRole::Toolkit(part, ..) => Some((&part.component, layer)),
            _ => None,
        })
    }

    pub fn reports(&self) -> Vec<LayerReport> {
        let report = |(&(ref role, cached), layer): (&(LayerRole, bool), &Layer)| {
            let Layer { digest, size, unpacked_size, .. } = *layer;
            LayerReport { name: role.name(), digest, size, unpacked_size, cached }
        };
        self.roles.iter().zip(&self.layers).map(report).collect()
    }
}
