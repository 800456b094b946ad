//! Checks that a toolkit is complete, from the index of the image's layers alone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use itertools::Itertools;

use super::libraries::{LibraryResolver, MissingLibrary};
use super::notes::Notes;
use super::system::linker;
use super::toolkit::{Owners, Part, PartKind};
use crate::model::{Flavor, Globs, ImagePath, Plan, SourceKind, claims_of, other_sources};
use crate::oci::{Kind, Tree};

/// Fails if the image lacks an essential file, and warns of any other missing main file.
pub fn main_files(plan: &Plan, tree: &Tree, notes: &mut Notes) -> Result<()> {
    let (mut essential, mut others) = (Vec::new(), BTreeMap::<_, Vec<&str>>::new());
    let components = plan.components.iter();
    for (name, component) in components.filter(|(name, _)| plan.toolkit.selected.contains_key(*name)) {
        for glob in component.expect.iter().chain(&component.main_files) {
            let path = &ImagePath::new(glob.split(" or ").next().unwrap_or_default())?;
            // The path is treated as a link, so that `libcublas.so` counts as a development file.
            let part = Part::of(plan, name, path, &Kind::Hardlink(ImagePath::default()));
            // An input may hold only libraries, so NVRTC's headers are optional outside `devel`.
            if !Part::selected(plan, name).contains(&part)
                || part.kind == PartKind::Development && plan.flavor != Flavor::Devel
                || has_any(plan, tree, glob)?
            {
                continue;
            }
            let is_patched = |library: &String| path.name().starts_with_str(format!("{library}.so"));
            // An add-on that only the Python packages brought may keep its files wherever its wheel has them.
            let is_asked_for = plan.named.contains(name)
                || !component.is_addon()
                || component.wheels.iter().all(|wheel| plan.python_pins().all(|pin| pin.name != *wheel));
            if component.expect.contains(glob) && is_asked_for
                || notes.patched_libraries.iter().any(is_patched)
            {
                essential.push(glob.clone());
            } else {
                others.entry(name).or_default().push(glob);
            }
        }
    }
    let unplaced = (!notes.unplaced.is_empty())
        .then(|| format!(", and the recipe has no rule for {}", notes.unplaced.iter().take(6).join(", ")));
    ensure!(
        essential.is_empty(),
        "the input is not the CUDA {} that the recipe describes: the result lacks {}{}. \
         `cudaimg inspect FILE.run` shows where a runfile's paths go",
        plan.version.series(),
        essential.join(", "),
        unplaced.unwrap_or_default()
    );
    if !others.is_empty() {
        let lacking = others.iter().map(|(name, globs)| format!("{name} ({})", globs.join(", ")));
        notes.warnings.insert(format!("the input lacks main files of {}", lacking.format(", ")));
    }
    Ok(())
}

/// Warns of each component or tool that was asked for by name, and that the source lacks.
pub fn named(plan: &Plan, tree: &Tree, with_layer: &BTreeSet<String>, notes: &mut Notes) -> Result<()> {
    let mut lacking = Vec::new();
    for (name, component) in &plan.components {
        if component.is_addon() && component.own_source().is_none() {
            continue;
        }
        // `main_files` has already warned of a component that has main files.
        if plan.named.contains(name) && !with_layer.contains(name) && component.main_files.is_empty() {
            lacking.push(name.clone());
        }
        for (part, globs) in component.known_by.iter().filter(|(part, _)| plan.named.contains(*part)) {
            // The message names the program, since the alias `gdb` could be taken for the system's.
            let shown = globs.strip_prefix("bin/").unwrap_or(part);
            if !has_any(plan, tree, globs)? {
                lacking.push(shown.to_owned());
            }
        }
    }
    if let Some(loaded) = plan.locations.recipe.as_ref().filter(|_| !lacking.is_empty()) {
        let source = plan.toolkit.source;
        let fuller = other_sources(loaded, source, |other| {
            source != SourceKind::Runfile && ![SourceKind::Wheels, SourceKind::Conda].contains(&other)
        });
        notes.warnings.insert(format!(
            "the image has no {}, since CUDA {} from {} has none in the {} flavour{}",
            lacking.join(" or "),
            plan.version.series(),
            source.name(),
            plan.flavor.name(),
            if fuller.is_empty() { fuller } else { format!("; try {fuller}") }
        ));
    }
    Ok(())
}

/// Whether the toolkit has a file at any of the paths in `globs`: `lib64/liba.so* or lib/liba.so*`.
fn has_any(plan: &Plan, tree: &Tree, globs: &str) -> Result<bool> {
    for path in globs.split(" or ") {
        let path = ImagePath::new(path)?;
        let glob = Globs::new([(path.name().to_str_lossy(), ())])?;
        let folder = tree.resolve(&ImagePath::new(plan.root())?.join(path.parent().as_bytes())?)?;
        if tree.children(&folder).any(|(path, _)| is_named(path, &glob) && tree.open(path).is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_named(path: &ImagePath, globs: &Globs<()>) -> bool {
    ImagePath::new(path.name()).is_ok_and(|name| globs.matches(&name).next().is_some())
}

/// Warns of each toolkit library or tool that would not load. `folders` are in the linker's cache.
pub fn libraries(plan: &Plan, tree: &Tree, folders: &[String], notes: &mut Notes) -> Result<()> {
    let plugins = plan.components.values().flat_map(|component| &component.plugins);
    let plugins = Globs::new(plugins.map(|glob| (glob, ())))?;
    // The loader searches /lib and /usr/lib whatever its cache says.
    let mut resolver = LibraryResolver::new(tree, &[], "/lib:/usr/lib", folders)?;
    for (library, _) in linker::libraries(tree, &linker::toolkit_folders(tree, plan)) {
        let path = ImagePath::lexical(&library.path);
        match linker::elf_at(tree, &path) {
            // Old toolkits also carry 32-bit libraries, for which a 64-bit base has no C library.
            Some(elf) if elf.platform() != Some(plan.platform) || is_named(&path, &plugins) => {}
            Some(_) => resolver.add(&path, "part of the toolkit"),
            None => drop(notes.warnings.insert(format!("the soname /{path} does not lead to a library"))),
        }
    }
    let programs = plan.components.values().flat_map(|component| component.known_by.values());
    for program in programs.filter(|path| path.starts_with("bin/")) {
        resolver.add(&ImagePath::lexical(&format!("{}/{program}", plan.root())), "part of the toolkit");
    }
    let claims = claims_of(&plan.components);
    let owners = Owners::new(&claims, plan.toolkit.links())?;
    for link in notes.dangling.iter().map(|link| ImagePath::lexical(link)) {
        let (folder, name) = (link.parent(), link.name());
        let is_soname = matches!(folder.name(), b"lib" | b"lib64") && name.contains_str(".so.");
        let (owner, in_image) = (owners.component(&link), format!("{}/{link}", plan.root()));
        if is_soname
            && plan.toolkit.selected.contains_key(owner)
            && tree.open(&ImagePath::lexical(&in_image)).is_none()
        {
            notes.warnings.insert(format!("the input's link {link} leads to no library"));
        }
    }

    let mut needed_by = BTreeMap::<_, BTreeSet<_>>::new();
    for MissingLibrary { library, needed_by: file } in &resolver.missing {
        needed_by.entry(library).or_default().extend(file.rsplit('/').next());
    }
    for (library, files) in needed_by {
        let is_of_toolkit = owners.claims(&ImagePath::lexical(&format!("lib64/{library}")));
        if plan.system.is_scratch() && !is_of_toolkit {
            notes.left_to_system.insert(library.clone());
            continue;
        }
        let remedy = if is_of_toolkit { "select its component" } else { "add its package to `packages`" };
        let files = files.iter().join(", ");
        notes.warnings.insert(format!("{library} is not in the image, so {files} will not load; {remedy}"));
    }
    Ok(())
}
