//! A recipe's `[python]`, with its files read.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use reqwest::Url;

use super::pylock::Pylock;
use super::requirements::Requirements;
use super::syntax::package_name;
use super::wheel_name::file_name;
use crate::model::digest::Sha256;
use crate::model::recipe::{LoadedRecipe, OneOrMany, PythonSection};

#[derive(Debug)]
pub struct PythonRequest {
    pub wanted: Wanted,
    pub exclude: BTreeSet<String>,
    /// That of the recipe, where uv looks for its settings.
    pub folder: PathBuf,
    /// Of all that the choice of wheels depends on, but for base and platform.
    pub fingerprint: Sha256,
}

#[derive(Debug)]
pub enum Wanted {
    Requirements(Requirements),
    Lock(PathBuf, Pylock),
}

impl PythonRequest {
    pub fn read(section: &PythonSection, loaded: &LoadedRecipe) -> Result<Self> {
        let folder = section.folder.clone();
        let wanted = match (&section.requirements, &section.lock) {
            (Some(OneOrMany::One(path)), None) if !folder.join(path).exists() => bail!(
                "there is no requirements file {path:?} in {}; for packages, write a list, as in [\"torch\"]",
                folder.display()
            ),
            (Some(OneOrMany::One(path)), None) => {
                Wanted::Requirements(Requirements::read(&folder.join(path))?)
            }
            (Some(OneOrMany::Many(lines)), None) => {
                Wanted::Requirements(Requirements::of_lines(lines, &folder)?)
            }
            (None, Some(path)) => Wanted::Lock(folder.join(path), Pylock::read(&folder.join(path))?),
            _ => bail!("`[python]` in {} takes either `requirements` or `lock`", loaded.name),
        };
        let exclude: BTreeSet<_> = section
            .exclude
            .iter()
            .map(|name| package_name(name))
            .try_collect()
            .context("cannot read `exclude`")?;
        let asked = match &wanted {
            Wanted::Requirements(all) => {
                // A wheel that the user builds keeps its name as it changes.
                let own = all
                    .addresses()
                    .filter(|url| url.scheme() == "file")
                    .filter_map(|url| url.to_file_path().ok());
                let own = own.filter_map(|path| Sha256::of_file(&path).ok()).sorted().collect_vec();
                Sha256::of_json(&(all.meaning.iter().sorted().collect_vec(), own))?
            }
            Wanted::Lock(_, lock) => Sha256::of_json(lock)?,
        };
        let fingerprint = Sha256::of_json(&(asked, &exclude, loaded.version.series()))?;
        Ok(Self { wanted, exclude, folder, fingerprint })
    }

    /// Where the user's own files say that a wheel is.
    pub fn address(&self, file: &str) -> Option<Url> {
        match &self.wanted {
            Wanted::Lock(_, lock) => lock.address(file),
            Wanted::Requirements(all) => {
                all.addresses().find(|url| file_name(url) == file).cloned().or_else(|| {
                    let path =
                        all.folders.iter().map(|folder| folder.join(file)).find(|path| path.is_file())?;
                    Url::from_file_path(path).ok()
                })
            }
        }
    }

    pub fn index_options(&self) -> &[String] {
        match &self.wanted {
            Wanted::Requirements(all) => &all.index_options,
            Wanted::Lock(..) => &[],
        }
    }
}
