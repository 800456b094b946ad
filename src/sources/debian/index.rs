//! Lists of packages: an archive's `Packages`, and dpkg's `status`.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use deb_version::compare_versions;
use deb822_fast::borrowed::{BorrowedParagraph, iter_paragraphs_borrowed};
use itertools::Itertools;

use crate::model::Pin;

const PRIORITIES: [&str; 4] = ["required", "important", "standard", "optional"];

#[derive(Clone, Debug)]
pub struct IndexEntry {
    pub pin: Pin,
    pub architecture: String,
    /// Whether the entry wins over a lower version. A backport is taken only where nothing else will do.
    pub is_automatic: bool,
    pub essential: bool,
    /// The position in `PRIORITIES`; a lower one is more important.
    pub priority: usize,
    /// `Pre-Depends` and `Depends`, which are parsed only for the few chosen packages.
    depends: String,
    /// The length of the `Pre-Depends` at the start of `depends`.
    pre_depends_length: usize,
    /// `Conflicts` and `Breaks`.
    conflicts: String,
    provides: Vec<Relation>,
}

/// A package's name, with an optional bound on its version.
#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub name: String,
    bound: Option<(String, String)>,
}

#[derive(Default)]
pub struct Index {
    by_name: HashMap<String, Vec<IndexEntry>>,
    providers: HashMap<String, BTreeSet<String>>,
}

impl Index {
    pub fn add_packages(&mut self, text: &str) -> Result<()> {
        IndexEntry::parse_list(text)?.into_iter().for_each(|package| self.add(package));
        Ok(())
    }

    pub fn add_status(&mut self, text: &str, architecture: &str) -> Result<()> {
        for fields in iter_paragraphs_borrowed(text) {
            let fields = fields?;
            let status = field(&fields, "Status");
            let is_present = !status.ends_with("not-installed") && !status.ends_with("config-files");
            if is_present && ["", "all", architecture].contains(&field(&fields, "Architecture").as_str()) {
                self.add(IndexEntry::parse(&fields)?);
            }
        }
        Ok(())
    }

    pub fn add(&mut self, package: IndexEntry) {
        for provided in &package.provides {
            self.providers.entry(provided.name.clone()).or_default().insert(package.pin.name.clone());
        }
        self.by_name.entry(package.pin.name.clone()).or_default().push(package);
    }

    pub fn retain(&mut self, keep: impl Fn(&Pin) -> bool) {
        self.by_name.values_mut().for_each(|versions| versions.retain(|package| keep(&package.pin)));
    }

    pub fn all(&self) -> impl Iterator<Item = &IndexEntry> {
        self.by_name.values().flatten()
    }

    pub fn exactly(&self, pin: &Pin) -> Option<&IndexEntry> {
        self.by_name.get(&pin.name)?.iter().find(|package| package.pin.version == pin.version)
    }

    /// The highest version that meets the relation. Providers do not count.
    pub fn best(&self, relation: &Relation) -> Option<&IndexEntry> {
        let versions = self.by_name.get(&relation.name)?.iter();
        versions.filter(|package| relation.accepts(&package.pin.version)).max_by(|one, other| {
            one.is_automatic
                .cmp(&other.is_automatic)
                .then_with(|| compare_versions(&one.pin.version, &other.pin.version))
        })
    }

    /// The packages that provide `relation`, sorted by name.
    pub fn providers(&self, relation: &Relation) -> Vec<&IndexEntry> {
        let names = self.providers.get(&relation.name).into_iter().flatten();
        names.filter_map(|name| self.best(&Relation::any(name))).filter(|p| p.provides(relation)).collect()
    }
}

impl IndexEntry {
    /// Reads a `Packages` file.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        let entries = iter_paragraphs_borrowed(text).map(|fields| {
            let fields = fields?;
            let mut package = Self::parse(&fields)?;
            let pin = &mut package.pin;
            pin.file =
                field(&fields, "Filename").split('/').filter(|part| !matches!(*part, "" | ".")).join("/");
            pin.size = field(&fields, "Size").parse().ok();
            pin.sha256 = field(&fields, "SHA256").parse().ok();
            Ok(package)
        });
        entries.collect()
    }

    fn parse(fields: &BorrowedParagraph) -> Result<Self> {
        let (name, version) = (field(fields, "Package"), field(fields, "Version"));
        ensure!(!name.is_empty() && !version.is_empty(), "an entry has no Package or no Version");
        let priority = field(fields, "Priority");
        Ok(Self {
            architecture: field(fields, "Architecture"),
            is_automatic: true,
            essential: field(fields, "Essential") == "yes",
            priority: PRIORITIES.iter().position(|known| *known == priority).unwrap_or(PRIORITIES.len()),
            depends: format!("{},{}", field(fields, "Pre-Depends"), field(fields, "Depends")),
            pre_depends_length: field(fields, "Pre-Depends").len(),
            conflicts: format!("{},{}", field(fields, "Conflicts"), field(fields, "Breaks")),
            // One malformed entry must not make the whole archive unusable.
            provides: relations(&field(fields, "Provides")).unwrap_or_default().concat(),
            pin: Pin { name, version, ..Pin::default() },
        })
    }

    /// The dependencies, each as a list of alternatives.
    pub fn depends(&self) -> Result<Vec<Vec<Relation>>> {
        relations(&self.depends).with_context(|| format!("cannot read the dependencies of {}", self.pin.name))
    }

    pub fn pre_depends(&self) -> Result<Vec<Vec<Relation>>> {
        relations(&self.depends[..self.pre_depends_length])
    }

    /// Whether dpkg refuses to have both installed.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.pin.name != other.pin.name && (self.excludes(other) || other.excludes(self))
    }

    fn excludes(&self, other: &Self) -> bool {
        // Searching the text first saves parsing it for nearly every pair of packages.
        let mut names = other.provides.iter().map(|provided| &provided.name).chain([&other.pin.name]);
        if !names.any(|name| self.conflicts.contains(name)) {
            return false;
        }
        // A relation such as `libc6:i386` names another architecture, which the image never holds.
        let is_native =
            |text: &&str| !text.split('(').next().unwrap_or_default().contains(':') || text.contains(":any");
        self.conflicts.split(',').filter(is_native).flat_map(Relation::parse).any(|relation| {
            relation.name == other.pin.name && relation.accepts(&other.pin.version)
                || other.provides(&relation)
        })
    }

    /// An unversioned `Provides` meets only an unversioned dependency.
    fn provides(&self, relation: &Relation) -> bool {
        self.provides.iter().filter(|provided| provided.name == relation.name).any(|provided| {
            relation.bound.is_none()
                || provided.bound.as_ref().is_some_and(|(_, version)| relation.accepts(version))
        })
    }
}

impl Relation {
    pub fn any(name: &str) -> Self {
        Self { name: name.to_owned(), bound: None }
    }

    pub fn newer_than(pin: &Pin) -> Self {
        Self { name: pin.name.clone(), bound: Some((">>".to_owned(), pin.version.clone())) }
    }

    /// Reads apt's `NAME=VERSION`, in which a final `*` stands for any text.
    pub fn of_request(text: &str) -> Self {
        let Some((name, version)) = text.split_once('=') else { return Self::any(text) };
        Self { name: name.to_owned(), bound: Some(("=".to_owned(), version.to_owned())) }
    }

    pub fn accepts(&self, version: &str) -> bool {
        let Some((operator, bound)) = &self.bound else { return true };
        if let Some(start) = bound.strip_suffix('*') {
            return version.starts_with(start);
        }
        let order = compare_versions(version, bound);
        // Old archives still have `<` and `>`, which include equality.
        match operator.as_str() {
            "<<" => order.is_lt(),
            "<=" | "<" => order.is_le(),
            ">=" | ">" => order.is_ge(),
            ">>" => order.is_gt(),
            _ => order.is_eq(),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let (name, bound) = text.split_once('(').map_or((text, None), |(name, rest)| (name, Some(rest)));
        // The qualifier in `python3:any` is dropped, because an image has only one architecture.
        let name = name.split(':').next().unwrap_or_default().trim();
        let bound = bound.map(|rest| {
            let rest = rest.trim().trim_end_matches(')');
            let version = rest.trim_start_matches(['<', '=', '>']);
            (rest[..rest.len() - version.len()].to_owned(), version.trim().to_owned())
        });
        if name.is_empty() || name.contains(char::is_whitespace) {
            bail!("{:?} is not a package's name with an optional version", text.trim());
        }
        Ok(Self { name: name.to_owned(), bound })
    }
}

/// Describes the first conflict among `added`, or with an installed package that `added` does not replace.
pub fn first_conflict(added: &[&IndexEntry], installed: &Index) -> Option<String> {
    let staying = installed.all().filter(|old| added.iter().all(|new| new.pin.name != old.pin.name));
    let others = added.iter().copied().chain(staying.sorted_by_key(|old| &old.pin.name)).collect_vec();
    let (one, other) =
        added.iter().cartesian_product(&others).find(|(one, other)| one.conflicts_with(other))?;
    let [one, other] = [one, other].map(|package| format!("{} {}", package.pin.name, package.pin.version));
    Some(format!("{one} and {other} cannot be installed together"))
}

impl std::fmt::Display for Relation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.bound {
            Some((operator, version)) => write!(f, "{} ({operator} {version})", self.name),
            None => f.write_str(&self.name),
        }
    }
}

fn relations(text: &str) -> Result<Vec<Vec<Relation>>> {
    let dependencies = text.split(',').filter(|dependency| !dependency.trim().is_empty());
    dependencies.map(|dependency| dependency.split('|').map(Relation::parse).try_collect()).collect()
}

fn field(fields: &BorrowedParagraph, name: &str) -> String {
    fields.get(name).map(|lines| lines.join(" ").trim().to_owned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    #[test]
    fn bounds_follow_debians_order_of_versions() {
        for (relation, version, accepted) in [
            ("a (>= 1.10)", "1.9", false),
            ("a (<< 1.0)", "1.0~rc1", true),
            ("a:any (>> 2)", "1:0", true),
            ("a (< 1.0)", "1.0", true),
            ("a(=1.0-1)", "1.0-1+b1", false),
            ("a (= 1.0)", "0:1.00-0", true),
            ("a (>> 1.0a)", "1.0+", true),
            ("a (>> 1.99999999999999999999)", "1.100000000000000000000", true),
        ] {
            assert_eq!(Relation::parse(relation).unwrap().accepts(version), accepted, "{relation}");
        }
    }

    fn relation() -> impl Strategy<Value = Relation> {
        let bound = prop::option::of(("<<|<=|=|>=|>>", "([0-9]:)?[0-9][a-z0-9.+~]{0,6}"));
        ("[a-z][a-z0-9+.-]{1,6}", bound).prop_map(|(name, bound)| Relation { name, bound })
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn dependencies_read_back(depends in prop::collection::vec(prop::collection::vec(relation(), 1..3), 0..4)) {
            let text = depends.iter().map(|alternatives| alternatives.iter().join(" | ")).join(",\n ");
            let mut index = Index::default();
            index.add_packages(&format!("Package: a\nVersion: 1\nDepends: {text}\n")).unwrap();
            prop_assert_eq!(index.best(&Relation::any("a")).unwrap().depends().unwrap(), depends);
        }

        #[test]
        fn no_index_panics(
            version in "[0-9a:~é-]{0,24}",
            rest in "((Depends|Provides|Size|)(: |:| )[a0-9é(),|<=>: ]{0,24}\r?\n{1,2}){0,3}",
        ) {
            let mut index = Index::default();
            let _ = index.add_packages(&format!("Package: a\nVersion: {version}\n{rest}"));
            for relation in index.all().flat_map(IndexEntry::depends).flatten().flatten() {
                relation.accepts(&version);
                index.providers(&relation);
            }
        }
    }
}
