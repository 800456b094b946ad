//! Finds the libraries that wheels link to and the image lacks.
//!
//! Many wheels hold plug-ins for libraries that few users have, so a missing library stops the build only
//! where the package is of no use without it.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use bstr::ByteSlice;
use itertools::Itertools;

use super::overlaps::WheelOwners;
use crate::assemble::libraries::LibraryResolver;
use crate::assemble::notes::Notes;
use crate::assemble::toolkit;
use crate::model::python::{compiling_packages, loaded_components, system_package_of};
use crate::model::{ImagePath, Pin, Plan, Python, claims_of};
use crate::oci::Tree;
use crate::util::text;

struct Checker<'a> {
    plan: &'a Plan,
    /// Each check starts from a clone of this empty resolver.
    resolver: LibraryResolver<'a>,
    /// The names of all wheels' libraries. A package may load another's libraries first, as torchvision does.
    bundled: BTreeSet<String>,
    toolkit_owners: toolkit::Owners<'a>,
}

/// `resolver` searches `tree`, the complete image.
pub fn check(
    plan: &Plan,
    python: &Python,
    tree: &Tree,
    owners: &WheelOwners,
    resolver: LibraryResolver,
    notes: &mut Notes,
) -> Result<()> {
    let libraries = owners.iter().filter_map(|(path, wheel)| {
        let elf = tree.get(path)?.elf.as_deref()?;
        (elf.shared && !elf.is_program && elf.platform() == Some(plan.platform)).then_some((wheel, path, elf))
    });
    let bundled = libraries.clone().flat_map(|(_, path, elf)| {
        [path.name().to_str_lossy().into_owned()].into_iter().chain(elf.soname.clone())
    });
    let claims = claims_of(&plan.components);
    let toolkit_owners = toolkit::Owners::new(&claims, plan.toolkit.links())?;
    let checker = Checker { plan, resolver, bundled: bundled.collect(), toolkit_owners };

    let by_wheel = libraries.map(|(wheel, path, _)| (wheel, path)).into_group_map();
    let mut faults = Vec::new();
    // NVIDIA's wheels are checked as parts of the toolkit.
    for pin in python.wheels.iter().filter(|pin| !plan.toolkit.pins().contains(pin)) {
        faults.extend(by_wheel.get(&pin.name).and_then(|files| checker.fault(pin, files, notes)));
    }
    let built = python.sources.iter().map(|source| Pin::new(&source.build.name, "", ""));
    let compiling =
        compiling_packages(&python.wheels.iter().cloned().chain(built).collect_vec(), &plan.version);
    if !compiling.is_empty() && tree.open(&ImagePath::lexical("usr/bin/gcc")).is_none() {
        notes.warnings.insert(format!(
            "the image has no compiler, which {} will need to make kernels; write `flavor = \"devel\"`",
            compiling.iter().join(" and ")
        ));
    }
    if !faults.is_empty() {
        bail!("{}\n`exclude` in `[python]` leaves out a package that you do not use", faults.join("\n"));
    }
    Ok(())
}

impl Checker<'_> {
    /// Returns the reason if the package cannot work. Lesser findings go to `notes`.
    fn fault(&self, pin: &Pin, files: &[&ImagePath], notes: &mut Notes) -> Option<String> {
        let (name, lacking) = (&pin.name, self.lacking(files));
        if lacking.is_empty() {
            return None;
        }
        let modules = files.iter().copied().filter(|path| is_extension_module(path)).collect_vec();
        let for_modules = self.lacking(&modules);
        if !modules.is_empty() && modules.iter().all(|module| !self.lacking(&[module]).is_empty()) {
            let message = format!("{name} cannot be imported without {}", self.with_remedies(&for_modules));
            // An unknown library may be the host's, such as a cluster's MPI.
            if for_modules.iter().any(|library| self.remedy(library).is_some()) {
                return Some(message);
            }
            notes.warnings.insert(message);
            return None;
        }

        let loaded = loaded_components(std::slice::from_ref(pin), &self.plan.version, true);
        let (selected, mut to_report) = (&self.plan.toolkit.selected, BTreeSet::new());
        for library in lacking {
            match self.component_of(&library) {
                // A wheel may have a plug-in for each CUDA, as bitsandbytes does.
                Some(_) if self.finds_another_version(files, &library) => {}
                Some(component) if loaded.contains(component) && selected.contains_key(component) => {
                    return Some(format!("{name} needs {}", self.with_remedies(&[library].into())));
                }
                Some(component)
                    if loaded.contains(component) || self.plan.components[component].is_addon() => {}
                Some(_) => drop(to_report.insert(library)),
                None if for_modules.contains(&library) && system_package_of(&library).is_some() => {
                    to_report.insert(library);
                }
                None => {}
            }
        }
        if !to_report.is_empty() {
            let libraries = self.with_remedies(&to_report);
            notes.warnings.insert(format!("parts of {name} cannot be loaded without {libraries}"));
        }
        None
    }

    fn resolved(&self, files: &[&ImagePath]) -> LibraryResolver<'_> {
        let mut resolver = self.resolver.clone();
        files.iter().for_each(|file| resolver.add(file, "part of a wheel"));
        resolver
    }

    fn lacking(&self, files: &[&ImagePath]) -> BTreeSet<String> {
        let missing = self.resolved(files).missing.into_iter().map(|missing| missing.library);
        missing.filter(|library| !self.bundled.contains(library)).collect()
    }

    fn finds_another_version(&self, files: &[&ImagePath], library: &str) -> bool {
        self.resolved(files).found.keys().any(|found| stem(found) == stem(library))
    }

    fn component_of(&self, library: &str) -> Option<&str> {
        let path = ImagePath::lexical(&format!("lib64/{library}"));
        if self.toolkit_owners.claims(&path) {
            return Some(self.toolkit_owners.component(&path));
        }
        let file = format!("/{}.so", stem(library));
        let mut components = self.plan.components.iter();
        let addon =
            components.find(|(_, component)| component.expect.iter().any(|glob| glob.contains(&file)));
        addon.map(|(name, _)| name.as_str())
    }

    fn remedy(&self, library: &str) -> Option<Remedy<'_>> {
        Some(match self.component_of(library) {
            Some(component) if self.plan.toolkit.selected.contains_key(component) => Remedy::OtherCuda,
            Some(component) => Remedy::Component(component),
            None => Remedy::Package(system_package_of(library)?),
        })
    }

    /// The end of a sentence that names the libraries, and says how to get them.
    fn with_remedies(&self, libraries: &BTreeSet<String>) -> String {
        let (mut packages, mut components, mut others) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let series = self.plan.version.series();
        for library in libraries {
            match self.remedy(library) {
                Some(Remedy::Package(name)) => packages.insert(format!("{name:?}")),
                Some(Remedy::Component(name)) => components.insert(format!("{name:?}")),
                Some(Remedy::OtherCuda) => others.insert(format!(
                    "CUDA {series} has no such version, so choose a wheel and a recipe for the same CUDA"
                )),
                None => others.insert(format!("add the package that has {library} to `packages`")),
            };
        }
        let additions = [(packages, "packages"), (components, "with")].into_iter();
        let additions = additions.filter(|(names, _)| !names.is_empty());
        let additions = additions.map(|(names, key)| format!("add {} to `{key}`", names.iter().join(", ")));
        format!("{}, which the image lacks; {}", text::listed(libraries), additions.chain(others).join("; "))
    }
}

enum Remedy<'a> {
    Package(&'a str),
    Component(&'a str),
    OtherCuda,
}

fn is_extension_module(path: &ImagePath) -> bool {
    path.name().ends_with(b".abi3.so") || path.name().contains_str(".cpython-")
}

/// `libcublas` for `libcublas.so.13`.
fn stem(library: &str) -> &str {
    library.split_once(".so").map_or(library, |(stem, _)| stem)
}
