//! Follows dependencies as `apt-get install --no-install-recommends` would, with no backtracking.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::index::{Index, IndexEntry, Relation};
use crate::model::{COMPILER, Pin, PinSet, Version};
use crate::util::text;

/// This name stands for every package that is marked essential.
const ESSENTIAL: &str = "?essential";

/// Pins each group of names with its dependencies, keeping the pins of `locked`. Each group is resolved
/// before the next, so a lower layer never depends on a higher one.
pub fn solve<'a>(
    groups: impl IntoIterator<Item = &'a [String]>,
    available: &Index,
    installed: &Index,
    locked: &PinSet,
) -> Result<PinSet> {
    let (chosen, without_file, pending) = Default::default();
    let mut solver = Solver { available, installed, locked, chosen, without_file, pending };
    for names in groups {
        names.iter().try_for_each(|name| solver.request(name))?;
        solver.meet_pending()?;
    }
    let with_sorted_needs = |pin: Pin| {
        let needs = pin.needs.iter().filter(|need| **need != pin.name).sorted().dedup().cloned().collect();
        Pin { needs, ..pin }
    };
    Ok(PinSet {
        without_file: solver.without_file,
        ..PinSet::of(solver.chosen.into_values().map(with_sorted_needs).collect())
    })
}

struct Solver<'a> {
    available: &'a Index,
    installed: &'a Index,
    locked: &'a PinSet,
    chosen: BTreeMap<String, Pin>,
    without_file: BTreeMap<String, Vec<String>>,
    /// The dependencies still to meet, each with its dependent. Dependencies with alternatives come last,
    /// because a package that is needed anyway may meet them.
    pending: VecDeque<(String, Vec<Relation>)>,
}

impl<'a> Solver<'a> {
    fn request(&mut self, name: &str) -> Result<()> {
        let relation = Relation::of_request(name);
        if self.has(name) || self.choose_locked(name) {
            return Ok(());
        }
        let stands_for = if relation.name != name {
            self.choose_version(&relation)?
        } else if self.is_installed(&relation) && !self.has_newer_offer(name) {
            Vec::new()
        } else if let Some(package) = self.available.best(&relation) {
            return self.choose(package);
        } else if name == ESSENTIAL {
            let essential = self.available.all().filter(|package| package.essential);
            essential.map(|package| package.pin.name.clone()).sorted().collect()
        } else if let Some(max) = name.strip_prefix(COMPILER).and_then(|max| max.strip_prefix('-')) {
            Vec::from_iter(self.compiler(&max.parse()?))
        } else {
            vec![self.only_provider(&relation)?]
        };
        self.without_file.insert(name.to_owned(), stands_for.iter().dedup().cloned().collect());
        stands_for.iter().try_for_each(|name| self.request(name))
    }

    /// Meets a request for a certain version, and returns the package's name unless it is installed.
    fn choose_version(&mut self, relation: &Relation) -> Result<Vec<String>> {
        let name = &relation.name;
        match (self.fixed_pin(name), self.available.best(relation)) {
            (Some(pin), _) => ensure!(
                relation.accepts(&pin.version),
                "`packages` asks for {relation}, but {name} {} is pinned or needed; try `cudaimg lock --update`",
                pin.version
            ),
            _ if self.installed.best(relation).is_some() => return Ok(Vec::new()),
            (None, Some(package)) => self.choose(package)?,
            (None, None) => {
                let versions = self.available.all().filter(|package| package.pin.name == *name);
                let versions = versions.map(|package| package.pin.version.clone()).collect();
                bail!("the archive has no {relation}; its versions of {name} are {}", text::listed(&versions))
            }
        }
        Ok(vec![name.clone()])
    }

    /// Whether a third party has a newer version of an installed package, which apt installs if it is named.
    fn has_newer_offer(&self, name: &str) -> bool {
        let old = self.installed.best(&Relation::any(name));
        let new = old.and_then(|old| self.available.best(&Relation::newer_than(&old.pin)));
        new.is_some_and(|new| new.pin.repository.is_some() && new.is_automatic)
    }

    /// Chooses the default `g++` if it is no newer than `max`, else the newest `g++-N` that is. Installed
    /// compilers come first.
    fn compiler(&self, max: &Version) -> Option<String> {
        let both = [self.installed, self.available];
        let default = both.iter().find_map(|index| index.best(&Relation::any("g++")));
        // The package's version looks like 4:12.2.0-3.
        let version =
            default.and_then(|gcc| gcc.pin.version.rsplit(':').next()?.split(['-', '~', '+']).next());
        if version.and_then(|version| version.parse::<Version>().ok()).is_some_and(|gcc| gcc.is_within(max)) {
            return Some("g++".into());
        }
        let versioned = both.iter().find_map(|index| {
            let versions =
                index.all().filter_map(|gcc| gcc.pin.name.strip_prefix("g++-")?.parse::<Version>().ok());
            versions.filter(|version| version.is_within(max)).max()
        });
        versioned.map(|version| format!("g++-{version}"))
    }

    fn only_provider(&self, relation: &Relation) -> Result<String> {
        let names = self.available.providers(relation).into_iter().map(|p| p.pin.name.clone()).collect_vec();
        match names.as_slice() {
            [only] => Ok(only.clone()),
            [] => {
                let distance =
                    |other: &&str| strsim::damerau_levenshtein(&relation.name.to_lowercase(), other);
                let known = self.available.all().map(|package| package.pin.name.as_str());
                let nearest =
                    known.min_by_key(|other| (distance(other), *other)).filter(|n| distance(n) <= 2);
                let hint = nearest.map(|nearest| format!("; did you mean `{nearest}`?"));
                bail!("the archive has no package `{relation}`{}", hint.unwrap_or_default())
            }
            _ => bail!("`{relation}` is a virtual package; name one of {}", names.join(", ")),
        }
    }

    fn meet_pending(&mut self) -> Result<()> {
        while let Some((dependent, alternatives)) = self.pending.pop_front() {
            if !alternatives.iter().any(|relation| self.is_installed(relation)) {
                let name = self.meet(&dependent, &alternatives)?;
                self.chosen.entry(dependent).and_modify(|pin| pin.needs.push(name));
            }
        }
        Ok(())
    }

    /// Meets a dependency with a package that is chosen already, else with the first available. Returns the
    /// package's name.
    fn meet(&mut self, dependent: &str, alternatives: &[Relation]) -> Result<String> {
        let candidates = alternatives.iter().flat_map(|relation| self.candidates(relation)).collect_vec();
        if let Some((name, _)) = candidates.iter().find(|(name, _)| self.chosen.contains_key(name)) {
            return Ok(name.clone());
        }
        let fits = |(_, package): &&(String, Option<&IndexEntry>)| {
            package.is_none_or(|package| !self.is_in_conflict(package))
        };
        let Some((name, package)) = candidates.iter().find(fits).or(candidates.first()).cloned() else {
            let needs = format!("{dependent} needs {}", alternatives.iter().join(" | "));
            match alternatives.iter().find_map(|relation| self.fixed_pin(&relation.name)) {
                Some(Pin { name, version, .. }) if self.locked.has(name) => {
                    bail!("{needs}, but the lock has {name} {version}; `cudaimg lock --update` moves it")
                }
                Some(Pin { name, version, .. }) => bail!("{needs}, but {name} {version} is needed too"),
                None => bail!("{needs}, which the archive does not have"),
            }
        };
        match package {
            Some(package) => self.choose(package)?,
            None => drop(self.choose_locked(&name)),
        }
        Ok(name)
    }

    /// The packages that would meet `relation`, best first. A package with a fixed version has no index
    /// entry.
    fn candidates(&self, relation: &Relation) -> Vec<(String, Option<&'a IndexEntry>)> {
        let itself = match self.fixed_pin(&relation.name) {
            Some(pin) => relation.accepts(&pin.version).then(|| (pin.name.clone(), None)),
            None => self.available.best(relation).map(|package| (relation.name.clone(), Some(package))),
        };
        let providers = self.available.providers(relation).into_iter().sorted_by_key(|p| p.priority);
        let providers =
            providers.map(|p| (p.pin.name.clone(), self.fixed_pin(&p.pin.name).is_none().then_some(p)));
        itself.into_iter().chain(providers).collect()
    }

    fn is_in_conflict(&self, package: &IndexEntry) -> bool {
        let chosen = self.chosen.values().filter_map(|pin| self.available.exactly(pin));
        chosen.chain(self.installed.all()).any(|other| package.conflicts_with(other))
    }

    fn fixed_pin(&self, name: &str) -> Option<&Pin> {
        self.chosen.get(name).or_else(|| self.locked.get(name).filter(|_| !self.has(name)))
    }

    fn has(&self, name: &str) -> bool {
        self.chosen.contains_key(name) || self.without_file.contains_key(name)
    }

    fn is_installed(&self, relation: &Relation) -> bool {
        self.installed.best(relation).is_some() || !self.installed.providers(relation).is_empty()
    }

    /// Chooses the earlier lock's pin with its dependencies, and returns whether the lock has the name.
    fn choose_locked(&mut self, name: &str) -> bool {
        let mut waiting = vec![name];
        while let Some(name) = waiting.pop() {
            if self.has(name) {
                continue;
            }
            if let Some(pin) = self.locked.get(name) {
                self.chosen.insert(pin.name.clone(), pin.clone());
                waiting.extend(pin.needs.iter().map(String::as_str));
            } else if let Some(needs) = self.locked.without_file.get(name) {
                self.without_file.insert(name.to_owned(), needs.clone());
                waiting.extend(needs.iter().map(String::as_str));
            }
        }
        self.locked.has(name)
    }

    fn choose(&mut self, package: &IndexEntry) -> Result<()> {
        let pin = &package.pin;
        ensure!(
            !pin.file.is_empty() && pin.sha256.is_some() && pin.size.is_some(),
            "the archive gives no file, size or SHA-256 for {}",
            pin.name
        );
        ensure!(!pin.file.split('/').contains(&".."), "the file of {} lies outside its archive", pin.name);
        self.without_file.remove(&pin.name);
        self.chosen.insert(pin.name.clone(), pin.clone());
        let mut dependencies = package.depends()?;
        dependencies.extend(self.upgrades_along_with(pin)?);
        dependencies.extend(self.upgrades_out_of_conflict(package));
        for alternatives in dependencies {
            match alternatives.as_slice() {
                [only] if self.available.best(only).is_some() => {
                    self.pending.push_front((pin.name.clone(), alternatives));
                }
                _ => self.pending.push_back((pin.name.clone(), alternatives)),
            }
        }
        Ok(())
    }

    /// Upgrades the base image's packages that conflict with `package`, where a newer version does not.
    fn upgrades_out_of_conflict(&self, package: &IndexEntry) -> Vec<Vec<Relation>> {
        let broken =
            self.installed.all().filter(|old| package.conflicts_with(old)).sorted_by_key(|old| &old.pin.name);
        let newer = broken.map(|old| Relation::newer_than(&old.pin));
        newer
            .filter(|newer| self.available.best(newer).is_some_and(|new| !package.conflicts_with(new)))
            .map(|newer| vec![newer])
            .collect()
    }

    /// Upgrades the base image's packages that depend on the version which `pin` replaces.
    fn upgrades_along_with(&self, pin: &Pin) -> Result<Vec<Vec<Relation>>> {
        let mut upgrades = Vec::new();
        if self.installed.best(&Relation::any(&pin.name)).is_none() {
            return Ok(upgrades);
        }
        let is_broken = |alternatives: &Vec<Relation>| {
            alternatives.iter().all(|relation| relation.name == pin.name && !relation.accepts(&pin.version))
        };
        for package in self.installed.all().sorted_by_key(|package| &package.pin.name) {
            if package.depends()?.iter().any(is_broken) {
                upgrades.push(vec![Relation::newer_than(&package.pin)]);
            }
        }
        Ok(upgrades)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Sha256;
    use crate::sources::debian::index::first_conflict;
    use crate::util::seeded;

    /// Each entry is `name version`, then `; Field: value` for each further field.
    fn index(entries: &[impl AsRef<str>]) -> Index {
        let stanza = |entry: &str| {
            let fields = entry.replacen(' ', "\nVersion: ", 1).replace("; ", "\n");
            format!("Package: {fields}\nFilename: pool/a.deb\nSize: 1\nSHA256: {}\n", Sha256::of(entry))
        };
        let mut index = Index::default();
        index.add_packages(&entries.iter().map(|entry| stanza(entry.as_ref())).join("\n")).unwrap();
        index
    }

    fn pins(name: &str, available: &[&str], installed: &[&str], locked: &PinSet) -> Result<PinSet> {
        solve([[name.to_owned()].as_slice()], &index(available), &index(installed), locked)
    }

    fn solved(name: &str, available: &[&str], installed: &[&str]) -> String {
        let listed =
            |set: PinSet| set.lines().iter().map(|pin| format!("{}={}", pin.name, pin.version)).join(" ");
        pins(name, available, installed, PinSet::EMPTY).map_or_else(|error| error.to_string(), listed)
    }

    #[test]
    fn a_choice_is_met_by_what_is_needed_anyway() {
        assert_eq!(
            solved("a", &["a 1; Depends: b | c, d", "b 1", "c 1", "d 1; Depends: c"], &[]),
            "a=1 c=1 d=1"
        );
        assert_eq!(solved("a", &["a 1; Depends: gone | b (<< 3)", "b 1", "b 2", "b 3"], &[]), "a=1 b=2");
    }

    #[test]
    fn a_virtual_package_needs_one_provider_or_a_choice() {
        let awks =
            ["gawk 1; Provides: awk", "mawk 1; Provides: awk; Priority: required", "a 1; Depends: awk"];
        assert_eq!(solved("a", &awks, &[]), "a=1 mawk=1");
        assert_eq!(solved("awk", &awks[..1], &[]), "awk= gawk=1");
        assert_eq!(solved("awk", &awks, &[]), "`awk` is a virtual package; name one of gawk, mawk");
    }

    #[test]
    fn the_images_packages_move_only_when_they_must() {
        let available =
            ["a 1; Depends: libc (>= 1)", "b 1; Depends: libc (= 2)", "libc 2", "bin 2; Depends: libc (= 2)"];
        let installed = ["libc 1", "bin 1; Depends: libc (= 1)"];
        assert_eq!(solved("a", &available, &installed), "a=1");
        assert_eq!(solved("b", &available, &installed), "b=1 bin=2 libc=2");
    }

    #[test]
    fn a_conflict_is_avoided_by_another_choice_or_an_upgrade() {
        assert_eq!(solved("a", &["a 1; Depends: b | c; Conflicts: b", "b 1", "c 1"], &[]), "a=1 c=1");
        assert_eq!(solved("a", &["a 1; Breaks: b (<< 2)", "b 2"], &["b 1"]), "a=1 b=2");
    }

    #[test]
    fn conflicts_count_by_name_version_and_what_is_provided() {
        let conflict = |added: &[&str], installed: &[&str]| {
            let (added, installed) = (index(added), index(installed));
            first_conflict(&added.all().collect_vec(), &installed).is_some()
        };
        assert!(conflict(&["a 1; Provides: mta; Conflicts: mta", "b 1; Provides: mta"], &[]));
        assert!(conflict(&["a 1"], &["b 1; Breaks: a (<< 1:0)"]));
        assert!(!conflict(
            &["a 1; Provides: mta; Conflicts: mta, b:i386, c (<< 1), d", "b 1", "c 1"],
            &["dd 1"]
        ));
        assert!(!conflict(&["a 1; Breaks: b (<< 2)", "b 2"], &["b 1"]));
    }

    #[test]
    fn what_cannot_be_met_is_named() {
        assert_eq!(
            solved("cmkae", &["cmake 1"], &[]),
            "the archive has no package `cmkae`; did you mean `cmake`?"
        );
        assert_eq!(solved("a", &["a 1; Depends: b"], &[]), "a needs b, which the archive does not have");
        let locked = pins("b", &["b 1"], &[], PinSet::EMPTY).unwrap();
        let failure = pins("a", &["a 1; Depends: b (>= 2)", "b 2"], &[], &locked).unwrap_err().to_string();
        assert_eq!(failure, "a needs b (>= 2), but the lock has b 1; `cudaimg lock --update` moves it");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_graph_gives_a_closed_set_that_then_stays(
            graph in prop::collection::vec(prop::collection::vec((0..8_usize, 0..8_usize), 0..3), 8),
        ) {
            let entry = |(number, depends): (usize, &Vec<(usize, usize)>)| {
                format!("p{number} 1; Depends: {}", depends.iter().map(|(a, b)| format!("p{a} | p{b}")).join(","))
            };
            let available = index(&graph.iter().enumerate().map(entry).collect_vec());
            let solve = |locked: &PinSet| solve([["p0".to_owned()].as_slice()], &available, &Index::default(), locked);
            let pins = solve(PinSet::EMPTY).unwrap();
            let has = |number: &usize| pins.has(&format!("p{number}"));
            prop_assert!(has(&0));
            for (_, depends) in graph.iter().enumerate().filter(|(number, _)| has(number)) {
                prop_assert!(depends.iter().all(|(a, b)| has(a) || has(b)));
            }
            prop_assert_eq!(&solve(&pins).unwrap(), &pins);
        }
    }
}
