//! The names under which a layout, an archive or an engine lists an image.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use itertools::Itertools;
use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor};

use crate::model::Reference;
use crate::util::Exit;

/// The annotation in which containerd, and so recent Docker, expects the full name.
const ANNOTATION_FULL_NAME: &str = "io.containerd.image.name";

/// `[HOST/]REPOSITORY[:TAG]`, completed as Docker does: `cuda` is `docker.io/library/cuda:latest`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    repository: String,
    tag: String,
}

impl Name {
    /// Drops duplicates, and keeps the order.
    pub fn parse_all(names: &[String]) -> Result<Vec<Self>> {
        names.iter().map(|name| name.parse()).process_results(|names| names.unique().collect())
    }

    pub fn tag(&self) -> &str {
        &self.tag
    }

    /// The name as Docker shows it, without `docker.io/library/`.
    pub fn familiar(&self) -> String {
        let full = self.to_string();
        let short = full.strip_prefix("docker.io/library/").or(full.strip_prefix("docker.io/"));
        short.filter(|short| short.parse().is_ok_and(|short: Self| short == *self)).unwrap_or(&full).into()
    }

    /// The full name of an entry of `index.json`, if it has one.
    pub(super) fn of_entry(entry: &Descriptor) -> Option<Self> {
        let whole = || short_name(entry).filter(|name| name.contains(':'));
        annotation(entry, ANNOTATION_FULL_NAME).or_else(whole)?.parse().ok()
    }

    /// An entry of `index.json` for `root`, which OCI tools address as `short_name`.
    pub(super) fn entry(&self, root: &Descriptor, short_name: &str) -> Descriptor {
        let mut annotations: HashMap<_, _> = root.annotations().clone().unwrap_or_default();
        annotations.insert(ANNOTATION_FULL_NAME.into(), self.to_string());
        annotations.insert(ANNOTATION_REF_NAME.into(), short_name.into());
        root.clone().set_annotations(Some(annotations)).clone()
    }
}

/// The `TAG` by which skopeo and umoci address an entry of `index.json`.
pub fn short_name(entry: &Descriptor) -> Option<&str> {
    annotation(entry, ANNOTATION_REF_NAME)
}

fn annotation<'a>(entry: &'a Descriptor, key: &str) -> Option<&'a str> {
    entry.annotations().as_ref()?.get(key).map(String::as_str)
}

/// Lists `root` under each name, replacing any entry of that name.
///
/// OCI tools address an entry by its tag alone. If two repositories have the same tag, the newer entry gets
/// it, and the older one is addressed by its full name.
pub fn list(entries: &mut Vec<Descriptor>, root: &Descriptor, names: &[Name]) {
    if names.is_empty() && entries.iter().all(|entry| entry.digest() != root.digest()) {
        entries.push(root.clone());
    }
    for name in names {
        entries.retain_mut(|entry| match (Name::of_entry(entry), short_name(entry) == Some(name.tag())) {
            (Some(other), _) if other == *name => false,
            (Some(other), true) => {
                *entry = other.entry(entry, &other.familiar());
                true
            }
            (_, same_tag) => !same_tag,
        });
        entries.push(name.entry(root, name.tag()));
    }
    entries.sort_by(|a, b| short_name(a).cmp(&short_name(b)));
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.repository, self.tag)
    }
}

impl FromStr for Name {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let reference: Reference = text.parse().map_err(|error| Exit::Usage(format!("{error}")))?;
        ensure!(
            reference.digest.is_none(),
            Exit::Usage(format!("{text:?} has a digest, which cannot be given to an image as its name"))
        );
        Ok(Self { repository: reference.name(), tag: reference.target() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does() {
        for (given, whole, familiar) in [
            ("cuda", "docker.io/library/cuda:latest", "cuda:latest"),
            ("cudaimg:13.5-devel", "docker.io/library/cudaimg:13.5-devel", "cudaimg:13.5-devel"),
            ("index.docker.io/team/cuda:9.1", "docker.io/team/cuda:9.1", "team/cuda:9.1"),
            ("localhost:5000/cuda", "localhost:5000/cuda:latest", "localhost:5000/cuda:latest"),
            ("docker.io/a.b/c:1", "docker.io/a.b/c:1", "docker.io/a.b/c:1"),
        ] {
            let name: Name = given.parse().unwrap();
            assert_eq!((name.to_string().as_str(), name.familiar().as_str()), (whole, familiar));
        }
    }

    #[test]
    fn a_name_has_no_digest_scheme_or_empty_tag() {
        let pinned = format!("cuda@sha256:{}", "0".repeat(64));
        for (given, fault) in [
            ("cuda:", "a tag is"),
            ("cuda:9.1\n", "a tag is"),
            (pinned.as_str(), "has a digest"),
            ("https://example.com/cuda", "scheme"),
        ] {
            let error = given.parse::<Name>().unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
