//! Chooses wheels for Python 2.7, whose ABI on Linux uv does not know. pip picks each wheel, and as in the last pip
//! for that Python, a choice is never traded for another package's sake.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use pep508_rs::VersionOrUrl;
use serde_json::{Value, json};

use super::checks::applicable;
use super::origin::wheel_download;
use super::stand_in::{self, StandIn};
use crate::model::Pin;
use crate::model::python::{
    Headers, Indexes, ProjectMetadata, PythonRequest, PythonTarget, Requirement, Requirements, WheelName,
};
use crate::net::Fetcher;
use crate::sources::wheels::{metadata, pip};

pub struct Chooser<'a> {
    pub request: &'a PythonRequest,
    pub target: &'a PythonTarget,
    pub fetcher: &'a Fetcher,
    pub indexes: &'a Indexes,
    /// The first that meets the requirements is taken in place of a wheel.
    pub stand_ins: Vec<&'a StandIn>,
    pub preferred: &'a [Pin],
}

pub enum Choice {
    /// The text of a pylock.toml, and the needed packages that are left out.
    Made(String, BTreeSet<String>),
    /// No wheel meets this requirement on this package.
    NoWheel(String, String),
}

impl Chooser<'_> {
    pub fn choose(&self, requirements: &Requirements, exclude: &BTreeSet<String>) -> Result<Choice> {
        let (mut pending, mut limits) = (VecDeque::new(), BTreeMap::<String, BTreeSet<String>>::new());
        let (mut chosen, mut left_out) = (BTreeMap::<String, (Pin, ProjectMetadata)>::new(), BTreeSet::new());
        for required in applicable(requirements, &self.target.markers) {
            let mut need = required.requirement.clone();
            if let Some(location) = required.location(&self.request.folder)? {
                let own = self.stand_ins.iter().find(|own| own.location.as_ref() == Some(&location.key));
                // The source is added in a later round, once its metadata is known.
                let Some(own) = own else {
                    left_out.insert(required.name().to_owned());
                    continue;
                };
                (need.name, need.version_or_url) = (own.metadata.name.parse()?, None);
            }
            limits.entry(need.name.to_string()).or_default().extend(specifiers(&need));
            pending.extend((!required.is_constraint).then_some(need));
        }
        let mut followed = BTreeSet::new();
        while let Some(need) = pending.pop_front() {
            let name = need.name.to_string();
            if exclude.contains(&name) || left_out.contains(&name) {
                left_out.insert(name);
                continue;
            }
            let limit = limits.entry(name.clone()).or_default();
            limit.extend(specifiers(&need));
            if chosen.get(&name).is_none_or(|(pin, _)| !allows(limit, &pin.version)) {
                let Some(found) = self.best(&need, limit)? else {
                    let line = format!("{name}{}", limit.iter().join(","));
                    return Ok(Choice::NoWheel(name, line));
                };
                chosen.insert(name.clone(), found);
            }
            let (pin, metadata) = &chosen[&name];
            if followed.insert((pin.file.clone(), need.extras.clone())) {
                let needs = metadata.needs_with(&need.extras).into_iter();
                pending.extend(needs.filter(|need| need.marker.evaluate(&self.target.markers, &[])));
            }
        }
        let package = |(Pin { name, file, size, sha256, .. }, _): &(Pin, _)| {
            let mut wheel = json!({ "name": file });
            if let Some((size, sha256)) = size.zip(*sha256) {
                (wheel["size"], wheel["hashes"]) = (size.into(), json!({ "sha256": sha256 }));
            }
            json!({ "name": name, "wheels": [wheel] })
        };
        let packages: Value = chosen.values().map(package).collect();
        Ok(Choice::Made(toml::to_string(&json!({ "lock-version": "1.0", "packages": packages }))?, left_out))
    }

    fn best(&self, need: &Requirement, limit: &BTreeSet<String>) -> Result<Option<(Pin, ProjectMetadata)>> {
        let (name, PythonTarget { python, platform, .. }) = (need.name.as_ref(), self.target);
        let stand_in = self.stand_ins.iter().find_map(|StandIn { metadata, .. }| {
            let version = metadata
                .version
                .as_ref()
                .filter(|version| metadata.name == name && allows(limit, version))?;
            let file = format!("{}-{version}{}", name.replace('-', "_"), stand_in::SUFFIX);
            Some((Pin::new(name, version, &file), metadata.clone()))
        });
        let (file, fetched) = match &need.version_or_url {
            Some(VersionOrUrl::Url(url)) => {
                let file =
                    percent_encoding::percent_decode_str(url.path().rsplit('/').next().unwrap_or_default());
                let pin = Pin::new(name, "", &file.decode_utf8_lossy());
                let download = wheel_download(&pin, python, *platform, Some(self.request));
                (pin.file, self.fetcher.fetch_unpinned(&[download])?.remove(0))
            }
            _ if stand_in.is_some() => return Ok(stand_in),
            _ => {
                let ask = |versions: String| {
                    pip::best(
                        self.fetcher,
                        &format!("{name}{versions}"),
                        self.indexes,
                        &python.to_string(),
                        *platform,
                    )
                };
                let preferred =
                    self.preferred.iter().find(|pin| pin.name == name && allows(limit, &pin.version));
                match preferred
                    .and_then(|pin| ask(format!("=={}", pin.version)).ok())
                    .map_or_else(|| ask(limit.iter().join(",")), Ok)
                {
                    Ok(found) => found,
                    Err(error) if pip::found_no_wheel(&error) => return Ok(None),
                    Err(error) => bail!(error),
                }
            }
        };
        let metadata = Headers::parse(&metadata::read(&fetched.path)?)
            .project()
            .with_context(|| format!("cannot read {file}"))?;
        Ok(Some((fetched.complete_pin(&Pin::new(name, WheelName::parse(&file)?.version, &file)), metadata)))
    }
}

fn specifiers(need: &Requirement) -> Vec<String> {
    match &need.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(all)) => all.iter().map(ToString::to_string).collect(),
        _ => Vec::new(),
    }
}

fn allows(limit: &BTreeSet<String>, version: &str) -> bool {
    let allowed = limit.iter().join(",").parse::<pep508_rs::pep440_rs::VersionSpecifiers>();
    allowed.ok().zip(version.parse().ok()).is_some_and(|(allowed, version)| allowed.contains(&version))
}
