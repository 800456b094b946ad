//! A recipe's `[python]`, with its files read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use url::Url;

use super::indexes::{Indexes, path_of};
use super::location::SourceLocation;
use super::pylock::Pylock;
use super::pyproject::PYPROJECT;
use super::requirements::{NO_PACKAGE, Required, Requirements};
use super::syntax::package_name;
use super::target::markers;
use super::uv_lock::UvLock;
use super::wheel_name::{WheelName, file_name};
use crate::model::digest::Sha256;
use crate::model::platform::Platform;
use crate::model::recipe::{LoadedRecipe, OneOrMany, PythonSection};
use crate::model::record::BuildOptions;

#[derive(Debug)]
pub struct PythonRequest {
    pub input: PythonInput,
    pub exclude: BTreeSet<String>,
    cpu_only: BTreeSet<String>,
    /// The recipe's folder, where uv looks for its settings.
    pub folder: PathBuf,
    /// The local wheels that are named by path or lie in a `--find-links` folder.
    pub local_wheels: Vec<LocalWheel>,
    /// The file that `input` was selected from, if that is a uv.lock.
    pub uv_lock: Option<UvLock>,
    /// The hash in the name of the lock's set. Computing it differently would make every user's lock stale.
    pub fingerprint: Sha256,
}

#[derive(Debug)]
pub enum PythonInput {
    Requirements(Box<Requirements>),
    Lock(PathBuf, Box<Pylock>),
}

#[derive(Debug)]
pub struct LocalWheel {
    pub name: WheelName,
    pub path: PathBuf,
    sha256: OnceLock<Option<Sha256>>,
}

impl PythonRequest {
    pub fn read(section: &PythonSection, loaded: &LoadedRecipe) -> Result<Self> {
        let folder = section.folder.clone();
        let (extras, groups, mut uv_lock) = (&section.extras[..], section.groups.as_deref(), None);
        let is_project = |path: &str| {
            [PYPROJECT, "setup.py", "setup.cfg"].iter().any(|name| Path::new(path).ends_with(name))
        };
        let has_choices = matches!(&section.requirements, Some(OneOrMany::One(path)) if is_project(path));
        ensure!(
            has_choices || section.lock.is_some() || extras.is_empty() && groups.is_none(),
            "`extras` and `groups` go with `lock`, or with `requirements = \"{PYPROJECT}\"`; in a list, write \".[EXTRA]\""
        );
        let input = match (&section.requirements, &section.lock) {
            (Some(OneOrMany::One(path)), None) if !folder.join(path).exists() => bail!(
                "there is no requirements file {path:?} in {}; for packages, write a list, as in [\"torch\"]",
                folder.display()
            ),
            (Some(OneOrMany::One(path)), None) if is_project(path) => {
                let project = fs_err::canonicalize(folder.join(path))?.with_file_name("");
                let requirements = Requirements::of_project(&project, &folder, extras, groups);
                PythonInput::Requirements(requirements.with_context(|| format!("cannot use {path}"))?.into())
            }
            (Some(OneOrMany::One(path)), None) => {
                PythonInput::Requirements(Requirements::read(path, &folder)?.into())
            }
            (Some(OneOrMany::Many(lines)), None) => {
                PythonInput::Requirements(Requirements::of_lines(lines, &folder)?.into())
            }
            (None, Some(name)) => {
                let path = folder.join(name);
                let pylock = match name.rsplit('/').next() {
                    Some("uv.lock") => uv_lock.insert(UvLock::read(&path)?).select(extras, groups),
                    Some("poetry.lock" | "pdm.lock" | "Pipfile.lock") => bail!(
                        "`lock` takes a uv.lock or a pylock.toml; export {name} as one, or as a requirements file"
                    ),
                    _ => Pylock::read(&path)?.select(extras, groups),
                };
                PythonInput::Lock(path, pylock.with_context(|| format!("cannot use {name}"))?.into())
            }
            _ => bail!("`[python]` in {} takes either `requirements` or `lock`", loaded.name),
        };
        let exclude: Result<BTreeSet<_>> = section.exclude.iter().map(|name| package_name(name)).collect();
        let exclude = exclude.context("cannot read `exclude`")?;
        let cpu_only: Result<_> = section.cpu_only.iter().map(|name| package_name(name)).collect();
        let cpu_only = cpu_only.context("cannot read `cpu_only`")?;
        let (content_hash, local_wheels) = match &input {
            PythonInput::Requirements(requirements) => {
                let named = requirements.all.iter().filter_map(Required::address).filter_map(path_of);
                let mut wheels = named.filter_map(LocalWheel::at).collect_vec();
                let hashes = wheels.iter().filter_map(|wheel| Some((wheel.sha256()?, wheel.size()?)));
                let lines = requirements.written.iter().sorted().collect_vec();
                let content_hash = Sha256::of_json(&(lines, hashes.sorted().collect_vec()))?;
                let folders = requirements.indexes.find_links.iter().filter_map(path_of);
                wheels.extend(folders.flat_map(|folder| LocalWheel::all_in(&folder)));
                (content_hash, wheels)
            }
            PythonInput::Lock(_, lock) => {
                (Sha256::of_json(lock)?, lock.unhashed_paths().filter_map(LocalWheel::at).collect())
            }
        };
        let fingerprint = Sha256::of_json(&(content_hash, &exclude, loaded.version.series()))?;
        Ok(Self { input, exclude, cpu_only, folder, local_wheels, uv_lock, fingerprint })
    }

    pub fn requirements(&self) -> Option<&Requirements> {
        if let PythonInput::Requirements(requirements) = &self.input { Some(requirements) } else { None }
    }

    /// The URL of a file, if the user's requirements or pylock.toml give one.
    pub fn address(&self, file: &str) -> Option<Url> {
        let named = match &self.input {
            PythonInput::Lock(_, lock) => lock.address(file),
            PythonInput::Requirements(requirements) => {
                let mut urls = requirements.all.iter().filter_map(Required::address);
                urls.find(|url| file_name(url) == file).cloned()
            }
        };
        let in_folder = || self.local_wheels.iter().find(|wheel| wheel.name.file == file);
        named.or_else(|| Url::from_file_path(&in_folder()?.path).ok())
    }

    /// Every index that a pinned file may be on.
    pub fn indexes(&self) -> Indexes {
        let Some(requirements) = self.requirements() else { return Indexes::default() };
        let mut indexes = Indexes { is_ordered: false, ..requirements.indexes.clone() };
        for (_, index) in requirements.from_index.iter().unique_by(|(_, index)| &index.url) {
            let is_flat = index.format.as_deref() == Some("flat");
            if is_flat { &mut indexes.find_links } else { &mut indexes.extra_index_urls }
                .extend(index.url.parse());
        }
        indexes
    }

    /// The source code outside indexes that some Python on `platform` would need. Addresses are pinned before the
    /// interpreter is known.
    pub fn sources(&self, platform: Platform) -> Vec<SourceLocation> {
        let versions = (6..=20).map(|minor| format!("3.{minor}.99")).chain(["2.7.18".to_owned()]);
        let all = versions.filter_map(|version| markers(&version.parse().ok()?, platform).ok()).collect_vec();
        let named = match &self.input {
            PythonInput::Lock(_, lock) => lock.sources(&all),
            PythonInput::Requirements(requirements) => {
                let applies =
                    |line: &&Required| all.iter().any(|own| line.requirement.marker.evaluate(own, &[]));
                let lines = requirements.all.iter().filter(|line| line.address().is_some()).filter(applies);
                lines.filter_map(|line| Some((line.name().to_owned(), line.address()?.clone()))).collect()
            }
        };
        let kept = named.into_iter().filter(|(name, _)| !self.exclude.contains(name));
        let locations = kept.filter_map(|(_, url)| SourceLocation::of(&url, &self.folder).ok()?);
        locations.unique_by(|location| location.key.clone()).collect()
    }

    /// The recipe's choices for building a package, whose source may have a location's `key`.
    pub fn build_options(&self, name: &str, key: Option<&str>) -> BuildOptions {
        let lines = self.requirements().into_iter().flat_map(|requirements| &requirements.all);
        let lines = lines.filter(|line| line.is_about(name, key, &self.folder));
        let settings = lines.flat_map(|line| line.build_settings.clone()).collect();
        BuildOptions { settings, cpu_only: self.cpu_only.contains(name), ..BuildOptions::default() }
    }

    /// A warning, if the project of a uv.lock is not installed itself.
    pub fn virtual_project(&self) -> Option<&'static str> {
        self.uv_lock.as_ref().filter(|lock| lock.is_virtual()).map(|_| NO_PACKAGE)
    }
}

impl LocalWheel {
    fn at(path: PathBuf) -> Option<Self> {
        let name = WheelName::parse(path.file_name()?.to_str()?).ok().filter(|_| path.is_file())?;
        Some(Self { name, path, sha256: OnceLock::new() })
    }

    fn all_in(folder: &Path) -> Vec<Self> {
        let files = fs_err::read_dir(folder).into_iter().flatten().flatten();
        files.map(|file| file.path()).sorted().filter_map(Self::at).collect()
    }

    /// The file is hashed on first use, because a folder may hold gigabytes of unneeded wheels.
    pub fn sha256(&self) -> Option<Sha256> {
        *self.sha256.get_or_init(|| Some(Sha256::of_file(&self.path).ok()?.0))
    }

    fn size(&self) -> Option<u64> {
        Some(self.path.metadata().ok()?.len())
    }
}
