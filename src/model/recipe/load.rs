//! Merges a recipe with all that it extends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use toml::{Spanned, Table, Value};

use super::bases::{Base, PackageArchive};
use super::catalog;
use super::document::Document;
use super::nvidia_tag::NvidiaTag;
use super::schema::{Component, CopiedFile, Recipe, Support};
use crate::model::reference::Reference;
use crate::model::version::Version;
use crate::util::nearest::unknown_name;
use crate::util::text;

const MAX_DEPTH: usize = 16;
const MAX_DOCUMENTS: usize = 64;
/// The lists that add to the extended recipe's. `files` does too; any other list replaces the old one.
const ADDING_LISTS: [&str; 6] = ["packages", "with", "edits", "stubs", "write", "nested"];

/// A whole recipe. Its paths on disk are absolute.
#[derive(Clone, Debug)]
pub struct LoadedRecipe {
    pub recipe: Recipe,
    /// `9.1` for a shipped recipe, whatever it was called by; else the path as it was given.
    pub name: String,
    /// The user's file; a shipped recipe has none.
    pub path: Option<PathBuf>,
    pub version: Version,
    pub support: Support,
    /// The files that it was merged from.
    pub origins: Vec<RecipeFile>,
}

#[derive(Clone, Debug)]
pub enum RecipeFile {
    /// A path under `recipes/`.
    Shipped(String),
    File(PathBuf),
}

/// Loads a version, an alias or a file.
pub fn load(name: &str) -> Result<LoadedRecipe> {
    let is_path = is_file_name(name) || name.contains('/');
    let top = if is_path { Document::read(Path::new(name)) } else { catalog::find(name) };
    let (recipe, documents) = merged(top.map_err(|error| what_was_meant(name).unwrap_or(error))?)?;
    let (Some(version), Some(support)) = (recipe.version.clone(), recipe.support.clone()) else {
        bail!("{name} names no toolkit; add a line such as `extends = \"current\"`");
    };
    let name = if is_path { name.to_owned() } else { version.series() };
    let origin = |part: &Document| {
        part.path.clone().map_or_else(|| RecipeFile::Shipped(part.name.clone()), RecipeFile::File)
    };
    let origins = documents.iter().map(origin).collect();
    let loaded =
        LoadedRecipe { recipe, path: is_path.then(|| name.clone().into()), name, version, support, origins };
    for document in &documents {
        for mention in document.mentions.components.iter().chain(&document.mentions.with) {
            loaded
                .component_named(mention.get_ref())
                .map_err(|error| document.error_at(Some(mention.span()), error))?;
        }
    }
    Ok(loaded)
}

/// Every shipped version, oldest first.
pub fn shipped() -> Result<Vec<LoadedRecipe>> {
    catalog::versions().iter().map(|version| load(&version.to_string())).collect()
}

fn shipped_bases() -> Result<Vec<Base>> {
    let bases = catalog::bases().map(|part| Ok(merged(catalog::find(part)?)?.0.bases.into_values()));
    bases.flatten_ok().collect()
}

/// The archive of a shipped base of the same release.
pub fn shipped_archive(suites: &[String]) -> Result<Option<PackageArchive>> {
    let mut archives = shipped_bases()?.into_iter().filter_map(|base| base.archive);
    Ok(archives.find(|archive| archive.suites.first() == suites.first()))
}

pub fn shipped_base_names<'a>() -> impl Iterator<Item = &'a str> {
    catalog::bases().filter_map(|part| part.strip_prefix("bases/"))
}

impl LoadedRecipe {
    /// The components that this version has.
    pub fn components(&self) -> BTreeMap<String, Component> {
        let has = |component: &Component| {
            component.since.as_ref().is_none_or(|since| self.version >= *since)
                && component.until.as_ref().is_none_or(|until| self.version < *until)
        };
        let mut components = self.recipe.component.clone();
        components.retain(|_, component| has(component));
        for wheel in components.values_mut().flat_map(|component| &mut component.wheels) {
            *wheel = wheel.replace("{major}", &self.version.major().to_string());
        }
        components
    }

    /// The component that has this name, or includes a part of this name. `=RELEASE` may follow.
    pub fn component_named(&self, name: &str) -> Result<String> {
        let name = name.split_once('=').map_or(name, |(name, _)| name);
        let components = self.components();
        let names = components.iter().flat_map(|(own, component)| {
            std::iter::once(own).chain(&component.includes).map(move |name| (name, own))
        });
        match names.clone().find(|(other, _)| other.eq_ignore_ascii_case(name.trim())) {
            Some((_, own)) => Ok(own.clone()),
            None if self.recipe.component.contains_key(name) => {
                bail!("CUDA {} has no {name}", self.version.series())
            }
            None => bail!(unknown_name("component", name, names.map(|(name, _)| name))),
        }
    }

    /// The newest gcc that works with the toolkit. Where none is documented, its own base's is known to.
    pub fn gcc_max(&self) -> Option<Version> {
        let Recipe { host, base, bases, .. } = &self.recipe;
        let of_base = || bases.get(base.as_ref()?)?.gcc.clone();
        host.gcc_max.clone().or(self.support.gcc_max.clone()).or_else(of_base)
    }

    /// One of the recipe's bases, or any shipped one.
    pub fn base_named(&self, name: &str) -> Result<Option<Base>> {
        let part = format!("bases/{name}");
        if self.recipe.bases.contains_key(name) || catalog::shipped_file(&format!("{part}.toml")).is_none() {
            return Ok(self.recipe.bases.get(name).cloned());
        }
        Ok(merged(catalog::find(&part)?)?.0.bases.remove(name))
    }
}

fn merged(top: Document) -> Result<(Recipe, Vec<Document>)> {
    let mut documents = Vec::new();
    gather(top, &mut Vec::new(), &mut documents)?;
    check_one_version(&documents)?;

    let mut merged = Table::new();
    for document in &mut documents {
        anchor_paths(document)?;
        merged.remove("aliases");
        merge(&mut merged, std::mem::take(&mut document.table));
    }
    let mut recipe: Recipe = merged.try_into().context("merging the recipe with what it extends")?;
    recipe.files = documents.iter().flat_map(|document| document.own.files.clone()).collect();
    if let Some(python) = &mut recipe.python {
        let mut sections = documents.iter().filter_map(|document| document.own.python.as_ref());
        let last = sections.rfind(|own| own.requirements.is_some() || own.lock.is_some());
        python.folder = last.map(|own| own.folder.clone()).unwrap_or_default();
    }
    Ok((recipe, documents))
}

/// For the name of an image, or a version that is spelled as other tools do.
fn what_was_meant(name: &str) -> Option<anyhow::Error> {
    if is_file_name(name) || Path::new(name).is_file() {
        return None;
    }
    let Some(tag) = NvidiaTag::parse(name) else {
        let is_image = name.contains(':') && name.parse::<Reference>().is_ok();
        let command = format!("cudaimg build current --base {} --load", text::quoted(name));
        return is_image.then(|| {
            anyhow!(
                "`{name}` is an image, not a recipe; `run` takes it as it is. To add CUDA to it:\n  {command}"
            )
        });
    };
    let Some(series) = tag.series() else { return catalog::find(&tag.asked()?.to_string()).err() };
    let (recipe, _) = merged(catalog::find(&series.to_string()).ok()?).ok()?;
    Some(anyhow!("`{name}` is not a recipe. {}", tag.advice(&series, &recipe)))
}

fn is_file_name(name: &str) -> bool {
    name.to_lowercase().ends_with(".toml") || name.starts_with(['.', '/'])
}

/// Lists `document` after all that it extends, each once.
fn gather(
    mut document: Document,
    chain: &mut Vec<(Option<PathBuf>, String)>,
    gathered: &mut Vec<Document>,
) -> Result<()> {
    let is_this = |path: &Option<PathBuf>, name: &str| {
        *path == document.path && (path.is_some() || name == document.name)
    };
    if let Some(start) = chain.iter().position(|(path, name)| is_this(path, name)) {
        bail!(
            "`extends` goes round in a cycle: {} -> {}",
            chain[start..].iter().map(|(_, name)| name).join(" -> "),
            chain[start].1
        );
    }
    if gathered.iter().any(|other| is_this(&other.path, &other.name)) {
        return Ok(());
    }
    ensure!(chain.len() < MAX_DEPTH, "`extends` goes deeper than the limit of {MAX_DEPTH} recipes");
    ensure!(gathered.len() < MAX_DOCUMENTS, "`extends` names more than the limit of {MAX_DOCUMENTS} recipes");

    let mut parents = document.own.extends.as_slice().to_vec();
    let mut span = document.mentions.extends.as_ref().map(Spanned::span);
    if let Some(version) =
        document.mentions.version.as_ref().filter(|_| parents.is_empty() && document.own.support.is_none())
    {
        (parents, span) = (vec![version.get_ref().clone()], Some(version.span()));
        document.table.remove("version");
    }
    chain.push((document.path.clone(), document.name.clone()));
    for parent in parents {
        let parent = match document.path.as_deref().and_then(Path::parent) {
            Some(folder) if is_file_name(&parent) => {
                Document::read(&folder.join(&parent)).map(|found| found.named(&parent))
            }
            _ => catalog::find(&parent).map_err(|error| what_was_meant(&parent).unwrap_or(error)),
        };
        gather(parent.map_err(|error| document.error_at(span.clone(), error))?, chain, gathered)?;
    }
    chain.pop();
    gathered.push(document);
    Ok(())
}

fn merge(lower: &mut Table, upper: Table) {
    for (key, value) in upper {
        match (lower.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => merge(old, new),
            // The first rule that matches wins, and that should be the extending recipe's.
            (Some(Value::Array(old)), Value::Array(new)) if key == "rules" => drop(old.splice(..0, new)),
            (Some(Value::Array(old)), Value::Array(new)) if ADDING_LISTS.contains(&key.as_str()) => {
                old.extend(new)
            }
            (_, value) => drop(lower.insert(key, value)),
        }
    }
}

/// Makes a user's paths absolute, while it is still known which file they are relative to.
fn anchor_paths(document: &mut Document) -> Result<()> {
    let Some(folder) = document.path.as_deref().and_then(Path::parent).map(Path::to_owned) else {
        return Ok(());
    };
    let absolute = |path: &str| folder.join(path).display().to_string();
    let files = document.own.files.iter().zip(&document.mentions.files).map(|(file, mention)| {
        anchored(file, &folder).map_err(|error| document.error_at(Some(mention.span()), error))
    });
    document.own.files = files.try_collect()?;
    if let Some(python) = &mut document.own.python {
        python.folder = folder.clone();
    }

    let anchor_image = |image: &mut Value| {
        if let Some(layout) = image.as_str().and_then(|image| image.strip_prefix("oci:")) {
            *image = format!("oci:{}", absolute(layout)).into();
        }
    };
    document.table.get_mut("base").map(anchor_image);
    for (name, base) in &document.own.bases {
        let table = &mut document.table["bases"][name];
        if let Some(Value::Table(images)) = table.get_mut("images") {
            images.iter_mut().for_each(|(_, image)| anchor_image(image));
        }
        let keyring = base.archive.as_ref().map(|archive| archive.keyring.as_str());
        if let Some(keyring) =
            keyring.filter(|keyring| !keyring.is_empty() && catalog::shipped_file(keyring).is_none())
        {
            table["archive"]["keyring"] = absolute(keyring).into();
        }
    }
    Ok(())
}

fn anchored(file: &CopiedFile, folder: &Path) -> Result<CopiedFile> {
    let real = fs_err::canonicalize(folder.join(&file.from))?;
    ensure!(
        file.outside || real.starts_with(folder),
        "`{}` lies outside the recipe's folder; if that is meant, add `outside = true`",
        file.from
    );
    let name = Path::new(&file.from).file_name().filter(|_| file.to.ends_with('/') && !real.is_dir());
    Ok(CopiedFile {
        from: real.display().to_string(),
        to: format!("{}{}", file.to, name.unwrap_or_default().display()),
        folder: folder.to_owned(),
        ..file.clone()
    })
}

/// A toolkit's layout and pins belong to its own version, so a recipe may stand on only one.
fn check_one_version(documents: &[Document]) -> Result<()> {
    let mut stated = documents.iter().filter_map(|document| Some((document, document.own.version.as_ref()?)));
    let Some((_, first)) = stated.next() else { return Ok(()) };
    // A recipe with its own `support` describes a new toolkit, and borrows only the layout.
    let is_new_toolkit = |document: &Document| document.path.is_some() && document.own.support.is_some();
    let mut series = first.series();
    for (document, version) in stated {
        if version.series() != series && !is_new_toolkit(document) {
            let other = version.series();
            let message = format!(
                "the recipe names both CUDA {series} and {other}; keep one, as in `extends = \"{other}\"` with no `version`"
            );
            let place = document.mentions.version.as_ref().map(Spanned::span);
            return Err(match document.path {
                Some(_) => document.error_at(place, message),
                None => anyhow!(message),
            });
        }
        series = version.series();
    }
    Ok(())
}
