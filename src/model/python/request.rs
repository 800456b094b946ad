//! A recipe's `[python]`, with its files read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use url::Url;

use super::indexes::{Indexes, path_of};
use super::pylock::Pylock;
use super::requirements::{Required, Requirements};
use super::syntax::package_name;
use super::wheel_name::{WheelName, file_name};
use crate::model::digest::Sha256;
use crate::model::recipe::{LoadedRecipe, OneOrMany, PythonSection};

#[derive(Debug)]
pub struct PythonRequest {
    pub input: PythonInput,
    pub exclude: BTreeSet<String>,
    /// The recipe's folder, where uv looks for its settings.
    pub folder: PathBuf,
    /// The local wheels that are named by path or lie in a `--find-links` folder.
    pub local_wheels: Vec<LocalWheel>,
    /// The hash in the name of the lock's set. Computing it differently would make every user's lock stale.
    pub fingerprint: Sha256,
}

#[derive(Debug)]
pub enum PythonInput {
    Requirements(Box<Requirements>),
    Lock(PathBuf, Pylock),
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
        let input = match (&section.requirements, &section.lock) {
            (Some(OneOrMany::One(path)), None) if !folder.join(path).exists() => bail!(
                "there is no requirements file {path:?} in {}; for packages, write a list, as in [\"torch\"]",
                folder.display()
            ),
            (Some(OneOrMany::One(path)), None) => {
                PythonInput::Requirements(Requirements::read(path, &folder)?.into())
            }
            (Some(OneOrMany::Many(lines)), None) => {
                PythonInput::Requirements(Requirements::of_lines(lines, &folder)?.into())
            }
            (None, Some(path)) => PythonInput::Lock(folder.join(path), Pylock::read(&folder.join(path))?),
            _ => bail!("`[python]` in {} takes either `requirements` or `lock`", loaded.name),
        };
        let exclude: Result<BTreeSet<_>> = section.exclude.iter().map(|name| package_name(name)).collect();
        let exclude = exclude.context("cannot read `exclude`")?;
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
        Ok(Self { input, exclude, folder, local_wheels, fingerprint })
    }

    pub fn requirements(&self) -> Option<&Requirements> {
        if let PythonInput::Requirements(requirements) = &self.input { Some(requirements) } else { None }
    }

    /// The URL of a wheel, if the user's requirements or pylock.toml give one.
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

    pub fn indexes(&self) -> Indexes {
        self.requirements().map(|requirements| requirements.indexes.clone()).unwrap_or_default()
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
