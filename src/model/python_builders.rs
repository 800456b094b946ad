//! The builders in which an image's Python packages are built from source.

use anyhow::{Context, Result};
use itertools::Itertools;

use super::base_request::{PYTHON_HEADERS, STEP_PACKAGES};
use super::builder::BuilderExtras;
use super::lock::{Pin, PinSet};
use super::python::{LockedPackages, interpreter_of};
use super::recipe::Flavor;
use super::record::{BuildTools, Python};
use super::request::ImageRequest;
use super::version::Version;

impl ImageRequest {
    /// Adds the builders that a lock's set of Python packages needs.
    pub fn with_python_builders(&self, set: &PinSet) -> Result<Self> {
        let (mut request, packages) = (self.clone(), LockedPackages::read(set)?);
        let Some(python) = interpreter_of(set) else { return Ok(request) };
        for tools in packages.sources.iter().map(|source| source.build.tools).unique() {
            if request.builders.contains_key(&tools.builder()) {
                continue;
            }
            let builder = self.python_builder(tools, python.clone(), &packages.wheels)?;
            // A step's builder has the image's Python packages, which must not be built a second time.
            for of_step in request.builders.values_mut().filter(|own| own.python_set() == self.python_set()) {
                of_step.builders.insert(tools.builder(), builder.clone());
            }
            request.builders.insert(tools.builder(), builder);
        }
        Ok(request)
    }

    /// Of the image's `wheels`, the builder has only NVIDIA's, so that code is compiled against those libraries.
    pub fn python_builder(&self, tools: BuildTools, version: Version, wheels: &[Pin]) -> Result<Self> {
        let section = self.loaded.recipe.python.clone().unwrap_or_default();
        let extras = BuilderExtras {
            packages: section.build_packages,
            components: section.build_components,
            files: Vec::new(),
        };
        let (mut loaded, mut selection) = extras.derive(&self.loaded, &self.selection, self.platform)?;
        if tools != BuildTools::Cuda {
            let recipe = &mut loaded.recipe;
            (recipe.components, recipe.with, selection.with) = Default::default();
            (recipe.flavor, selection.source) = (Some(Flavor::Base), Some(self.source));
            recipe.extra_groups = match tools {
                BuildTools::Compiler => vec![Flavor::Devel.name(), PYTHON_HEADERS.0, STEP_PACKAGES],
                _ => Vec::new(),
            };
        }
        let builder =
            Self::all(&loaded, &selection).context("cannot make the system that builds Python packages")?;
        let of_toolkit =
            loaded.components().into_values().flat_map(|component| component.wheels).collect_vec();
        let wheels = wheels.iter().filter(|pin| tools == BuildTools::Cuda && of_toolkit.contains(&pin.name));
        let python =
            Python { version, wheels: wheels.cloned().collect(), bytecode: false, sources: Vec::new() };
        Ok(Self {
            python: None,
            given_python: Some(python),
            ..builder.into_iter().next().context("it has no platform")?
        })
    }
}
