//! The requested base and its packages.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::image_name::{BaseName, ImageName};
use super::platform::Platform;
use super::recipe::{self, Base, Flavor, LoadedRecipe, Repository};
use crate::util::unknown_name;

/// The group of a recipe's own `packages`.
pub const OWN_PACKAGES: &str = "packages";
/// The group that only builders have, for the compiler cache.
pub const STEP_PACKAGES: &str = "steps";
/// The package name that stands for any compiler that nvcc accepts. A lock appends the newest accepted
/// version, as in `?g++-12`.
pub const COMPILER: &str = "?g++";

/// The groups of packages that `[python]` adds, unless the base has its own of these names.
const PYTHON: (&str, &[&str]) = ("python", &["python3", "python3-pip-whl", "python3-venv"]);
/// Only `devel` has the headers, for compiling extensions.
pub const PYTHON_HEADERS: (&str, &[&str]) = ("python-headers", &["libpython3-dev"]);

#[derive(Clone, Debug)]
pub struct BaseRequest {
    pub name: BaseName,
    pub image: Option<ImageName>,
    pub spec: Base,
    pub repositories: Vec<Repository>,
    /// Each group's name and packages. A group becomes one layer, and the lowest comes first.
    pub package_groups: Vec<(String, Vec<String>)>,
}

impl BaseRequest {
    pub(super) fn new(
        loaded: &LoadedRecipe,
        name: Option<&str>,
        platform: Platform,
        flavor: Flavor,
        components: &BTreeSet<String>,
    ) -> Result<Self> {
        let recipe = &loaded.recipe;
        let name = name.unwrap_or("scratch");
        let (base_name, image, mut spec) = match loaded.base_named(name)? {
            Some(spec) => {
                let image = spec.images.get(&platform).cloned();
                ensure!(
                    image.is_some() || spec.images.is_empty(),
                    "the base {name} has no image for {platform}; choose another with --base"
                );
                (name.parse()?, image, spec)
            }
            None if name.parse() == Ok(BaseName::Scratch) => (BaseName::Scratch, None, Base::default()),
            None if name.contains([':', '/']) => (BaseName::Custom, Some(name.to_owned()), Base::default()),
            None => {
                let shipped = recipe::shipped_base_names();
                let known =
                    recipe.bases.keys().map(String::as_str).chain(["scratch"]).chain(shipped).unique();
                bail!(
                    "{} (an image needs a tag or digest, as in ubuntu:22.04)",
                    unknown_name("base", name, known)
                )
            }
        };
        if image.is_some() && spec.archive.is_none() && spec.packages.is_empty() {
            spec.packages = recipe.host.packages.clone();
        }
        let python = [PYTHON, PYTHON_HEADERS]
            .into_iter()
            .filter(|_| recipe.python.is_some() && !recipe.has_conda_packages());
        for (group, names) in python.clone() {
            ensure!(
                spec.archive.is_some() || image.is_some(),
                "`[python]` takes its interpreter from the base, and {name} has no packages; use debian12"
            );
            spec.packages
                .entry(group.into())
                .or_insert_with(|| names.iter().map(|&name| name.into()).collect());
        }
        let compiler = loaded.gcc_max().map_or("g++".to_owned(), |max| format!("{COMPILER}-{max}"));
        for package in spec.packages.values_mut().flatten().filter(|name| *name == COMPILER) {
            package.clone_from(&compiler);
        }

        let flavors = Flavor::ALL.into_iter().filter(|&lower| lower <= flavor).map(|lower| lower.name());
        let python = python
            .filter(|group| *group != PYTHON_HEADERS || flavor == Flavor::Devel)
            .map(|(group, _)| group);
        let groups = flavors.chain(components.iter().map(String::as_str)).chain(python);
        let groups = groups.chain(recipe.extra_groups.iter().copied());
        let groups = groups.filter_map(|group| Some((group.to_owned(), spec.packages.get(group)?.clone())));
        let groups = groups.chain([(OWN_PACKAGES.to_owned(), recipe.packages.clone())]);
        let package_groups = groups.filter(|(_, names)| !names.is_empty()).collect_vec();
        ensure!(
            package_groups.is_empty() || spec.archive.is_some() || image.is_some(),
            "the base {name} has no archive to take packages from; use debian12, or describe one under `[bases.NAME.archive]`"
        );
        let image = image.map(|image| image.parse()).transpose()?;
        let repositories =
            recipe.repositories.iter().map(|section| section.for_platform(platform)).try_collect()?;
        Ok(Self { name: base_name, image, spec, repositories, package_groups })
    }

    /// Whether the base's archive, compiler and glibc must be read from its image.
    pub fn is_undescribed(&self) -> bool {
        self.image.is_some() && self.spec.archive.is_none()
    }

    /// The requested package name that starts with `COMPILER`, if there is one.
    pub fn compiler(&self) -> Option<&String> {
        self.package_groups.iter().flat_map(|(_, names)| names).find(|name| name.starts_with(COMPILER))
    }

    /// Removes the matching packages, except the recipe's own. Returns the removed names that were requested.
    pub fn leave_out(&mut self, is_left_out: impl Fn(&String) -> bool) -> Vec<String> {
        self.spec.packages.values_mut().for_each(|names| names.retain(|name| !is_left_out(name)));
        let groups = self.package_groups.iter_mut().filter(|(group, _)| group != OWN_PACKAGES);
        let left_out = groups
            .flat_map(|(_, names)| names.extract_if(.., |name| is_left_out(name)).collect_vec())
            .collect();
        self.package_groups.retain(|(_, names)| !names.is_empty());
        left_out
    }
}
