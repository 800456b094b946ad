//! The lock's set of Python packages.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::origin::download_from;
use super::question::Question;
use super::{pip, preferences, uv};
use crate::model::python::{OfferedWheel, PythonRequest, PythonTarget, Requirements, Wanted, check_fit};
use crate::model::{ImagePath, ImageRequest, Lock, Pin, PinSet, Python, Table, Version, report};
use crate::net::download::client::is_not_installed;
use crate::net::{Fetcher, Network};
use crate::oci::layer;
use crate::sources::base_image;
use crate::sources::debian::system::ImageSystem;
use crate::sources::source::Reason;

/// The line of a set that names the interpreter for which its wheels were chosen.
const INTERPRETER: &str = "?python";

/// `None` if the recipe has no `[python]`.
pub fn pinned(request: &ImageRequest, lock: &Lock) -> Result<Option<Python>> {
    let Some(set) = request.python_set() else { return Ok(None) };
    let set = lock.set(Table::Python, &set);
    let version = interpreter_of(set).with_context(|| request.not_pinned("the Python packages"))?;
    let wheels = set.pins.iter().cloned().sorted_by(|a, b| a.name.cmp(&b.name)).collect();
    let bytecode = request.loaded.recipe.python.as_ref().is_some_and(|section| section.bytecode);
    Ok(Some(Python { version, wheels, bytecode }))
}

/// A set's name tells what was asked for, so it is either whole or of no use.
pub fn missing(request: &ImageRequest, set: &PinSet, lock: &Lock) -> Option<(String, Reason)> {
    let of_base = packaged_python(request, lock);
    let fits = interpreter_of(set).is_some_and(|version| of_base.is_none_or(|it| it.starts_with(&version)));
    (!fits).then(|| ("these Python packages".to_owned(), Reason::Missing))
}

/// The base's packages must be pinned already. Without `update`, packages keep their earlier versions where they can.
pub fn resolve(request: &ImageRequest, lock: &Lock, network: Network, update: bool) -> Result<PinSet> {
    let python = request.python.as_deref().context("the recipe has no `[python]`")?;
    let target = target(request, lock, network)?;
    let offered = match &python.wanted {
        Wanted::Lock(path, pylock) => pylock
            .wheels(&target, &python.exclude)
            .with_context(|| format!("cannot use {}", path.display()))?,
        Wanted::Requirements(requirements) => {
            let earlier = if update { Vec::new() } else { preferences::of_earlier_lock(request, lock) };
            let preferred = [preferences::of_toolkit(request, lock), earlier];
            let (folder, fetcher) = (&python.folder, network.fetcher);
            let mut offered = ask(&Question { requirements, target: &target, folder, fetcher, preferred })?;
            offered.retain(|wheels| !python.exclude.contains(&wheels[0].pin.name));
            offered
                .iter_mut()
                .for_each(|wheels| wheels.sort_by_key(|it| !has_listed_hash(requirements, &it.pin, &target)));
            offered
        }
    };
    let chosen = offered.into_iter().filter_map(|wheels| wheels.into_iter().next()).collect_vec();
    check_fit(&chosen.iter().map(|wheel| wheel.pin.clone()).collect_vec(), &request.loaded.version)?;
    let pins = completed(chosen, python, &target, network.fetcher)?;
    if let Wanted::Requirements(requirements) = &python.wanted
        && let Some(pin) = pins.iter().find(|pin| !has_listed_hash(requirements, pin, &target))
    {
        bail!(
            "{} has the SHA-256 {}, which is not among the hashes that the requirements list for {}; \
             if you trust the file, add its hash",
            pin.file,
            pin.sha256.iter().format(""),
            pin.name
        );
    }
    let without_file = BTreeMap::from([(INTERPRETER.to_owned(), vec![target.python.series()])]);
    Ok(PinSet { pins, without_file, base_image: None })
}

fn interpreter_of(set: &PinSet) -> Option<Version> {
    set.without_file.get(INTERPRETER)?.first()?.parse().ok()
}

fn ask(question: &Question) -> Result<Vec<Vec<OfferedWheel>>> {
    let store = &question.fetcher.store;
    let scratch = store.writing(tempfile::tempdir_in(store.temp_dir()))?;
    let _busy = report::busy(format!("resolving the packages for {}", question.target));
    match uv::resolve(question, scratch.path()) {
        Err(error) if is_not_installed(&error) => {
            report::note("There is no uv, so pip resolves; it downloads every wheel to do so.");
            pip::resolve(question, scratch.path())
        }
        answer => answer,
    }
}

/// Also true if the requirements list none for its package.
fn has_listed_hash(requirements: &Requirements, pin: &Pin, target: &PythonTarget) -> bool {
    let all = requirements.packages.iter().chain(&requirements.constraints);
    all.filter(|it| {
        it.requirement.name.as_ref() == pin.name && it.requirement.marker.evaluate(&target.markers, &[])
    })
    .all(|it| it.hashes.is_empty() || pin.sha256.is_some_and(|sha256| it.hashes.contains(&sha256)))
}

/// Downloads the wheels whose size or hash is not known yet.
fn completed(
    wheels: Vec<OfferedWheel>,
    request: &PythonRequest,
    target: &PythonTarget,
    fetcher: &Fetcher,
) -> Result<Vec<Pin>> {
    let (whole, open): (Vec<_>, Vec<_>) =
        wheels.into_iter().partition(|it| it.pin.size.and(it.pin.sha256).is_some());
    let download = |OfferedWheel { pin, address }: &OfferedWheel| {
        let address = request.address(&pin.file).or(address.clone());
        download_from(address, pin, &target.python, target.platform, Some(request))
    };
    let files = fetcher.obtain(&open.iter().map(download).collect_vec())?;
    let pins = open.iter().zip(files).map(|(wheel, file)| file.completing(&wheel.pin));
    Ok(pins.chain(whole.into_iter().map(|wheel| wheel.pin)).sorted_by(|a, b| a.name.cmp(&b.name)).collect())
}

fn target(request: &ImageRequest, lock: &Lock, network: Network) -> Result<PythonTarget> {
    let (base, platform) = (&request.base, request.platform);
    let mut python = packaged_python(request, lock);
    let mut glibc = base.spec.glibc.clone().or_else(|| packaged(request, lock, "libc6"));
    if let Some(image) =
        base.image.as_ref().map(|image| base_image::pinned(image, lock)).transpose()?.flatten()
    {
        let on_disk = base_image::path_of(&base.image);
        glibc = ImageSystem::of(&image, on_disk, platform, network)?.glibc.or(glibc);
        let tree = layer::stack(&base_image::fetch(&image, on_disk, platform, network)?.layers);
        let own = tree.open(&ImagePath::lexical("usr/bin/python3"));
        python = python.or_else(|| own?.0.to_string().strip_prefix("usr/bin/python")?.parse().ok());
    }
    let lacks =
        |what| format!("the base {} has no {what}; choose a Debian or Ubuntu base for `[python]`", base.name);
    let python = python.filter(|it| it.minor() > 0).with_context(|| lacks("/usr/bin/python3"))?;
    PythonTarget::new(python, glibc.with_context(|| lacks("glibc"))?, platform)
}

/// `python3` tells the series, and the package of that series its update.
fn packaged_python(request: &ImageRequest, lock: &Lock) -> Option<Version> {
    let default = packaged(request, lock, "python3")?;
    Some(packaged(request, lock, &format!("python{}", default.series())).unwrap_or(default))
}

/// The upstream version of one of the base's packages.
fn packaged(request: &ImageRequest, lock: &Lock, name: &str) -> Option<Version> {
    let version = &lock.set(Table::Debs, &request.deb_set()).get(name)?.version;
    version.split(['-', '+', '~']).next()?.parse().ok()
}
