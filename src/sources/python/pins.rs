//! The lock's set of Python packages.

use anyhow::{Context, Result, ensure};

use super::build_wheels::BuildWheels;
use super::resolver::Resolver;
use super::source::Workshop;
use super::stand_in::StandIn;
use super::wheel_pins::FilePinner;
use super::{packages, preferences, staleness};
use crate::model::python::{LockedPackages, PythonInput, PythonTarget, build_wheels, interpreter_of};
use crate::model::{ImagePath, ImageRequest, Lock, PinSet, Python, Table, Version};
use crate::net::Network;
use crate::oci::layer;
use crate::sources::base_image;
use crate::sources::base_versions::{glibc_of, packaged};
use crate::sources::conda;
use crate::sources::package_set::{PackageNeed, PackageResolver};
use crate::sources::source::Reason;
use crate::util::report;

/// The pinned interpreter and wheels, with no sources yet; `None` if the recipe has no `[python]`.
pub fn pinned(request: &ImageRequest, lock: &Lock) -> Result<Option<Python>> {
    let Some(set) = request.python_set() else { return Ok(request.given_python.clone()) };
    let set = lock.set(Table::Python, &set);
    let version = interpreter_of(set).with_context(|| request.not_pinned("the Python packages"))?;
    let wheels = LockedPackages::read(set)?.wheels;
    let bytecode = request.loaded.recipe.python.as_ref().is_some_and(|section| section.bytecode);
    Ok(Some(Python { version, wheels, bytecode, sources: Vec::new() }))
}

pub struct PythonPackages;

impl PackageResolver for PythonPackages {
    fn table(&self) -> Table {
        Table::Python
    }

    fn set_name(&self, request: &ImageRequest) -> Option<String> {
        request.python_set()
    }

    fn missing(&self, need: &PackageNeed, set: &PinSet, lock: &Lock) -> Option<(String, Reason)> {
        let request = &need.requests[0];
        let change = match (interpreter_of(set), packaged_python(request, lock)) {
            (None, _) => staleness::changes_since_nearest(request, lock),
            (Some(pinned), Some(own)) if !own.starts_with(&pinned) => {
                Some(format!("the base has Python {}, not {pinned}", own.series()))
            }
            (Some(pinned), own) => {
                Some(staleness::summary(&staleness::changes(set, &own.unwrap_or(pinned), request, lock))?)
            }
        };
        let change = change.map(|change| format!(" ({change})")).unwrap_or_default();
        Some((format!("these Python packages{change}"), Reason::Missing))
    }

    fn is_dynamic(&self, set: &PinSet) -> bool {
        LockedPackages::read(set)
            .is_ok_and(|packages| packages.sources.iter().any(|source| source.is_dynamic))
    }

    /// The base's packages must be pinned first, because they decide the interpreter.
    fn resolve(
        &self,
        need: &PackageNeed,
        _: &PinSet,
        lock: &Lock,
        network: Network,
        update: bool,
    ) -> Result<PinSet> {
        let request = &need.requests[0];
        let python = request.python.as_deref().context("the recipe has no `[python]`")?;
        let target = target(request, lock, network)?;
        python.uv_lock.iter().try_for_each(|uv_lock| uv_lock.check_fresh(&target.markers))?;
        python.virtual_project().into_iter().for_each(report::warn);
        let (fetcher, earlier) = (network.fetcher, preferences::earlier_sets(request, lock));
        let is_empty = python.requirements().is_some_and(|requirements| requirements.written.is_empty());
        let of_conda = if is_empty { Vec::new() } else { conda::distributions(request, lock, fetcher)? };
        let present =
            &Vec::from_iter(of_conda.into_iter().map(|metadata| StandIn { metadata, location: None }));
        let pinner = FilePinner { request: python, target: &target, fetcher, present };
        let of_builds = earlier.iter().copied().flat_map(build_wheels).filter(|_| !update).collect();
        let mut workshop = Workshop {
            request,
            pinner,
            network,
            call_backend: need.call_backend.as_ref(),
            build_wheels: BuildWheels::new(pinner, of_builds),
            lock: lock.clone(),
            earlier: earlier
                .iter()
                .copied()
                .flat_map(LockedPackages::read)
                .flat_map(|set| set.sources)
                .collect(),
        };
        let packages = match &python.input {
            PythonInput::Lock(path, pylock) => packages::of_lock_file(pylock, &mut workshop)
                .with_context(|| format!("cannot use {}", path.display()))?,
            PythonInput::Requirements(_) if is_empty && request.conda.is_some() => LockedPackages::default(),
            PythonInput::Requirements(requirements) => {
                let mut preferred = preferences::of_toolkit(request, lock);
                preferred.extend(preferences::of_earlier_lock(request, lock).into_iter().filter(|_| !update));
                preferred.extend(preferences::of_addons(request, lock));
                let resolver = Resolver {
                    request: python,
                    target: &target,
                    fetcher,
                    exclude: &python.exclude,
                    present,
                    preferred,
                };
                packages::of_requirements(
                    &resolver,
                    &resolver.with_remote_files(requirements)?,
                    &mut workshop,
                )?
            }
        };
        for source in packages.sources.iter().filter(|source| source.location.is_none()) {
            if workshop.earlier.iter().all(|earlier| earlier.archive != source.archive) {
                report::note(format_args!("{} will be built from source for {target}", source.build.name));
            }
        }
        let mut set = packages.into_set();
        staleness::record_inputs(&mut set, &target.python, request, lock);
        Ok(set)
    }
}

fn target(request: &ImageRequest, lock: &Lock, network: Network) -> Result<PythonTarget> {
    let (base, platform) = (&request.base, request.platform);
    let mut python = packaged_python(request, lock);
    let glibc = glibc_of(request, lock, network)?;
    if let Some(conda) = conda::pinned(request, lock)? {
        ensure!(
            !conda.is_free_threaded(),
            "wheels cannot be installed for a free-threaded Python; take conda's packages"
        );
        let python =
            python.context("the conda environment has no python; add it to `packages` in `[conda]`")?;
        return PythonTarget::new(python, glibc, platform);
    }
    if let Some(image) =
        base.image.as_ref().map(|image| base_image::pinned(image, lock)).transpose()?.flatten()
    {
        let on_disk = base_image::path_of(&base.image);

        let tree = layer::stack(&base_image::fetch(&image, on_disk, platform, network)?.layers);
        let interpreter = tree.open(&ImagePath::lexical("usr/bin/python3"));
        python = python.or_else(|| interpreter?.0.to_string().strip_prefix("usr/bin/python")?.parse().ok());
    }
    let lacks =
        |what| format!("the base {} has no {what}; choose a Debian or Ubuntu base for `[python]`", base.name);
    let python = python.filter(|version| version.minor() > 0).with_context(|| lacks("/usr/bin/python3"))?;
    PythonTarget::new(python, glibc, platform)
}

/// The version of conda's Python, or else the base's. There, `python3` gives the series, and that series' package gives the update.
fn packaged_python(request: &ImageRequest, lock: &Lock) -> Option<Version> {
    if request.conda.is_some() {
        return conda::pinned(request, lock).ok()??.python();
    }
    let default = packaged(request, lock, "python3")?;
    Some(packaged(request, lock, &format!("python{}", default.series())).unwrap_or(default))
}
