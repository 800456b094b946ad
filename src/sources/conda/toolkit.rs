//! The toolkit from conda-forge: one package of libraries up to CUDA 11, and packages for each component since.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use itertools::Itertools;
use rattler_conda_types::PackageRecord;

use super::package::Package;
use super::pins::completed;
use super::repodata::{self, pin_of_record};
use crate::cache::Store;
use crate::model::conda::{CONDA_FORGE, Channel, Spec, subdir};
use crate::model::{
    Component, Flavor, ImageRequest, Input, Lock, Pin, PinSet, Platform, SourceKind, Table, Version, lock,
};
use crate::net::Fetcher;
use crate::oci::{Body, Entry, Kind, Meta};
use crate::sources::source::{
    Components, Content, FetchedInput, Inputs, Pinner, Reason, SetNeed, Sink, Source, pins_named,
};

/// The one package that has all the libraries of CUDA 11 or older.
pub const CUDATOOLKIT: &str = "cudatoolkit";

pub struct CondaForge;

/// The packages that a component comes from.
pub fn package_names(component: &Component, platform: Platform) -> Vec<String> {
    component
        .conda
        .iter()
        .map(|name| name.replace("{subdir}", subdir(platform).unwrap_or_default()))
        .collect()
}

pub fn is_for_development(package: &str) -> bool {
    package.contains("-dev") || package.contains("-static")
}

impl Source for CondaForge {
    fn pinner(&self) -> Option<&dyn Pinner> {
        Some(self)
    }

    fn inputs(&self, request: &ImageRequest, chosen: &Components, lock: &Lock, _: &Store) -> Result<Inputs> {
        let set = lock.set(Table::Conda, &set_name(request));
        if is_one_package(request) {
            let pins = pins_named(request, set, "package", &[CUDATOOLKIT.into()])?;
            return Ok(Inputs {
                inputs: vec![Input::new(SourceKind::Conda, None, pins)],
                ..Inputs::default()
            });
        }
        let mut inputs = Vec::new();
        for (name, component) in chosen {
            let mut pins = pins_named(request, set, "package", &package_names(component, request.platform))?;
            let has_headers = request.flavor == Flavor::Devel || request.headers.contains(name);
            pins.retain(|pin| has_headers || !is_for_development(&pin.name));
            inputs.extend((!pins.is_empty()).then(|| Input::new(SourceKind::Conda, Some(name), pins)));
        }
        Ok(Inputs { inputs, ..Inputs::default() })
    }

    fn contributes_to(&self, pin: &Pin, _: &str, is_runtime: bool) -> bool {
        !is_runtime || !is_for_development(&pin.name)
    }

    fn read<'a>(
        &self,
        FetchedInput { plan, input, files, .. }: FetchedInput<'a>,
        sink: &mut dyn Sink<'a>,
    ) -> Result<()> {
        for (pin, file) in input.pins.iter().zip(files) {
            let own = input.component.as_deref().map(|name| Content::Component { name, package: &pin.name });
            sink.begin(own.unwrap_or(Content::Toolkit))?;
            let package = Package::open(file, pin)?;
            let is_for_development = is_for_development(&pin.name);
            if plan.installed_in(pin).is_some() {
                // The toolkit gets only links to the environment's files, so their names are enough. A linker's
                // name such as `libcublas.so` must not count as a library.
                let paths = package.paths.keys().filter(|path| {
                    !is_for_development
                        || !path.name().ends_with(b".so")
                        || path.parent().name() == b"stubs"
                        || input
                            .component
                            .as_ref()
                            .is_some_and(|name| plan.toolkit.selected[name].flavor == Some(Flavor::Devel))
                });
                for path in paths.cloned() {
                    sink.add(Entry { path, meta: Meta::file(0, false), body: Body::Empty })?;
                }
                continue;
            }
            package.read(&plan.root(), &mut |entry| {
                // `lib/` repeats `targets/*/lib/` as links, and the toolkit has one folder for both.
                let is_repeat =
                    matches!(&entry.meta.kind, Kind::Symlink(target) if target.0.contains_str("../targets/"));
                let is_licence = entry.path.as_bytes().starts_with(b"info/licenses");
                if is_repeat || is_licence && is_for_development { Ok(()) } else { sink.add(entry) }
            })?;
        }
        Ok(())
    }
}

impl Pinner for CondaForge {
    fn table(&self) -> Table {
        Table::Conda
    }

    fn needs(&self, request: &ImageRequest, components: &Components) -> Vec<SetNeed> {
        let names = names_of(request, components.iter().map(|(_, component)| component));
        vec![SetNeed { set: set_name(request), names, addon: None, request: request.clone() }]
    }

    fn missing(&self, need: &SetNeed, set: &PinSet) -> Option<(String, Reason)> {
        if set.pins.is_empty() {
            return Reason::FirstUse.of("conda-forge's packages of", &[&need.set]);
        }
        Reason::Missing.of("the conda packages", &need.not_in(set))
    }

    /// The index lists every checksum, so all components are pinned without downloading a package.
    fn resolve(&self, need: &SetNeed, set: &PinSet, fetcher: &Fetcher) -> Result<PinSet> {
        let ImageRequest { loaded, platform, .. } = &need.request;
        let (components, channels) = (loaded.components(), [Channel::named(CONDA_FORGE)]);
        let names = names_of(&need.request, components.values().filter(|component| !component.is_addon()));
        let specs: Vec<_> =
            names.iter().filter(|name| !set.has(name)).map(|name| Spec::parse(name)).try_collect()?;
        let records = repodata::records(&channels, *platform, &specs, false, fetcher)?.concat();
        let mut set = set.clone();
        for Spec { name, .. } in specs {
            let own = records.iter().filter(|record| record.package_record.name.as_normalized() == name);
            let ranked =
                own.filter_map(|record| Some((rank(&record.package_record, &loaded.version)?, record)));
            match ranked
                .max_by_key(|&(rank, record)| (rank, record.identifier.to_file_name().ends_with(".conda")))
            {
                Some((_, record)) => set.pins.push(pin_of_record(record)?),
                None => drop(set.without_file.insert(name, Vec::new())),
            }
        }
        ensure!(
            set.pins.iter().any(|pin| pin.name == CUDATOOLKIT || pin.name.starts_with("cuda-cudart_")),
            "conda-forge has no CUDA {} for {platform}; choose another `source`, or --source",
            loaded.version.series()
        );
        Ok(PinSet { pins: completed(set.pins, &channels, fetcher)?, ..set })
    }

    fn pin_origin(&self) -> &'static str {
        " from the channel's index"
    }

    fn can_update(&self) -> bool {
        true
    }
}

fn set_name(request: &ImageRequest) -> String {
    lock::release_set(&request.loaded.version, request.platform)
}

fn is_one_package(request: &ImageRequest) -> bool {
    request.loaded.recipe.fullest_flavor(SourceKind::Conda) != Flavor::Devel
}

fn names_of<'a>(request: &ImageRequest, components: impl Iterator<Item = &'a Component>) -> BTreeSet<String> {
    if is_one_package(request) {
        return [CUDATOOLKIT.into()].into();
    }
    components.flat_map(|component| package_names(component, request.platform)).collect()
}

/// Orders the builds that belong to a CUDA series, best last; `None` for a build of another series.
fn rank<'a>(record: &'a PackageRecord, cuda: &Version) -> Option<(&'a rattler_conda_types::Version, u64)> {
    let order = (record.version.version(), record.build_number);
    if record.name.as_normalized() == CUDATOOLKIT {
        return format!("{}.", record.version).starts_with(&format!("{}.", cuda.series())).then_some(order);
    }
    let mut needs = record.depends.iter().flat_map(|spec| Spec::parse(spec));
    let allowed = needs.find(|spec| spec.name == "cuda-version")?.matcher.version?;
    let allows =
        |minor: u32| format!("{}.{minor}", cuda.major()).parse().is_ok_and(|series| allowed.matches(&series));
    // A library may also allow the series before its own.
    (allows(cuda.minor()) && !allows(cuda.minor() + 1)).then_some(order)
}
