//! Maps each kind of source to its implementation, and a plan to its downloads.

use super::archive::Archives;
use super::conda::{CondaForge, CondaPackages, conda_download};
use super::debian::{DebianPackages, system_download};
use super::installed::InstalledToolkit;
use super::package_set::PackageResolver;
use super::python::{PythonPackages, python_download};
use super::redist::Redist;
use super::remote::remote_download;
use super::runfile::Runfiles;
use super::source::Source;
use super::wheels::Wheels;
use crate::model::{Input, Pin, Plan, Platform, SourceKind};
use crate::net::Download;
use crate::util::Address;

pub const SYSTEM_PACKAGES: &dyn PackageResolver = &DebianPackages;
/// The package sets that are resolved after the toolkit, since they prefer its versions.
pub const ENVIRONMENTS: [&dyn PackageResolver; 2] = [&CondaPackages, &PythonPackages];

pub fn source_of(kind: SourceKind) -> &'static dyn Source {
    match kind {
        SourceKind::Runfile => &Runfiles,
        SourceKind::Wheels => &Wheels,
        SourceKind::Redist => &Redist,
        SourceKind::Conda => &CondaForge,
        SourceKind::Archive => &Archives,
        SourceKind::Folder => &InstalledToolkit,
    }
}

pub fn address_of(plan: &Plan, input: &Input, pin: &Pin) -> Option<Address> {
    source_of(input.source).address(pin, &plan.locations.recipe.as_ref()?.recipe, plan.platform)
}

pub fn downloads_of(plan: &Plan, input: &Input) -> Vec<Download> {
    if input.source == SourceKind::Conda {
        return input.pins.iter().map(|pin| conda_download(plan, pin)).collect();
    }
    let download = |pin: &Pin| Download {
        given: plan.given_copy(pin),
        ..source_of(input.source).download(pin, address_of(plan, input, pin), plan.platform)
    };
    let of_python = |pin| Some(python_download(plan, plan.installing(pin)?, pin));
    input.pins.iter().map(|pin| of_python(pin).unwrap_or_else(|| download(pin))).collect()
}

pub fn forwarding_download(pin: &Pin) -> Download {
    Wheels.download(pin, None, Platform::Amd64)
}

/// Every file that a build of `plan` reads from an empty cache.
pub fn all_downloads(plan: &Plan) -> Vec<Download> {
    let packages = plan.system.pins().map(|pin| system_download(plan, pin));
    let toolkit = plan.toolkit.inputs.iter().rev().flat_map(|input| downloads_of(plan, input));
    let wheels = plan.python.iter().flat_map(|python| {
        python.wheels.iter().chain(python.build_pins()).map(|pin| python_download(plan, python, pin))
    });
    packages
        .chain(toolkit.filter(|download| plan.installed_in(&download.pin).is_none()))
        .chain(plan.conda_pins().map(|pin| conda_download(plan, pin)))
        .chain(wheels)
        .chain(plan.forwarding_pins().map(forwarding_download))
        .chain(
            plan.remote_inputs().iter().map(|input| remote_download(&input.pin, plan.remote_of(&input.pin))),
        )
        .collect()
}
