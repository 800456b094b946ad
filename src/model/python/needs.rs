//! The libraries that Python packages load from outside their wheels, from `recipes/python/needs.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use globset::{Glob, GlobBuilder};
use serde::Deserialize;

use crate::model::lock::Pin;
use crate::model::version::Version;

static NEEDS: LazyLock<Needs> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../recipes/python/needs.toml")).expect("the shipped table is valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Needs {
    package: Vec<PackageNeeds>,
    system_libraries: BTreeMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PackageNeeds {
    name: String,
    cuda: Option<Version>,
    needs: Vec<String>,
    uses: Vec<String>,
    compiles: bool,
    unless: String,
}

/// The toolkit's components that `wheels` load. `with_optional` adds those that only some functions call.
pub fn loaded_components(wheels: &[Pin], toolkit: &Version, with_optional: bool) -> BTreeSet<String> {
    let listed = |entry: &'static PackageNeeds| {
        entry.needs.iter().chain(entry.uses.iter().filter(move |_| with_optional))
    };
    entries_for(wheels, toolkit).flat_map(|(_, entry)| listed(entry)).cloned().collect()
}

/// The packages among `wheels` that run a compiler whenever they use a GPU.
pub fn compiling_packages(wheels: &[Pin], toolkit: &Version) -> BTreeSet<String> {
    let compiling = entries_for(wheels, toolkit).filter(|(_, entry)| entry.compiles);
    compiling.map(|(pin, _)| pin.name.clone()).collect()
}

fn entries_for<'a>(
    wheels: &'a [Pin],
    toolkit: &'a Version,
) -> impl Iterator<Item = (&'a Pin, &'static PackageNeeds)> {
    let matching = move |glob: &str| {
        let glob = GlobBuilder::new(glob).empty_alternates(true).build();
        let matcher = glob.as_ref().map(Glob::compile_matcher).expect("the shipped globs are valid");
        wheels.iter().filter(move |pin| matcher.is_match(&pin.name))
    };
    let entries = NEEDS.package.iter().filter(move |entry| {
        entry.cuda.as_ref().is_none_or(|cuda| toolkit.starts_with(cuda))
            && matching(&entry.unless).next().is_none()
    });
    entries.flat_map(move |entry| matching(&entry.name).map(move |pin| (pin, entry)))
}

/// The Debian or Ubuntu package that provides a well-known library.
pub fn system_package_of(library: &str) -> Option<&'static str> {
    let mut packages = NEEDS.system_libraries.iter();
    let (package, _) = packages.find(|(_, libraries)| libraries.iter().any(|name| name == library))?;
    Some(package)
}
