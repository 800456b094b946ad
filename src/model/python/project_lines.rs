//! The requirements that a local project stands for, beyond its own line.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use pep508_rs::{ExtraName, MarkerTree, VersionOrUrl};
use url::Url;

use super::line::locate;
use super::pyproject::{UvIndex, chosen, extra_names};
use super::syntax::{Requirement, requirement};
use super::workspace::{LocalProject, Place};

#[derive(Default)]
pub struct ProjectLines {
    pub requirements: Vec<Requirement>,
    /// The packages that must come from one index.
    pub from_index: Vec<(Requirement, UvIndex)>,
    /// The indexes in which every package is looked for.
    pub indexes: Vec<UvIndex>,
    pub is_package: bool,
}

impl ProjectLines {
    /// What `uv sync` would install for the project in `folder`.
    pub fn of_whole(folder: &Path, extras: &[String], groups: Option<&[String]>) -> Result<Self> {
        let project = LocalProject::read(folder)?;
        let (pyproject, mut lines) = (&project.pyproject, Self::default());
        let groups = pyproject.chosen_groups(groups)?;
        let extras = match pyproject.metadata()? {
            Some(metadata) => extra_names(&chosen("extra", extras, &BTreeSet::from_iter(metadata.extras))?)?,
            None => extra_names(extras)?,
        };
        let choices = extras.iter().map(ToString::to_string).chain(groups.clone()).collect_vec();
        let mut needs: Vec<_> =
            groups.iter().map(|group| pyproject.group(group)).flatten_ok().try_collect()?;
        lines.is_package = pyproject.is_package(folder)?;
        let members = if pyproject.name().is_none() { project.members()? } else { BTreeSet::new() };
        for folder in members.iter().chain(lines.is_package.then_some(&project.folder)) {
            let url = locate(&folder.to_string_lossy(), &[folder])?;
            lines
                .requirements
                .push(Requirement { extras: extras.clone(), ..at(&requirement(super::line::UNNAMED)?, url) });
        }
        needs.extend(project.needs(&extras)?);
        for need in needs {
            lines.add(&project, need, &choices, true)?;
        }
        lines.indexes = project.indexes()?.into_iter().filter(|index| !index.explicit).collect();
        Ok(lines)
    }

    /// The dependencies of an installed project that do not come from the usual indexes.
    pub fn of_dependency(folder: &Path, extras: &[ExtraName], holds: &MarkerTree) -> Result<Self> {
        let (project, mut lines) = (LocalProject::read(folder)?, Self::default());
        for mut need in project.needs(extras)? {
            need.marker.and(holds.clone());
            lines.add(&project, need, &extras.iter().map(ToString::to_string).collect_vec(), false)?;
        }
        Ok(lines)
    }

    fn add(
        &mut self,
        project: &LocalProject,
        mut need: Requirement,
        choices: &[String],
        with_plain: bool,
    ) -> Result<()> {
        for redirect in project.redirects(need.name.as_ref())? {
            if redirect.only_for.is_some_and(|name| !choices.contains(&name)) {
                continue;
            }
            let mut moved = need.clone();
            moved.marker.and(redirect.marker.clone());
            match redirect.place {
                Place::Index(index) => self.from_index.push((moved, index)),
                Place::Address(url) => {
                    self.requirements.push(at(&moved, url));
                    need.marker.and(redirect.marker.negate());
                }
            }
        }
        if with_plain || matches!(need.version_or_url, Some(VersionOrUrl::Url(_))) {
            self.requirements.push(need);
        }
        self.requirements.retain(|need| !need.marker.is_false());
        Ok(())
    }
}

fn at(need: &Requirement, url: Url) -> Requirement {
    Requirement { version_or_url: Some(VersionOrUrl::Url(url)), ..need.clone() }
}
