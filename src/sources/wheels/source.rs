use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::pip::{self, WheelOrigin};
use super::{metadata, wheel};
use crate::cache::Store;
use crate::model::{
    Component, ImageRequest, Input, Lock, Pin, PinSet, Platform, SourceKind, Table, Version, lock,
};
use crate::net::{Download, Fetcher, in_parallel};
use crate::sources::source::{
    Components, Content, FetchedInput, Inputs, Pinner, Reason, SetNeed, Sink, Source, pins_named,
};
use crate::util::Address;

/// A source in which each component has its own wheels.
pub struct Wheels;

impl Source for Wheels {
    fn pinner(&self) -> Option<&dyn Pinner> {
        Some(self)
    }

    fn inputs(&self, request: &ImageRequest, chosen: &Components, lock: &Lock, _: &Store) -> Result<Inputs> {
        let mut inputs = Vec::new();
        for (name, component) in chosen.iter().filter(|(_, component)| !component.wheels.is_empty()) {
            let set = lock.set(Table::Wheels, &set_of(request, name, component));
            let pins = pins_named(request, set, "wheel", &component.wheels)?;
            let (wheels, platform) = (component.wheels.join(" or "), request.platform);
            ensure!(!pins.is_empty() || !component.is_addon(), "NVIDIA has no wheel {wheels} for {platform}");
            inputs.extend((!pins.is_empty()).then(|| Input::new(SourceKind::Wheels, Some(name), pins)));
        }
        Ok(Inputs { inputs, ..Inputs::default() })
    }

    fn download(&self, pin: &Pin, _: Option<Address>, platform: Platform) -> Download {
        Download::new(pin, WheelOrigin(platform))
    }

    fn read<'a>(&self, fetched: FetchedInput<'a>, sink: &mut dyn Sink<'a>) -> Result<()> {
        let FetchedInput { input, files, .. } = fetched;
        let name = input.component.as_deref().context("the record has wheels of no component")?;
        for (pin, file) in input.pins.iter().zip(files) {
            sink.begin(Content::Component { name, package: &pin.name })?;
            wheel::read(file, &mut |entry| sink.add(entry))
                .with_context(|| format!("reading {}", pin.file))?;
        }
        Ok(())
    }
}

impl Pinner for Wheels {
    fn table(&self) -> Table {
        Table::Wheels
    }

    fn needs(&self, request: &ImageRequest, components: &Components) -> Vec<SetNeed> {
        let need = |(name, component): &(String, Component)| SetNeed {
            set: set_of(request, name, component),
            names: component.wheels.iter().cloned().collect(),
            addon: component.is_addon().then(|| name.clone()),
            request: request.clone(),
        };
        let needs = components.iter().map(need).filter(|need| !need.names.is_empty());
        needs.sorted_by(|a, b| a.set.cmp(&b.set)).collect()
    }

    fn missing(&self, need: &SetNeed, set: &PinSet) -> Option<(String, Reason)> {
        Reason::Missing.of("the wheels", &need.not_in(set))
    }

    /// Pins the wheels that `cuda-toolkit` requires, or the newest of an add-on. Only the file gives a
    /// wheel's size, so each is downloaded into the cache.
    fn resolve(&self, need: &SetNeed, set: &PinSet, fetcher: &Fetcher) -> Result<PinSet> {
        let ImageRequest { loaded, platform, releases, .. } = &need.request;
        let toolkit_versions = match need.addon {
            None => Some(toolkit_requirements(fetcher, &loaded.version, *platform)?),
            Some(_) => None,
        };
        let release = need.addon.as_ref().and_then(|addon| releases.get(addon));
        let release = release.map(|release| format!("=={release}.*")).unwrap_or_default();
        let pin = |name: &&str| {
            let Some(versions) = toolkit_versions.as_ref().map_or(Some(&release), |all| all.get(*name))
            else {
                return Ok(None);
            };
            // NVIDIA builds every wheel for amd64, so a missing wheel is an error only there.
            newest_pin(fetcher, name, versions, *platform).map(Some).or_else(|error| {
                let is_unpublished = *platform != Platform::Amd64 && pip::found_no_wheel(&error);
                if is_unpublished && !fetcher.is_offline() { Ok(None) } else { Err(error) }
            })
        };
        let (missing, mut set) = (need.not_in(set), set.clone());
        for (name, pin) in missing.iter().zip(in_parallel(&missing, pin)?) {
            match pin? {
                Some(pin) => set.pins.push(pin),
                None => drop(set.without_file.insert(name.to_string(), Vec::new())),
            }
        }
        set.pins.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(set)
    }

    fn can_update(&self) -> bool {
        true
    }
}

fn set_of(request: &ImageRequest, name: &str, component: &Component) -> String {
    if component.is_addon() {
        request.addon_set(name)
    } else {
        lock::release_set(&request.loaded.version, request.platform)
    }
}

/// The versions that the `cuda-toolkit` wheel allows for each of its wheels.
fn toolkit_requirements(
    fetcher: &Fetcher,
    version: &Version,
    platform: Platform,
) -> Result<BTreeMap<String, String>> {
    let (name, wheel) = pip::newest(fetcher, &format!("cuda-toolkit=={version}"), platform)?;
    let requirements = metadata::read(&wheel.path).and_then(|text| metadata::requirements(&text, platform));
    requirements.with_context(|| format!("cannot read {name}"))
}

fn newest_pin(fetcher: &Fetcher, name: &str, versions: &str, platform: Platform) -> Result<Pin> {
    let (file, wheel) = pip::newest(fetcher, &format!("{name}{versions}"), platform)?;
    let version = file.split('-').nth(1).with_context(|| format!("{file} is not a wheel's name"))?;
    Ok(wheel.complete_pin(&Pin::new(name, version, &file)))
}
