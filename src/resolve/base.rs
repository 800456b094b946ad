//! Whether a base can serve the toolkit and the rest of a recipe.

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::model::{BaseName, COMPILER, ImageRequest, Lock, OWN_PACKAGES};
use crate::net::Network;
use crate::sources::{ImageSystem, base_image, chosen_compiler};
use crate::util::report;

/// Fills in what the base's image says of itself, and drops the packages that it has no need of or cannot get.
pub fn describe(wanted: &mut ImageRequest, lock: &Lock, network: Network) -> Result<()> {
    let base = &mut wanted.base;
    let Some(image) = base.image.as_ref().map(|image| base_image::pinned(image, lock)).transpose()?.flatten()
    else {
        return Ok(());
    };
    let system = ImageSystem::of(&image, base_image::path_of(&base.image), wanted.platform, network)?;
    let max = wanted.loaded.gcc_max();
    let has_compiler = system.gcc.as_ref().is_some_and(|gcc| max.is_none_or(|max| gcc.is_within(&max)));
    base.leave_out(|name| has_compiler && name.starts_with(COMPILER) || system.has_make && name == "make");
    if system.archive.is_none() {
        ensure!(
            base.package_groups.iter().all(|(group, _)| group != OWN_PACKAGES),
            system.refusal_of_packages()
        );
        // One that is too new has a warning of its own.
        base.leave_out(|name| system.gcc.is_some() && name.starts_with(COMPILER));
        let lacking = base.leave_out(|_| true);
        let lacking =
            lacking.iter().map(|name| name.replace(COMPILER, "g++").replace("g++-", "g++ up to ")).join(", ");
        if !lacking.is_empty() {
            report::warn(format_args!(
                "{}, so the image lacks {lacking}; install them in the base",
                system.no_archive()
            ));
        }
    }
    (base.spec.gcc, base.spec.glibc) =
        (system.gcc.or(base.spec.gcc.take()), system.glibc.or(base.spec.glibc.take()));
    base.spec.archive = system.archive;
    Ok(())
}

/// What will not work on this base, or was asked for in vain.
pub fn warnings(wanted: &ImageRequest, lock: &Lock) -> Vec<String> {
    let ImageRequest { loaded, base, components, .. } = wanted;
    let mut warnings = if components.contains("nvcc") { compiler_faults(wanted, lock) } else { Vec::new() };
    for (name, addon) in loaded.components().iter().filter(|(name, _)| components.contains(*name)) {
        if addon.is_addon()
            && addon.own_source().is_none()
            && addon.paths.is_empty()
            && !base.spec.packages.contains_key(name)
        {
            warnings
                .push(format!("`{name}` adds nothing, since the base {} has no packages for it", base.name));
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

fn compiler_faults(wanted: &ImageRequest, lock: &Lock) -> Vec<String> {
    let ImageRequest { loaded, base, .. } = wanted;
    let (series, mut faults) = (loaded.version.series(), Vec::new());
    let remedy = "choose an older --base, or a newer CUDA";
    if let Some(max) = loaded.gcc_max() {
        if base.compiler().is_some() && chosen_compiler(wanted, lock).is_none() {
            faults.push(format!(
                "nvcc {series} needs gcc {max} or older, and the base's archive has none; {remedy}"
            ));
        } else if let Some(gcc) =
            base.spec.gcc.as_ref().filter(|gcc| base.compiler().is_none() && !gcc.is_within(&max))
        {
            faults.push(format!(
                "nvcc {series} needs gcc {max} or older, and the base has gcc {gcc}; {remedy}"
            ));
        }
    }
    if let Some((glibc, max)) =
        base.spec.glibc.as_ref().zip(loaded.recipe.host.glibc_max.as_ref()).filter(|(glibc, max)| glibc > max)
    {
        faults.push(format!(
            "nvcc {series} will not compile on this base: its headers clash with those of glibc {glibc}, and need {max} or older; {remedy}"
        ));
    }
    faults
}
