//! Reads from uv's log where the lack of a wheel has changed its choice. pip would build such a package from source.

use itertools::Itertools;

use crate::model::python::Pylock;
use crate::net::ClientError;
use crate::util::pattern;

/// uv searches again for each older version, so only the first searches for a package are of interest.
const MAX_SEARCHES: usize = 3;

/// A package that stays at an old version, because its best version needs a package with no wheel.
pub struct HeldBack {
    pub name: String,
    pub best: String,
    pub chosen: String,
    /// The package that `best` needs, and that is published only as source code.
    pub source_only: String,
    /// The log of the attempt with the best version.
    pub log: String,
}

/// `attempt` resolves with one more requirement, and returns the failure.
pub fn held_back(pylock: &Pylock, log: &str, attempt: impl Fn(&str) -> Option<ClientError>) -> Vec<HeldBack> {
    let tried = log.lines().filter_map(selection).into_group_map();
    let check = |name: String| {
        let versions = tried.get(name.as_str())?;
        let (best, chosen) = (versions.first()?.to_string(), versions.last()?.to_string());
        if best == chosen {
            return None;
        }
        let ClientError(log) = attempt(&format!("{name}=={best}"))?;
        Some(HeldBack { source_only: without_wheel(&log).first()?.0.to_string(), name, best, chosen, log })
    };
    pylock.names().into_iter().filter_map(check).collect()
}

/// The packages that have no wheel, according to uv's error message.
pub fn source_only(log: &str) -> Vec<&str> {
    log.split("Wheels are required for `").skip(1).filter_map(|rest| rest.split('`').next()).collect()
}

/// The searches of a failed run that found no wheel at all.
pub fn without_wheel(log: &str) -> Vec<(&str, String)> {
    let (selected, named) = (log.lines().filter_map(selection).into_group_map(), source_only(log));
    let mut searches = passed_over(log);
    searches.retain(|(name, _)| !selected.contains_key(name) || named.contains(name));
    searches
}

/// The searches in which the best version had no wheel, each as a package and a requirement for that version.
pub fn passed_over(log: &str) -> Vec<(&str, String)> {
    // A package at an address has an `@`, and must not be looked for in an index.
    pattern!(SEARCH = r"Searching for a compatible version of ([a-z0-9-]+)[^@]* \(([^()]*)\)$");
    // uv writes `1.0+` for the version above all local versions of 1.0.
    pattern!(UP_TO_LOCAL = r"<=?([^,+]+)\+(,|$)");
    pattern!(ABOVE_LOCAL = r">=?([^,+]+)\+(,|$)");
    let mut searches = Vec::<(&str, String)>::new();
    for (line, next) in log.lines().chain([""]).tuple_windows() {
        let Some((_, [name, range])) = SEARCH.captures(line).map(|found| found.extract()) else { continue };
        let is_found = selection(next).is_some_and(|(selected, _)| selected == name);
        for part in range.rsplit(" | ").filter(|_| !is_found) {
            let part = UP_TO_LOCAL.replace(part.trim_start_matches('*'), "<=$1$2");
            if searches.iter().filter(|(other, _)| *other == name).count() < MAX_SEARCHES {
                searches.push((name, format!("{name}{}", ABOVE_LOCAL.replace(&part, ">$1$2"))));
            }
        }
    }
    searches
}

fn selection(line: &str) -> Option<(&str, &str)> {
    line.split_once("Selecting: ")?.1.split(' ').next()?.split_once("==")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_that_selects_nothing_becomes_a_requirement() {
        let log = "DEBUG Searching for a compatible version of a (*)\n\
            DEBUG Selecting: a==1 [compatible] (a-1-py3-none-any.whl)\n\
            DEBUG Searching for a compatible version of own @ file:///own-1-py3-none-any.whl (*)\n\
            DEBUG Searching for a compatible version of old (*)\n\
            DEBUG Searching for a compatible version of old (<2)\n\
            DEBUG Selecting: old==1 [compatible] (old-1-py3-none-any.whl)\n\
            DEBUG Searching for a compatible version of b[gpu] (>=1.0, <1.0+ | >1.1+, <2.0+cu1)";
        let lines = |searches: Vec<(&str, String)>| searches.into_iter().map(|(_, line)| line).join("; ");
        assert_eq!(lines(passed_over(log)), "old; b>1.1, <2.0+cu1; b>=1.0, <=1.0");
        assert_eq!(lines(without_wheel(log)), "b>1.1, <2.0+cu1; b>=1.0, <=1.0");
    }
}
