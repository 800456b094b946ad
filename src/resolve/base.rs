//! Checks that a base can serve the toolkit and the rest of a recipe.

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::model::{BaseName, COMPILER, ImageRequest, Lock, OWN_PACKAGES};
use crate::net::Network;
use crate::sources::{ImageSystem, base_image, chosen_compiler};
use crate::util::report;

/// Reads the base image's compiler, C library and archive into the request. Drops the packages that the
/// image has already or cannot get.
pub fn describe(request: &mut ImageRequest, lock: &Lock, network: Network) -> Result<()> {
    let base = &mut request.base;
    let Some(name) = &base.image else { return Ok(()) };
    let Some(image) = base_image::pinned(name, lock)? else { return Ok(()) };
    let system = ImageSystem::of(&image, base_image::path_of(&base.image), request.platform, network)?;
    let max = request.loaded.gcc_max();
    let has_compiler = system.gcc.as_ref().is_some_and(|gcc| max.is_none_or(|max| gcc.is_within(&max)));
    base.leave_out(|name| has_compiler && name.starts_with(COMPILER) || system.has_make && name == "make");
    if system.archive.is_none() {
        ensure!(
            base.package_groups.iter().all(|(group, _)| group != OWN_PACKAGES),
            system.refusal_of_packages()
        );
        // A compiler that is too new gets its own warning.
        base.leave_out(|name| system.gcc.is_some() && name.starts_with(COMPILER));
        let lacking = base.leave_out(|_| true);
        let lacking =
            lacking.iter().map(|name| name.replace(COMPILER, "g++").replace("g++-", "g++ up to ")).join(", ");
        if !lacking.is_empty() {
            let cause = system.no_archive();
            report::warn(format_args!("{cause}, so the image lacks {lacking}; install them in the base"));
        }
    }
    base.spec.gcc = system.gcc.or(base.spec.gcc.take());
    base.spec.glibc = system.glibc.or(base.spec.glibc.take());
    base.spec.archive = system.archive;
    Ok(())
}

/// Warnings of what will not work on this base, or has no effect on it.
pub fn warnings(request: &ImageRequest, lock: &Lock) -> Vec<String> {
    let ImageRequest { loaded, base, components, .. } = request;
    let mut warnings = if components.contains("nvcc") { compiler_faults(request, lock) } else { Vec::new() };
    for (name, addon) in loaded.components().iter().filter(|(name, _)| components.contains(*name)) {
        let is_only_packages = addon.is_addon() && addon.own_source().is_none() && addon.paths.is_empty();
        if is_only_packages && !base.spec.packages.contains_key(name) {
            let base = &base.name;
            warnings.push(format!("`{name}` adds nothing, since the base {base} has no packages for it"));
        }
    }
    if loaded.recipe.security_updates == Some(true)
        && (base.image.is_some() || base.name == BaseName::Scratch)
        && base.package_groups.is_empty()
    {
        warnings.push("`security_updates` changes nothing, since no package is added to this base".into());
    }
    warnings
}

fn compiler_faults(request: &ImageRequest, lock: &Lock) -> Vec<String> {
    let ImageRequest { loaded, base, .. } = request;
    let (series, mut faults) = (loaded.version.series(), Vec::new());
    let remedy = "choose an older --base, or a newer CUDA";
    if let Some(max) = loaded.gcc_max() {
        let needs = format!("nvcc {series} needs gcc {max} or older");
        if base.compiler().is_some() {
            if chosen_compiler(request, lock).is_none() {
                faults.push(format!("{needs}, and the base's archive has none; {remedy}"));
            }
        } else if let Some(gcc) = base.spec.gcc.as_ref().filter(|gcc| !gcc.is_within(&max)) {
            faults.push(format!("{needs}, and the base has gcc {gcc}; {remedy}"));
        }
    }
    if let (Some(glibc), Some(max)) = (&base.spec.glibc, &loaded.recipe.host.glibc_max)
        && glibc > max
    {
        faults.push(format!(
            "nvcc {series} will not compile on this base: its headers clash with those of glibc {glibc}, and need {max} or older; {remedy}"
        ));
    }
    faults
}
