//! Checks whether a lock's Python packages still match the recipe.
//!
//! A set's name covers the requirements as they are written. Their meaning also depends on variables, wheels
//! on the disk, the toolkit and the base, so the set lists these inputs too.

use std::collections::BTreeMap;

use itertools::Itertools;
use pep508_rs::VersionOrUrl;

use super::checks::{applicable, has_listed_hash};
use crate::model::python::{
    HEADER, LocalWheel, PythonInput, PythonRequest, Required, interpreter_of, machine, markers, short_digest,
};
use crate::model::{ImageRequest, Lock, PinSet, Table, Version};
use crate::sources::base_image;
use crate::util::{files, without_secrets};

const MAX_NAMED: usize = 3;
const MAX_SETTINGS_BYTES: u64 = 4 << 20;
const UV_KEY_PREFIXES: [&str; 8] = [
    "override-",
    "constraint-",
    "exclude-",
    "prerelease",
    "resolution",
    "index",
    "extra-index",
    "find-links",
];

/// Maps each input as the lock records it, with no host or login, to the message for a change of it.
type Inputs = BTreeMap<String, String>;

pub fn record_inputs(set: &mut PinSet, python: &Version, request: &ImageRequest, lock: &Lock) {
    let header = [python.series()].into_iter().chain(inputs(set, request, lock).into_keys()).collect();
    set.without_file.insert(HEADER.to_owned(), header);
}

/// Lists the changes since `set` was made. An input that this machine lacks, such as a folder of wheels, is
/// no change.
pub fn changes(set: &PinSet, python: &Version, request: &ImageRequest, lock: &Lock) -> Vec<String> {
    if recorded(set).is_empty() {
        return unmet(set, python, request);
    }
    let new = inputs(set, request, lock).into_iter().filter(|(input, _)| !recorded(set).contains(input));
    let uv_lock = request.python.as_ref().and_then(|own| own.uv_lock.as_ref());
    let stale = uv_lock.and_then(|own| own.check_fresh(&markers(python, request.platform).ok()?).err());
    stale.map(|error| format!("{error:#}")).into_iter().chain(new.map(|(_, message)| message)).collect()
}

/// Describes how the request differs from the nearest set, for a lock with no set of the request's name.
pub fn changes_since_nearest(request: &ImageRequest, lock: &Lock) -> Option<String> {
    let differences = |(name, set): (&String, &PinSet)| {
        let (base, _, platform) = name.split(' ').collect_tuple()?;
        if (base, platform) != (&request.base.name.to_string(), &request.platform.to_string()) {
            return Some((true, vec![format!("the base or platform is not {base} on {platform}")]));
        }
        let mut changes = changes(set, &interpreter_of(set)?, request, lock);
        if changes.is_empty() {
            let now = inputs(set, request, lock);
            let gone = recorded(set).iter().filter(|input| !now.contains_key(*input));
            changes.extend(gone.map(|input| format!("`{}` is gone", without_digest(input))));
        }
        Some((false, changes))
    };
    let nearest = lock.python.iter().filter_map(differences).min_by_key(|(is_far, all)| (*is_far, all.len()));
    nearest.map(|(_, changes)| summary(&changes).unwrap_or("the requirements have changed".to_owned()))
}

pub fn summary(changes: &[String]) -> Option<String> {
    let more = changes.len().saturating_sub(MAX_NAMED);
    let named = changes.iter().take(MAX_NAMED).cloned().chain((more > 0).then(|| format!("{more} more")));
    Some(named.format("; ").to_string()).filter(|text| !text.is_empty())
}

/// Whether the wheels of this package on the user's disk are those that `set` was chosen from.
pub fn has_same_local_wheels(set: &PinSet, package: &str, request: &ImageRequest) -> bool {
    local_wheels(set, package, request)
        .is_none_or(|input| recorded(set).is_empty() || recorded(set).contains(&input))
}

fn recorded(set: &PinSet) -> &[String] {
    set.without_file.get(HEADER).and_then(|header| header.get(1..)).unwrap_or_default()
}

fn inputs(set: &PinSet, request: &ImageRequest, lock: &Lock) -> Inputs {
    let Some(python) = request.python.as_deref() else { return Inputs::new() };
    let mut inputs = Inputs::new();
    let mut add = |input: String, origin: Option<&str>| {
        let message = match (without_digest(&input), origin) {
            (bare, Some(origin)) if origin.contains("${") && bare == input => {
                format!("{origin} is now `{bare}`")
            }
            (_, Some(origin)) => format!("{origin} is new or has changed"),
            (bare, None) => format!("`{bare}` is new or has changed"),
        };
        inputs.insert(input, message);
    };
    python.exclude.iter().for_each(|name| add(format!("exclude {name}"), None));
    for input in set.pins.iter().filter_map(|pin| local_wheels(set, &pin.name, request)) {
        add(input, None);
    }
    add(format!("CUDA {}", request.loaded.version), None);
    if let Some(conda) = request.conda_set() {
        let files = lock.set(Table::Conda, &conda).pins.iter().map(|pin| &pin.file).join(" ");
        add(format!("conda environment{}", short_digest(&files)), None);
    }
    match &request.base.image {
        Some(image) => {
            if let Ok(Some(image)) = base_image::pinned(image, lock) {
                add(format!("base image{}", short_digest(&image.digest().to_string())), None);
            }
        }
        None => request.base.spec.glibc.iter().for_each(|glibc| add(format!("glibc {glibc}"), None)),
    }
    python
        .sources(request.platform)
        .iter()
        .filter_map(|source| source.state(lock))
        .for_each(|state| add(state, None));
    if let PythonInput::Lock(_, pylock) = &python.input {
        let built = set.pins.iter().filter(|pin| !pin.file.ends_with(".whl"));
        for pin in built.flat_map(|pin| pylock.sdists(&pin.name)).map(|file| file.pin) {
            add(format!("{}{}", pin.file, short_digest(&pin.sha256.iter().join(""))), None);
        }
    }
    if let Some(requirements) = python.requirements() {
        for required in requirements.all.iter().filter(|line| !line.is_constraint || set.has(line.name())) {
            required.summary.iter().for_each(|summary| add(summary.clone(), Some(&required.origin)));
        }
        requirements.options.iter().for_each(|(summary, origin)| add(summary.clone(), Some(origin)));
        let components = request.loaded.components();
        for (addon, release) in &request.releases {
            if components[addon].wheels.iter().any(|wheel| set.has(wheel)) {
                add(format!("{addon}={release}"), None);
            }
        }
        uv_settings(python).into_iter().for_each(|input| add(input, None));
    }
    inputs
}

/// The names of a package's wheels on the user's disk, and the content of the pinned one.
fn local_wheels(set: &PinSet, package: &str, request: &ImageRequest) -> Option<String> {
    let suits = |wheel: &&LocalWheel| {
        let platform = &wheel.name.platform;
        wheel.name.name == package && (platform == "any" || platform.contains(machine(request.platform)))
    };
    let wheels = request.python.as_ref()?.local_wheels.iter().filter(suits).collect_vec();
    let pinned = wheels.iter().find(|wheel| set.get(package).is_some_and(|pin| pin.file == wheel.name.file));
    let content = pinned.and_then(|wheel| wheel.sha256()).map(|sha256| short_digest(&sha256.to_string()));
    let names = wheels.iter().map(|wheel| &wheel.name.file).sorted().dedup().join(", ");
    (!wheels.is_empty()).then(|| names + &content.unwrap_or_default())
}

/// A digest of the settings beside the recipe that affect uv's choice of versions.
fn uv_settings(python: &PythonRequest) -> Option<String> {
    let read = |name| files::read_text(&python.folder.join(name), MAX_SETTINGS_BYTES).ok()?.parse().ok();
    let of_project = || toml::Table::get(&read("pyproject.toml")?, "tool")?.get("uv")?.as_table().cloned();
    let (file, settings): (_, toml::Table) = match read("uv.toml") {
        Some(settings) => ("uv.toml", settings),
        None => ("[tool.uv] of pyproject.toml", of_project()?),
    };
    let decides = |key: &str| UV_KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    let pip = settings.get("pip").and_then(toml::Value::as_table).into_iter().flatten();
    let deciding = settings.iter().chain(pip).filter(|(key, _)| decides(key));
    let text = deciding.map(|(key, value)| format!("{key} = {value}")).sorted().join("\n");
    (!text.is_empty()).then(|| format!("{file}{}", short_digest(&without_secrets(&text))))
}

/// Lists the requirements that the pins do not meet. Locks from 0.1.0 record no inputs, so this is their only
/// check.
fn unmet(set: &PinSet, python: &Version, request: &ImageRequest) -> Vec<String> {
    let Some(python_request) = request.python.as_deref() else { return Vec::new() };
    let (Some(requirements), Ok(markers)) =
        (python_request.requirements(), markers(python, request.platform))
    else {
        return Vec::new();
    };
    let is_met = |required: &&Required| {
        let Some(pin) = set.get(required.name()) else {
            return required.is_constraint || python_request.exclude.contains(required.name());
        };
        let is_allowed = match &required.requirement.version_or_url {
            Some(VersionOrUrl::VersionSpecifier(allowed)) => {
                pin.version.parse().is_ok_and(|version| allowed.contains(&version))
            }
            Some(VersionOrUrl::Url(_)) => python_request.address(&pin.file).is_some(),
            None => true,
        };
        is_allowed && (has_listed_hash(pin, required) || required.hashes.iter().any(|hash| hash.needs_file()))
    };
    let unmet = applicable(requirements, &markers).filter(|required| !is_met(required));
    let is_rebuilt = |wheel: &&LocalWheel| {
        set.get(&wheel.name.name)
            .is_some_and(|pin| pin.file == wheel.name.file && pin.sha256 != wheel.sha256())
    };
    let rebuilt = python_request.local_wheels.iter().unique_by(|wheel| &wheel.name.file).filter(is_rebuilt);
    let rebuilt = rebuilt.map(|wheel| format!("`{}` has changed", wheel.name.file));
    unmet.map(|required| format!("its pins do not meet {}", required.origin)).chain(rebuilt).collect()
}

fn without_digest(input: &str) -> &str {
    input.split(" #").next().unwrap_or_default()
}
