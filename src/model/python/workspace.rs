//! A project on the user's disk, and the places that `[tool.uv.sources]` gives for its dependencies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use globset::GlobBuilder;
use itertools::Itertools;
use pep508_rs::{ExtraName, MarkerTree};
use serde::Deserialize;
use url::Url;

use super::line::locate;
use super::pyproject::{PYPROJECT, Pyproject, UvIndex};
use super::syntax::{Requirement, marker, package_name};

pub struct LocalProject {
    pub folder: PathBuf,
    pub pyproject: Pyproject,
    /// The root of the workspace, whose sources and indexes the project inherits.
    root: Option<(PathBuf, Pyproject)>,
}

/// One entry of `[tool.uv.sources]`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct UvSource {
    index: Option<String>,
    git: Option<String>,
    #[serde(alias = "tag", alias = "branch")]
    rev: Option<String>,
    url: Option<String>,
    subdirectory: Option<String>,
    path: Option<String>,
    workspace: bool,
    marker: Option<String>,
    extra: Option<String>,
    group: Option<String>,
}

/// The place that a dependency comes from, where a marker holds.
pub struct Redirect {
    pub place: Place,
    pub marker: MarkerTree,
    /// The extra or group that must be chosen for the entry to apply.
    pub only_for: Option<String>,
}

pub enum Place {
    Index(UvIndex),
    /// An address as pip writes it.
    Address(Url),
}

impl LocalProject {
    pub fn read(folder: &Path) -> Result<Self> {
        let folder = &fs_err::canonicalize(folder)?;
        let with_workspace = |above: &Path| {
            let pyproject = Pyproject::in_folder(above).ok()?;
            pyproject.uv().ok()?.workspace.map(|_| (above.to_owned(), pyproject))
        };
        let root = folder.ancestors().find_map(with_workspace);
        let mut project = Self { folder: folder.to_owned(), pyproject: Pyproject::in_folder(folder)?, root };
        let is_member = |(root, _): &(PathBuf, _)| root == folder;
        if !project.root.as_ref().is_some_and(is_member) && !project.members()?.contains(&project.folder) {
            project.root = None;
        }
        Ok(project)
    }

    /// The static dependencies for these extras, with no `extra` left in their markers.
    pub fn needs(&self, extras: &[ExtraName]) -> Result<Vec<Requirement>> {
        Ok(self.pyproject.metadata()?.map(|metadata| metadata.needs_with(extras)).unwrap_or_default())
    }

    /// The indexes of the project and of its workspace.
    pub fn indexes(&self) -> Result<Vec<UvIndex>> {
        let mut indexes = Vec::new();
        for (folder, pyproject) in self.with_root() {
            for index in pyproject.uv()?.index {
                indexes.push(UvIndex { url: locate(&index.url, &[folder])?.into(), ..index });
            }
        }
        Ok(indexes.into_iter().unique_by(|index| index.url.clone()).collect())
    }

    pub fn redirects(&self, name: &str) -> Result<Vec<Redirect>> {
        for (folder, pyproject) in self.with_root() {
            let mut sources = pyproject.uv()?.sources.into_iter();
            if let Some((_, listed)) = sources.find(|(own, _)| package_name(own).is_ok_and(|own| own == name))
            {
                let entries = listed.as_array().cloned().unwrap_or_else(|| vec![listed]);
                let read = entries.into_iter().map(|entry| self.redirect(name, entry.try_into()?, folder));
                return read.try_collect().with_context(|| format!("cannot use `tool.uv.sources.{name}`"));
            }
        }
        Ok(Vec::new())
    }

    /// The folders of the workspace's projects, other than its root.
    pub fn members(&self) -> Result<BTreeSet<PathBuf>> {
        let Some((root, pyproject)) = &self.root else { return Ok(BTreeSet::new()) };
        let mut members = BTreeSet::new();
        for glob in pyproject.uv()?.workspace.unwrap_or_default().members {
            let glob = glob.trim_start_matches("./").trim_end_matches('/');
            let matcher = GlobBuilder::new(glob).literal_separator(true).build()?.compile_matcher();
            let depth = glob.split('/').count() + 3 * usize::from(glob.contains("**"));
            let folders = walkdir::WalkDir::new(root).max_depth(depth).into_iter().flatten();
            members.extend(folders.map(walkdir::DirEntry::into_path).filter(|folder| {
                folder.strip_prefix(root).is_ok_and(|inside| matcher.is_match(inside))
                    && folder.join(PYPROJECT).exists()
            }));
        }
        Ok(members)
    }

    fn with_root(&self) -> impl Iterator<Item = (&Path, &Pyproject)> {
        let root = self.root.iter().map(|(folder, pyproject)| (folder.as_path(), pyproject));
        [(self.folder.as_path(), &self.pyproject)].into_iter().chain(root)
    }

    fn redirect(&self, name: &str, source: UvSource, folder: &Path) -> Result<Redirect> {
        let fragment =
            source.subdirectory.map(|inside| format!("#subdirectory={inside}")).unwrap_or_default();
        let place = if let Some(index) = source.index {
            let named = self.indexes()?.into_iter().find(|known| known.name == index);
            Place::Index(named.with_context(|| format!("no `[[tool.uv.index]]` has the name {index:?}"))?)
        } else if let Some(git) = source.git {
            let reference = source.rev.map(|rev| format!("@{rev}")).unwrap_or_default();
            Place::Address(locate(
                &format!("git+{}{reference}{fragment}", git.trim_start_matches("git+")),
                &[],
            )?)
        } else if let Some(location) = source.url.or(source.path) {
            Place::Address(locate(&format!("{location}{fragment}"), &[folder])?)
        } else if source.workspace {
            let is_named = |folder: &PathBuf| {
                Pyproject::in_folder(folder).is_ok_and(|own| own.name().as_deref() == Some(name))
            };
            let mut members =
                self.members()?.into_iter().chain(self.root.iter().map(|(root, _)| root.clone()));
            let member = members.find(is_named).context("the workspace has no such member")?;
            Place::Address(locate(&member.to_string_lossy(), &[folder])?)
        } else {
            bail!("it has none of `index`, `git`, `url`, `path` and `workspace`");
        };
        let only_for = source.extra.or(source.group).map(|name| package_name(&name)).transpose()?;
        let marker = source.marker.as_deref().map(marker).transpose()?.unwrap_or_default();
        Ok(Redirect { place, marker, only_for })
    }
}
