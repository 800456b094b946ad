//! Resolving through pip. It judges markers by this machine, so its answer is held to the image's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use pep508_rs::VersionOrUrl;

use super::question::{Question, pass_file};
use crate::model::python::Headers;
use crate::model::python::{OfferedWheel, Requirement, WheelName};
use crate::model::{Pin, Sha256};
use crate::net::{Checked, DownloadProgress};
use crate::sources::wheels::{metadata, pip};

const MAX_ROUNDS: usize = 5;

type Downloaded = BTreeMap<String, (WheelName, PathBuf)>;

/// The wheel of each package. All are downloaded, and stay in the cache. `scratch` is an empty folder.
pub fn resolve(question: &Question, scratch: &Path) -> Result<Vec<Vec<OfferedWheel>>> {
    let mut asked = question.packages();
    if asked.is_empty() {
        return Ok(Vec::new());
    }
    for _ in 0..MAX_ROUNDS {
        let downloaded = download(question, &asked, scratch)?;
        let (needed, unmet) = follow(question, &downloaded)?;
        if unmet.is_empty() {
            return needed.iter().map(|name| Ok(vec![keep(question, &downloaded[name])?])).collect();
        }
        asked.extend(unmet);
    }
    bail!("pip finds no set of wheels for {}, which differs from this machine; install uv", question.target)
}

/// pip has no preferences, so they are tried as constraints: all, then the toolkit's, then none.
fn download(question: &Question, asked: &[Requirement], scratch: &Path) -> Result<Downloaded> {
    let (Question { target, preferred, .. }, wheels) = (question, scratch.join("wheels"));
    let attempt = |preferred: &[&Pin]| {
        let exact = preferred.iter().map(|pin| format!("{}=={}", pin.name, pin.version));
        let constraints = question.constraints().iter().map(Requirement::to_string).chain(exact).join("\n");
        pip::download_with(scratch, &DownloadProgress::hidden(), |pip| {
            pip.arg(format!("--python-version={}", target.python)).arg("--dest").arg(&wheels);
            pip.args(pip::platform_options(target.platform, target.glibc.minor()));
            pip.args(question.requirements.allows_prereleases.then_some("--pre"));
            pass_file(pip.arg("--constraint"), scratch, &constraints)?;
            pass_file(pip.arg("--requirement"), scratch, &question.text(asked))
        })
    };
    let tiers = (1..=preferred.len()).rev().map(|count| preferred[..count].iter().flatten());
    let tiers = tiers.map(|pins| pins.unique_by(|pin| &pin.name).collect_vec());
    if !tiers.dedup().any(|pins| !pins.is_empty() && attempt(&pins).is_ok()) {
        attempt(&[]).map_err(|error| question.refusal("pip", error))?;
    }

    let mut files = Vec::new();
    for file in fs_err::read_dir(&wheels)? {
        let file = file?;
        files.push((
            file.metadata()?.modified()?,
            WheelName::parse(&file.file_name().to_string_lossy())?,
            file.path(),
        ));
    }
    // A later round's choice replaces an earlier one's.
    files.sort_by_key(|(time, ..)| *time);
    Ok(files.into_iter().map(|(_, wheel, path)| (wheel.name.clone(), (wheel, path))).collect())
}

/// The packages that the image needs of those downloaded, and the requirements that none of them meets.
fn follow(question: &Question, downloaded: &Downloaded) -> Result<(BTreeSet<String>, Vec<Requirement>)> {
    let (mut waiting, mut followed, mut unmet) = (question.packages(), BTreeSet::new(), Vec::new());
    while let Some(wanted) = waiting.pop() {
        let meets = |(wheel, _): &&(WheelName, PathBuf)| match &wanted.version_or_url {
            Some(VersionOrUrl::VersionSpecifier(versions)) => versions.contains(&wheel.version),
            _ => true,
        };
        let Some((wheel, path)) = downloaded.get(wanted.name.as_ref()).filter(meets) else {
            unmet.push(Requirement { marker: Default::default(), ..wanted });
            continue;
        };
        for extra in wanted.extras.iter().cloned().map(Some).chain([None]) {
            if followed.insert((wheel.name.clone(), extra.clone())) {
                let needs = metadata::read(path).and_then(|text| Headers::parse(&text).needs());
                let needs = needs.with_context(|| format!("cannot read what {} needs", wheel.file))?;
                let applies =
                    |need: &Requirement| need.marker.evaluate(&question.target.markers, extra.as_slice());
                waiting.extend(needs.into_iter().filter(applies));
            }
        }
    }
    Ok((followed.into_iter().map(|(name, _)| name).collect(), unmet))
}

fn keep(question: &Question, (wheel, path): &(WheelName, PathBuf)) -> Result<OfferedWheel> {
    let (sha256, size) = Sha256::of_file(path)?;
    let file = question.fetcher.keep(Checked { path: path.clone(), sha256, size })?;
    Ok(OfferedWheel {
        pin: file.completing(&Pin::new(&wheel.name, &wheel.version, &wheel.file)),
        address: None,
    })
}
