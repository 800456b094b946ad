//! `pyproject.toml`: a project's dependencies, its build backend, and uv's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use pep508_rs::ExtraName;
use serde::Deserialize;

use super::metadata::ProjectMetadata;
use super::syntax::{Requirement, from_toml, marker, package_name, requirement};
use crate::util::{files, unknown_name};

pub const PYPROJECT: &str = "pyproject.toml";
const MAX_BYTES: u64 = 4 << 20;
/// The backend of a project that names none. It finds modules beside `setup.py`.
const LEGACY_BACKEND: &str = "setuptools.build_meta:__legacy__";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Pyproject {
    project: Option<Declared>,
    build_system: Option<BuildSystem>,
    dependency_groups: BTreeMap<String, Vec<GroupItem>>,
    tool: toml::Table,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Declared {
    name: Option<String>,
    version: Option<String>,
    requires_python: Option<String>,
    dependencies: Vec<String>,
    optional_dependencies: BTreeMap<String, Vec<String>>,
    dynamic: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct BuildSystem {
    requires: Vec<String>,
    build_backend: Option<String>,
    backend_path: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
enum GroupItem {
    Requirement(String),
    Group {
        #[serde(rename = "include-group")]
        name: String,
    },
}

/// `[tool.uv]`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct UvSettings {
    pub sources: BTreeMap<String, toml::Value>,
    pub index: Vec<UvIndex>,
    pub workspace: Option<UvWorkspace>,
    pub constraint_dependencies: Vec<String>,
    package: Option<bool>,
    default_groups: Option<toml::Value>,
    dev_dependencies: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct UvIndex {
    pub name: String,
    pub url: String,
    pub explicit: bool,
    pub default: bool,
    pub format: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct UvWorkspace {
    pub members: Vec<String>,
}

impl Pyproject {
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        from_toml(text, path, PYPROJECT)
    }

    /// A folder without the file gives the defaults.
    pub fn in_folder(folder: &Path) -> Result<Self> {
        let path = folder.join(PYPROJECT);
        if path.exists() {
            Self::parse(&files::read_text(&path, MAX_BYTES)?, &path)
        } else {
            Ok(Self::default())
        }
    }

    pub fn name(&self) -> Option<String> {
        package_name(self.project.as_ref()?.name.as_ref()?).ok()
    }

    pub fn uv(&self) -> Result<UvSettings> {
        let settings = self.tool.get("uv").cloned().map(toml::Value::try_into).transpose();
        Ok(settings.context("cannot read `[tool.uv]`")?.unwrap_or_default())
    }

    /// Whether uv would install the project itself, and not only its dependencies.
    pub fn is_package(&self, folder: &Path) -> Result<bool> {
        Ok(self.uv()?.package.unwrap_or(self.build_system.is_some() || folder.join("setup.py").exists()))
    }

    /// The metadata, unless only the build backend knows the dependencies. The version may be unknown.
    pub fn metadata(&self) -> Result<Option<ProjectMetadata>> {
        let is_static =
            |project: &&Declared| project.dynamic.iter().all(|key| !key.ends_with("dependencies"));
        let Some((project, name)) = self.project.as_ref().filter(is_static).zip(self.name()) else {
            return Ok(None);
        };
        // Poetry takes the dependencies from its own table if `[project]` lists none.
        if project.dependencies.is_empty() && self.setting(&["poetry", "dependencies"]).is_some() {
            return Ok(None);
        }
        let (mut needs, mut extras) = (parse_all(&project.dependencies)?, Vec::new());
        for (extra, lines) in &project.optional_dependencies {
            let extra = package_name(extra)?;
            for mut need in parse_all(lines)? {
                need.marker.and(marker(&format!("extra == '{extra}'"))?);
                needs.push(need);
            }
            extras.push(extra);
        }
        let (version, requires_python) = (project.version.clone(), project.requires_python.clone());
        Ok(Some(ProjectMetadata { name, version, requires_python, needs, extras }))
    }

    pub fn group_names(&self) -> Result<BTreeSet<String>> {
        let of_uv = (!self.uv()?.dev_dependencies.is_empty()).then(|| Ok("dev".to_owned()));
        self.dependency_groups.keys().map(|name| package_name(name)).chain(of_uv).collect()
    }

    /// The groups that a recipe names, or else uv's default groups other than `dev`.
    pub fn chosen_groups(&self, named: Option<&[String]>) -> Result<BTreeSet<String>> {
        let known = self.group_names()?;
        let Some(named) = named else {
            let defaults = self.uv()?.default_groups;
            let is_default = |name: &String| match &defaults {
                Some(toml::Value::Array(names)) => names
                    .iter()
                    .any(|own| own.as_str().and_then(|own| package_name(own).ok()).as_ref() == Some(name)),
                all => all.is_some(),
            };
            return Ok(known.into_iter().filter(|name| name != "dev" && is_default(name)).collect());
        };
        chosen("group", named, &known)
    }

    /// A dependency group's requirements, with those of the groups that it includes.
    pub fn group(&self, name: &str) -> Result<Vec<Requirement>> {
        let (mut lines, mut waiting, mut seen) = (Vec::new(), vec![name.to_owned()], BTreeSet::new());
        while let Some(name) = waiting.pop() {
            if !seen.insert(name.clone()) {
                continue;
            }
            ensure!(
                self.group_names()?.contains(&name),
                "{PYPROJECT} includes a group `{name}` that it lacks"
            );
            let is_named = |own: &str| package_name(own).is_ok_and(|own| own == name);
            for item in
                self.dependency_groups.iter().filter(|(own, _)| is_named(own)).flat_map(|(_, all)| all)
            {
                match item {
                    GroupItem::Requirement(line) => lines.push(line.clone()),
                    GroupItem::Group { name } => waiting.push(package_name(name)?),
                }
            }
            lines.extend(self.uv()?.dev_dependencies.into_iter().filter(|_| name == "dev"));
        }
        parse_all(&lines)
    }

    pub fn backend(&self) -> &str {
        self.build_system
            .as_ref()
            .and_then(|system| system.build_backend.as_deref())
            .unwrap_or(LEGACY_BACKEND)
    }

    /// The project's own folders in which the backend lies.
    pub fn backend_path(&self) -> &[String] {
        self.build_system.as_ref().map_or(&[], |system| &system.backend_path)
    }

    /// The declared build requirements. setuptools before 70.1 needs `wheel` too.
    pub fn build_requirements(&self) -> Vec<String> {
        let declared = self.build_system.iter().flat_map(|system| system.requires.clone());
        let of_setuptools = ["setuptools>=40.8", "wheel"].map(String::from).into_iter();
        declared.chain(of_setuptools.filter(|_| self.backend().starts_with("setuptools."))).collect()
    }

    /// Whether the backend only copies files. `has_script` tells of a `setup.py` or `hatch.toml`.
    pub fn only_copies(&self, has_script: bool) -> bool {
        let mentions = |tool, key| self.tool.get(tool).is_some_and(|table| table.to_string().contains(key));
        match self.backend() {
            "flit_core.buildapi" | "uv_build" => true,
            "poetry.core.masonry.api" => self.setting(&["poetry", "build"]).is_none(),
            "hatchling.build" => !has_script && !mentions("hatch", "hooks"),
            "setuptools.build_meta" | LEGACY_BACKEND => {
                !has_script && !mentions("setuptools", "ext-modules") && !mentions("setuptools", "cmdclass")
            }
            _ => false,
        }
    }

    /// Everything in the file that decides what a lock must pin.
    pub fn summary(&self) -> Result<String> {
        let metadata = self.metadata()?;
        let needs = metadata.map(|own| format!("{} {}", own.name, own.needs_digest()));
        let build = self.build_requirements().into_iter().sorted().join(" ");
        Ok(format!("{} {} {build} {}", needs.unwrap_or_default(), self.backend(), self.only_copies(false)))
    }

    /// Whether PDM takes the version from git, which needs no build requirement.
    pub fn has_pdm_scm_version(&self) -> bool {
        self.setting(&["pdm", "version", "source"]).and_then(toml::Value::as_str) == Some("scm")
    }

    fn setting(&self, keys: &[&str]) -> Option<&toml::Value> {
        keys[1..].iter().try_fold(self.tool.get(keys[0])?, |table, key| table.get(key))
    }
}

/// Normalises the extras or groups that a recipe names, and refuses an unknown one.
pub fn chosen(kind: &str, named: &[String], known: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let names: BTreeSet<_> = named.iter().map(|name| package_name(name)).try_collect()?;
    if let Some(name) = names.difference(known).next() {
        ensure!(!known.is_empty(), "the project has no {kind}s; take `{name}` out of `{kind}s`");
        bail!(unknown_name(kind, name, known.iter().map(String::as_str)));
    }
    Ok(names)
}

pub fn extra_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<Vec<ExtraName>> {
    names.into_iter().map(|name| Ok(package_name(name)?.parse()?)).collect()
}

pub fn parse_all(lines: &[String]) -> Result<Vec<Requirement>> {
    let parse = |line: &String| {
        requirement(line).with_context(|| format!("cannot read {:?}", crate::util::without_secrets(line)))
    };
    lines.iter().map(parse).collect()
}
