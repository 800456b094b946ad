//! A builder is the system in which the user's code is compiled: the devel flavour of the same recipe.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::base_request::STEP_PACKAGES;
use super::image_name::BaseName;
use super::origin::CopiedFile;
use super::platform::Platform;
use super::recipe::{self, Flavor, LoadedRecipe};
use super::selection::Selection;

/// What one builder has beyond the devel flavour.
#[derive(Default)]
pub struct BuilderExtras {
    pub packages: Vec<String>,
    /// Unless all of these are add-ons, the builder has only these, nvcc and the image's named components.
    pub components: Vec<String>,
    pub files: Vec<CopiedFile>,
}

impl BuilderExtras {
    /// The extras of each step that runs in a builder, by the step's name.
    pub fn of_steps(loaded: &LoadedRecipe) -> BTreeMap<String, Self> {
        let steps = loaded.recipe.steps.iter().filter(|step| !step.in_image);
        let extras = steps.map(|step| {
            let (packages, components) = (step.packages.clone(), step.components.clone());
            (step.name.clone(), Self { packages, components, files: step.files.clone() })
        });
        extras.collect()
    }

    /// The recipe and selection of the builder for one platform of an image.
    pub fn derive(
        self,
        image: &LoadedRecipe,
        selection: &Selection,
        platform: Platform,
    ) -> Result<(LoadedRecipe, Selection)> {
        let known = image.components();
        let mut is_narrow = false;
        for name in &self.components {
            is_narrow |= !known[&image.component_named(name)?].is_addon();
        }
        let mut loaded = image.clone();
        let recipe = &mut loaded.recipe;
        let of_image = std::mem::take(&mut recipe.components);
        let of_image = if selection.components.is_empty() { of_image } else { selection.components.clone() };
        recipe.with.extend(of_image.into_iter().chain(self.components));
        recipe.components.extend(is_narrow.then(|| "nvcc".to_owned()));
        recipe.packages.extend(self.packages);
        (recipe.flavor, recipe.files) = (Some(Flavor::Devel), self.files);
        (recipe.steps, recipe.app) = Default::default();

        // A source that gives the image's libraries may have no compiler.
        let has_compiler = |source: &_| image.recipe.fullest_flavor(*source) == Flavor::Devel;
        recipe.source = recipe.source.filter(has_compiler);
        let mut base = selection.base.clone().or(recipe.base.take());
        if base.as_ref().is_none_or(|name| name.parse() == Ok(BaseName::Scratch)) {
            let shipped = recipe::load(&image.version.series());
            base = shipped.context("steps need a `base` with a shell and a compiler")?.recipe.base;
        }
        recipe.base = base;
        recipe.extra_groups = vec![STEP_PACKAGES];
        let selection = Selection {
            source: selection.source.filter(has_compiler),
            platforms: vec![platform],
            flavor: None,
            components: Vec::new(),
            base: None,
            compression: None,
            app: None,
            ..selection.clone()
        };
        Ok((loaded, selection))
    }
}
