//! The lock's set of Python packages.

use std::path::PathBuf;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::origin::PythonWheel;
use super::resolver::Resolver;
use super::staleness::{self, interpreter_of};
use super::{checks, preferences};
use crate::model::python::{OfferedWheel, PythonInput, PythonTarget, Requirements, check_fit};
use crate::model::{ImagePath, ImageRequest, Lock, Pin, PinSet, Python, Table, Version};
use crate::net::{Download, Fetcher, Network};
use crate::oci::layer;
use crate::sources::base_image;
use crate::sources::debian::system::ImageSystem;
use crate::sources::package_set::{PackageNeed, PackageResolver};
use crate::sources::source::Reason;

/// The pinned interpreter and wheels; `None` if the recipe has no `[python]`.
pub fn pinned(request: &ImageRequest, lock: &Lock) -> Result<Option<Python>> {
    let Some(set) = request.python_set() else { return Ok(None) };
    let set = lock.set(Table::Python, &set);
    let version = interpreter_of(set).with_context(|| request.not_pinned("the Python packages"))?;
    let wheels = set.pins.iter().cloned().sorted_by(|a, b| a.name.cmp(&b.name)).collect();
    let bytecode = request.loaded.recipe.python.as_ref().is_some_and(|section| section.bytecode);
    Ok(Some(Python { version, wheels, bytecode }))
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
        let pinner = WheelPinner { request, target: &target, fetcher: network.fetcher };
        let pins = match &python.input {
            PythonInput::Lock(path, pylock) => {
                checks::check_exclude(&python.exclude, &pylock.names())?;
                let offered = pylock.wheels(&target, &python.exclude);
                let offered = offered.with_context(|| format!("cannot use {}", path.display()))?;
                pinner
                    .pin(&offered.into_iter().filter_map(|wheels| wheels.into_iter().next()).collect_vec())?
            }
            PythonInput::Requirements(requirements) => {
                let mut preferred = preferences::of_toolkit(request, lock);
                preferred.extend(preferences::of_earlier_lock(request, lock).into_iter().filter(|_| !update));
                preferred.extend(preferences::of_addons(request, lock));
                let resolver =
                    Resolver { request: python, target: &target, fetcher: network.fetcher, preferred };
                pinner.pin_requirements(&resolver, &resolver.with_remote_files(requirements)?)?
            }
        };
        let mut set = PinSet::of(pins);
        staleness::record_inputs(&mut set, &target.python, request, lock);
        Ok(set)
    }
}

struct WheelPinner<'a> {
    request: &'a ImageRequest,
    target: &'a PythonTarget,
    fetcher: &'a Fetcher,
}

impl WheelPinner<'_> {
    fn pin_requirements(&self, resolver: &Resolver, requirements: &Requirements) -> Result<Vec<Pin>> {
        let (resolution, exclude) = (resolver.resolve(requirements)?, &resolver.request.exclude);
        checks::check_exclude(exclude, &(&resolution.pylock.names() | &resolution.left_out))?;
        resolution.warn_of_yanked();
        let lines =
            checks::applicable(requirements, &self.target.markers).into_group_map_by(|line| line.name());
        let lines_of = |pin: &Pin| lines.get(pin.name.as_str()).map_or(&[][..], Vec::as_slice);
        let choose = |wheels: Vec<OfferedWheel>| {
            let is_listed = |pin| lines_of(pin).iter().all(|line| checks::has_listed_hash(pin, line));
            let best = wheels.iter().find_or_first(|wheel| is_listed(&wheel.pin))?.clone();
            Some(OfferedWheel { address: best.address.map(|url| resolution.indexes.with_login(url)), ..best })
        };
        let chosen =
            resolution.pylock.wheels(self.target, exclude)?.into_iter().filter_map(choose).collect_vec();
        let pins = self.pin(&chosen)?;
        for (pin, wheel) in pins.iter().zip(&chosen) {
            let file = || -> Result<PathBuf> {
                Ok(self.fetcher.fetch_unpinned(&[self.download(wheel)])?.remove(0).path)
            };
            checks::check_pin(pin, lines_of(pin), requirements, &file)?;
            for line in lines_of(pin) {
                let extras = line.requirement.extras.iter().map(AsRef::as_ref);
                for extra in extras.filter(|extra| resolution.lacks_extra(pin, extra)) {
                    checks::report_unknown_extra(extra, pin, line, &file()?)?;
                }
            }
        }
        Ok(pins)
    }

    /// Pins the wheels in order, and downloads those whose size or hash is unknown.
    fn pin(&self, wheels: &[OfferedWheel]) -> Result<Vec<Pin>> {
        let mut pins = wheels.iter().map(|wheel| wheel.pin.clone()).collect_vec();
        check_fit(&pins, &self.request.loaded.version)?;
        let incomplete = pins.iter().positions(|pin| pin.size.and(pin.sha256).is_none()).collect_vec();
        let files = self
            .fetcher
            .fetch_unpinned(&incomplete.iter().map(|&index| self.download(&wheels[index])).collect_vec())?;
        for (index, file) in incomplete.into_iter().zip(files) {
            pins[index] = file.complete_pin(&pins[index]);
        }
        Ok(pins)
    }

    fn download(&self, OfferedWheel { pin, address }: &OfferedWheel) -> Download {
        let indexes = self.request.python.as_ref().map(|python| python.indexes()).unwrap_or_default();
        let (python, platform) = (self.target.python.clone(), self.target.platform);
        PythonWheel { pin: pin.clone(), python, platform, indexes, address: address.clone() }.into_download()
    }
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
        let interpreter = tree.open(&ImagePath::lexical("usr/bin/python3"));
        python = python.or_else(|| interpreter?.0.to_string().strip_prefix("usr/bin/python")?.parse().ok());
    }
    let lacks =
        |what| format!("the base {} has no {what}; choose a Debian or Ubuntu base for `[python]`", base.name);
    let python = python.filter(|version| version.minor() > 0).with_context(|| lacks("/usr/bin/python3"))?;
    PythonTarget::new(python, glibc.with_context(|| lacks("glibc"))?, platform)
}

/// The version of the base's Python. `python3` gives the series, and that series' package gives the update.
fn packaged_python(request: &ImageRequest, lock: &Lock) -> Option<Version> {
    let default = packaged(request, lock, "python3")?;
    Some(packaged(request, lock, &format!("python{}", default.series())).unwrap_or(default))
}

/// The upstream version of one of the base's packages.
fn packaged(request: &ImageRequest, lock: &Lock, name: &str) -> Option<Version> {
    let version = &lock.set(Table::Debs, &request.deb_set()).get(name)?.version;
    version.split(['-', '+', '~']).next()?.parse().ok()
}
