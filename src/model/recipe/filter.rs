//! Chooses recipes by name, major version or range.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::load::{self, LoadedRecipe};
use crate::model::version::Version;
use crate::util::Exit;

/// Longer operators come first, because the shorter ones are their prefixes.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    (">=", &[Greater, Equal]),
    ("<=", &[Less, Equal]),
    ("!=", &[Less, Greater]),
    ("==", &[Equal]),
    (">", &[Greater]),
    ("<", &[Less]),
    ("=", &[Equal]),
];

#[derive(Default)]
pub struct Filter {
    /// The recipes that are named outright.
    pub names: Vec<String>,
    majors: Vec<u32>,
    bounds: Vec<(&'static [Ordering], Version)>,
}

/// The recipes that `words` name, plus the shipped ones that match every range; oldest first.
pub fn recipes(words: &[String]) -> Result<Vec<LoadedRecipe>> {
    let filter = Filter::parse(words)?;
    let mut chosen: Vec<_> = filter.names.iter().map(|name| load::load(name)).collect::<Result<_>>()?;
    if filter.names.is_empty() || !filter.majors.is_empty() || !filter.bounds.is_empty() {
        chosen.extend(load::shipped()?.into_iter().filter(|loaded| filter.matches(&loaded.version)));
    }
    ensure!(!chosen.is_empty(), "no version matches `{}`; `cudaimg list` shows them", words.join(" "));
    chosen.sort_by(|a, b| a.version.cmp(&b.version));
    Ok(chosen.into_iter().unique_by(|loaded| loaded.name.clone()).collect())
}

/// Like `recipes`, but with `file` the result is that recipe on each of the versions.
pub fn recipes_on(words: &[String], file: Option<&str>) -> Result<Vec<LoadedRecipe>> {
    let on_version = |version: LoadedRecipe| {
        let Some(file) = file else { return Ok(version) };
        let message = format!("{} is a recipe of its own; with {file}, name only versions", version.name);
        ensure!(version.path.is_none(), Exit::Usage(message));
        fs_err::metadata(file).context("cannot read the recipe")?;
        load::load(&format!("{file}@{}", version.name))
    };
    recipes(words)?.into_iter().map(on_version).collect()
}

impl Filter {
    pub fn parse(words: &[String]) -> Result<Self> {
        let mut filter = Self::default();
        let (files, others): (Vec<_>, Vec<_>) = words.iter().partition(|word| Path::new(word).is_file());
        filter.names.extend(files.into_iter().cloned());
        let others = others.into_iter().join(" ").replace(',', " ");
        let mut terms = others.split_whitespace();
        while let Some(term) = terms.next() {
            let bound =
                OPERATORS.iter().find_map(|(sign, allowed)| Some((*allowed, term.strip_prefix(sign)?)));
            if let Some((allowed, version)) = bound {
                let version = if version.is_empty() { terms.next().unwrap_or_default() } else { version };
                let wrong = |error| Exit::Usage(format!("`{term}` is not a range such as '>=9.1': {error}"));
                filter.bounds.push((allowed, version.parse().map_err(wrong)?));
            } else if let Ok(major) = term.trim_end_matches(".x").trim_end_matches(".*").parse() {
                filter.majors.push(major);
            } else {
                filter.names.push(term.into());
            }
        }
        Ok(filter)
    }

    /// A bound includes its updates: 9.1.85 is `<=9.1`, and 12.9 is not `>12`.
    fn matches(&self, version: &Version) -> bool {
        let order = |bound: &Version| if version.starts_with(bound) { Equal } else { version.cmp(bound) };
        (self.majors.is_empty() || self.majors.contains(&version.major()))
            && self.bounds.iter().all(|(allowed, bound)| allowed.contains(&order(bound)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_cover_whole_series() {
        let versions = ["4.2.9", "9.0.176", "9.1.85", "10.0.130", "12.9.1", "12.10.0", "13.0.2"];
        for (words, expected) in [
            (">=9.1", "9.1.85 10.0.130 12.9.1 12.10.0 13.0.2"),
            ("<=9.1", "4.2.9 9.0.176 9.1.85"),
            ("> 9.1, < 13", "10.0.130 12.9.1 12.10.0"),
            (">12", "13.0.2"),
            ("9 12.x !=12.9", "9.0.176 9.1.85 12.10.0"),
        ] {
            let filter = Filter::parse(&[words.into()]).unwrap();
            let mut admitted = versions.iter().filter(|version| filter.matches(&version.parse().unwrap()));
            assert_eq!(admitted.join(" "), expected, "{words}");
        }
    }
}
