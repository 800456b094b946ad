//! The lines of a lock's set of Python packages.
//!
//! Wheels and source archives are pinned under their packages' names. A line `source:NAME` says how a package is
//! built, and the wheels that only such builds need are pinned as `build:NAME`.

use anyhow::{Context, Result};
use itertools::{Itertools, chain};

use crate::model::lock::{Pin, PinSet};
use crate::model::record::{BuildTools, SourceBuild};
use crate::model::version::Version;

/// The line of a set that holds the interpreter's version, and then what the set was made from.
pub const HEADER: &str = "?python";
const SOURCE: &str = "source:";
const BUILD: &str = "build:";

#[derive(Default)]
pub struct LockedPackages {
    pub wheels: Vec<Pin>,
    pub sources: Vec<LockedSource>,
}

#[derive(Clone)]
pub struct LockedSource {
    pub build: SourceBuild,
    /// The key of the source's location, unless the source is from an index.
    pub location: Option<String>,
    pub archive: Option<Pin>,
    /// Whether something other than `pyproject.toml` decides these lines, so that only locking again can check them.
    pub is_dynamic: bool,
}

impl LockedPackages {
    pub fn read(set: &PinSet) -> Result<Self> {
        let is_wheel =
            |pin: &&Pin| !pin.name.starts_with(BUILD) && !set.has(&format!("{SOURCE}{}", pin.name));
        let wheels =
            set.pins.iter().filter(is_wheel).cloned().sorted_by(|a, b| a.name.cmp(&b.name)).collect_vec();
        let of_builds = build_wheels(set);
        let mut sources = Vec::new();
        for (name, words) in
            set.without_file.iter().filter_map(|(line, words)| Some((line.strip_prefix(SOURCE)?, words)))
        {
            let values = |key| words.iter().filter_map(move |word| word.strip_prefix(key)?.strip_prefix(' '));
            let value = |key| values(key).next().map(str::to_owned);
            let damaged = || {
                format!(
                    "the lock's line {SOURCE}{name} is damaged; remove it, and run `cudaimg lock --update`"
                )
            };
            let wheel = |word| chain(&wheels, &of_builds).find(|pin| exact(pin) == word).cloned();
            let build = SourceBuild {
                name: name.to_owned(),
                tools: BuildTools::ALL
                    .into_iter()
                    .find(|tools| values("tools").contains(&tools.name()))
                    .with_context(damaged)?,
                wheels: values("with").map(wheel).collect::<Option<_>>().with_context(damaged)?,
                git_version: value("version"),
                needs_digest: value("dependencies"),
            };
            let is_dynamic = words.iter().any(|word| word == "dynamic");
            sources.push(LockedSource {
                build,
                location: value("from"),
                archive: set.get(name).cloned(),
                is_dynamic,
            });
        }
        Ok(Self { wheels, sources })
    }

    pub fn into_set(self) -> PinSet {
        let installed = self.wheels.iter().map(exact).collect_vec();
        let mut set = PinSet::of(self.wheels);
        for LockedSource { build, location, archive, is_dynamic } in self.sources {
            let SourceBuild { name, tools, wheels, git_version, needs_digest } = build;
            let words = chain!(
                location.map(|key| format!("from {key}")),
                is_dynamic.then(|| "dynamic".to_owned()),
                git_version.map(|version| format!("version {version}")),
                needs_digest.map(|digest| format!("dependencies {digest}")),
                [format!("tools {}", tools.name())],
                wheels.iter().map(|pin| format!("with {}", exact(pin))),
            );
            set.without_file.insert(format!("{SOURCE}{name}"), words.collect());
            let own = wheels.into_iter().filter(|pin| !installed.contains(&exact(pin)));
            set.pins
                .extend(own.map(|pin| Pin { name: format!("{BUILD}{}", pin.name), ..pin }).chain(archive));
        }
        set.pins.sort_by(|a, b| (&a.name, &a.version).cmp(&(&b.name, &b.version)));
        set.pins.dedup_by(|a, b| exact(a) == exact(b));
        set
    }
}

pub fn interpreter_of(set: &PinSet) -> Option<Version> {
    set.without_file.get(HEADER)?.first()?.parse().ok()
}

/// The wheels that only builds need, under their own names.
pub fn build_wheels(set: &PinSet) -> Vec<Pin> {
    let own = |pin: &Pin| Some(Pin { name: pin.name.strip_prefix(BUILD)?.to_owned(), ..pin.clone() });
    set.pins.iter().filter_map(own).collect()
}

fn exact(pin: &Pin) -> String {
    format!("{}=={}", pin.name, pin.version)
}
