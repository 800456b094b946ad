//! A wheel's `METADATA` and `WHEEL` files.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use pep508_rs::{ExtraName, MarkerTree};
use serde::{Deserialize, Serialize};

use super::syntax::{Requirement, package_name, requirement, short_digest};
use crate::util::files;

/// A longer `License` field holds the licence's full text, and a longer `Author` field holds a list of people.
const MAX_NAME_BYTES: usize = 100;

/// The fields before the first empty line, in the format of email headers.
pub struct Headers(Vec<(String, String)>);

/// The metadata that the SBOM shows for a package.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PackageFacts {
    pub supplier: Option<String>,
    /// An SPDX expression, or else the licence's name in the package's own words.
    pub licence: Option<String>,
    /// The version of a package that was built from source, which no pin may give.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// What a resolver must know of a project that is built from source.
#[derive(Clone, Debug, PartialEq)]
pub struct ProjectMetadata {
    pub name: String,
    pub version: Option<String>,
    pub requires_python: Option<String>,
    pub needs: Vec<Requirement>,
    pub extras: Vec<String>,
}

impl ProjectMetadata {
    /// The requirements that these extras give, with no `extra` left in their markers. An extra may name others.
    pub fn needs_with(&self, extras: &[ExtraName]) -> Vec<Requirement> {
        let mut extras = extras.to_vec();
        loop {
            let settled = self.needs.iter().filter(|need| need.marker.evaluate_extras(&extras)).map(|need| {
                let marker = MarkerTree::simplify_extras(need.marker.clone(), &extras);
                Requirement { marker, ..need.clone() }
            });
            let (own, others): (Vec<_>, Vec<_>) = settled.partition(|need| need.name.as_ref() == self.name);
            match own.into_iter().flat_map(|need| need.extras).find(|extra| !extras.contains(extra)) {
                Some(extra) => extras.push(extra),
                None => return others,
            }
        }
    }

    pub fn needs_digest(&self) -> String {
        short_digest(&self.needs.iter().map(ToString::to_string).sorted().join("\n")).trim().to_owned()
    }
}

/// The metadata of all packages, by name. The image stores this list, so the SBOM need not read the wheels' layers.
#[derive(Default, Serialize, Deserialize)]
pub struct PackageList {
    format: u32,
    pub packages: BTreeMap<String, PackageFacts>,
}

impl PackageList {
    pub const PATH: &str = "opt/venv/cudaimg-packages.json";
    pub const CONDA_PATH: &str = "opt/venv/cudaimg-conda-packages.json";
    const FORMAT: u32 = 1;

    pub fn of(packages: BTreeMap<String, PackageFacts>) -> Self {
        Self { format: Self::FORMAT, packages }
    }

    /// Returns an empty list for invalid text or an unknown format.
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).ok().filter(|list: &Self| list.format == Self::FORMAT).unwrap_or_default()
    }
}

impl Headers {
    pub fn parse(text: &str) -> Self {
        let mut fields = Vec::<(String, String)>::new();
        for line in files::decode(text.as_bytes()).lines().take_while(|line| !line.is_empty()) {
            match (fields.last_mut(), line.split_once(':')) {
                (Some((_, value)), _) if line.starts_with([' ', '\t']) => {
                    *value += &format!(" {}", line.trim())
                }
                (_, Some((name, value))) => fields.push((name.to_owned(), value.trim().to_owned())),
                _ => {}
            }
        }
        Self(fields)
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let named = self.0.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_str()).filter(|value| !["", "UNKNOWN"].contains(value))
    }

    pub fn needs(&self) -> Result<Vec<Requirement>> {
        self.all("Requires-Dist").map(|line| requirement(line).with_context(|| format!("{line:?}"))).collect()
    }

    pub fn project(&self) -> Result<ProjectMetadata> {
        let first = |name| self.all(name).next().map(str::to_owned);
        Ok(ProjectMetadata {
            name: package_name(&first("Name").context("the project has no name")?)?,
            version: first("Version"),
            requires_python: first("Requires-Python"),
            needs: self.needs()?,
            extras: self.all("Provides-Extra").filter_map(|extra| package_name(extra).ok()).collect(),
        })
    }

    pub fn facts(&self) -> PackageFacts {
        let is_short = |text: &&str| (1..=MAX_NAME_BYTES).contains(&text.len());
        let fields = ["Author", "Author-email", "Maintainer", "Maintainer-email"];
        let people = fields.into_iter().flat_map(|field| self.all(field));
        // A field has the form `Name <address>`. An address alone is not used as a supplier.
        let names =
            people.filter_map(|text| text.split('<').next()).map(|name| name.trim_matches([' ', '"']));
        let supplier = names.filter(is_short).find(|name| !name.contains('@'));

        let classifiers =
            self.all("Classifier").filter_map(|line| line.strip_prefix("License :: ")?.rsplit(" :: ").next());
        let classified = classifiers.filter(|name| *name != "OSI Approved").join(", ");
        let stated = self.all("License-Expression").chain(self.all("License").filter(is_short)).next();
        let licence = stated.map(str::to_owned).or((!classified.is_empty()).then_some(classified));
        PackageFacts { supplier: supplier.map(str::to_owned), licence, version: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn supplier_and_licence_come_from_the_most_exact_field() {
        let long = format!("License: Copyright\n        {}", "text ".repeat(30));
        for (text, supplier, licence) in [
            (
                "Author-Email: \"A, B\" <a@example.com>\r\nLicense: BSD\r\nLicense-Expression: MIT",
                Some("A, B"),
                Some("MIT"),
            ),
            (
                "Author-email: a@example.com\nMaintainer: M\nLicense: UNKNOWN\n\nLicense: text",
                Some("M"),
                None,
            ),
            (
                &format!("{long}\nClassifier: License :: OSI Approved :: BSD License"),
                None,
                Some("BSD License"),
            ),
        ] {
            let facts = Headers::parse(text).facts();
            assert_eq!((facts.supplier.as_deref(), facts.licence.as_deref()), (supplier, licence));
        }
    }
}
