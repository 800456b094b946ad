//! Finds the system libraries that a conda environment's Python modules link to and the image lacks.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::assemble::libraries::LibraryResolver;
use crate::model::python::system_package_of;
use crate::model::{Conda, ImagePath};
use crate::oci::Tree;
use crate::util::text;

/// Returns a warning. Old packages leave OpenGL and X11 to the system, without saying so.
pub fn check(
    conda: &Conda,
    tree: &Tree,
    is_of_wheel: impl Fn(&ImagePath) -> bool,
    mut resolver: LibraryResolver,
) -> Option<String> {
    let site_packages = conda.site_packages()?;
    let modules = tree.below(&site_packages).filter(|(path, node)| node.elf.is_some() && !is_of_wheel(path));
    modules.for_each(|(path, _)| resolver.add(path, "part of a conda package"));
    let known =
        resolver.missing.iter().filter_map(|missing| Some((missing, system_package_of(&missing.library)?)));
    let (mut packages, mut libraries) = (BTreeSet::new(), BTreeSet::new());
    for (missing, package) in known {
        packages.insert(format!("{package:?}"));
        libraries.insert(missing.library.clone());
    }
    (!packages.is_empty()).then(|| {
        let (libraries, packages) = (text::listed(&libraries), packages.iter().join(", "));
        format!("some of conda's Python modules cannot be imported without {libraries}; add {packages} to `packages`")
    })
}
