//! The checks of requirements and `exclude` that uv does not make as it resolves.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use pep508_rs::pep440_rs::Operator;
use pep508_rs::{MarkerEnvironment, VersionOrUrl};

use crate::model::Pin;
use crate::model::python::{Headers, Required, Requirements};
use crate::sources::wheels::metadata;
use crate::util::report;

/// The requirements and constraints whose markers hold in the image.
pub fn applicable<'a>(
    requirements: &'a Requirements,
    markers: &'a MarkerEnvironment,
) -> impl Iterator<Item = &'a Required> {
    requirements.all.iter().filter(|required| required.requirement.marker.evaluate(markers, &[]))
}

/// Checks a file against `--hash`, the hash in its address and `--require-hashes`.
/// `lines` are the requirements and constraints that name its package.
pub fn check_pin(
    pin: &Pin,
    lines: &[&Required],
    requirements: &Requirements,
    download: &dyn Fn() -> Result<PathBuf>,
) -> Result<()> {
    let Pin { name, version, file, .. } = pin;
    let sha256 = pin.sha256.iter().join("");
    for line in lines.iter().filter(|line| !has_listed_hash(pin, line)) {
        let mut is_listed = false;
        for hash in line.hashes.iter().filter(|hash| hash.needs_file()) {
            is_listed = is_listed || hash.matches_file(&download()?)?;
        }
        ensure!(
            is_listed,
            "{file} has the SHA-256 {sha256}, which is not among the hashes of {}; if you trust the file, add its hash",
            line.origin
        );
    }
    let is_hashed =
        lines.iter().any(|line| !line.hashes.is_empty()) && lines.iter().any(|line| is_exact(line));
    ensure!(
        is_hashed || !requirements.require_hashes,
        "with --require-hashes, every package needs `==` and a hash, and {name} lacks one; \
         if you trust the file, write `{name}=={version} --hash=sha256:{sha256}`"
    );
    Ok(())
}

/// Whether the line lists the pin's hash, or no hash at all.
pub fn has_listed_hash(pin: &Pin, line: &Required) -> bool {
    line.hashes.is_empty() || line.hashes.iter().any(|hash| hash.matches_pin(pin))
}

fn is_exact(line: &Required) -> bool {
    match &line.requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(all)) => {
            all.iter().any(|one| matches!(one.operator(), Operator::Equal | Operator::ExactEqual))
        }
        address => address.is_some(),
    }
}

pub fn extras_of(wheel: &Path) -> Result<Vec<String>> {
    Ok(Headers::parse(&metadata::read(wheel)?).all("Provides-Extra").map(str::to_owned).collect())
}

/// Reports an extra that the package lacks. Packages often drop extras, so only a misspelling or a missing GPU
/// extra is an error.
pub fn report_unknown_extra(extra: &str, pin: &Pin, line: &Required, known: &[String]) -> Result<()> {
    let fact = format!("{} {} has no extra `{extra}`, which {} asks for", pin.name, pin.version, line.origin);
    let listed = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    if let Some(meant) = misspelling_of(extra, known.iter().map(String::as_str)) {
        bail!("{fact}; did you mean `{meant}`? It has {listed}");
    }
    ensure!(
        !extra.contains("cuda") && !extra.contains("gpu"),
        "{fact}; remove it, or choose from its extras: {listed}"
    );
    report::warn(format_args!("{fact}; it has {listed}"));
    Ok(())
}

/// Reports excluded names that nothing needs. Another platform may need one, so only a misspelling is an
/// error.
pub fn check_exclude(exclude: &BTreeSet<String>, needed: &BTreeSet<String>) -> Result<()> {
    for name in exclude.difference(needed) {
        let fact = format!("`exclude` names {name}, which is not among the packages");
        match misspelling_of(name, needed.difference(exclude).map(String::as_str)) {
            Some(meant) => bail!("{fact}; did you mean {meant}? Correct the name, or remove it"),
            None => report::warn(fact),
        }
    }
    Ok(())
}

/// The known name that is one typo away from `name`, or two for a long name.
fn misspelling_of<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let max_typos = if name.len() < 10 { 1 } else { 2 };
    let (typos, nearest) =
        known.into_iter().map(|known| (strsim::damerau_levenshtein(name, known), known)).min()?;
    (typos <= max_typos).then_some(nearest)
}
