//! Merges a recipe with all that it extends.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use toml::{Spanned, Table, Value};

use super::catalog;
use super::document::Document;
use super::nvidia_tag::NvidiaTag;
use super::schema::Recipe;
use super::step::StepSection;
use crate::model::reference::Reference;
use crate::model::variables;
use crate::util::text;

const MAX_DEPTH: usize = 16;
const MAX_DOCUMENTS: usize = 64;
const MAX_STEPS: usize = 50;
/// The lists named here, `files` and `repositories` are appended to the extended recipe's lists. Any other list replaces the old one.
const APPENDED_LISTS: [&str; 8] =
    ["packages", "with", "expose", "volumes", "edits", "stubs", "write", "nested"];

/// Returns the merged recipe and its documents, with `top` last.
pub fn load_extended(top: Document) -> Result<(Recipe, Vec<Document>)> {
    load_on(None, top)
}

/// Like `load_extended`, but `toolkit` takes the place of the shipped version that the user's files extend.
pub fn load_on(toolkit: Option<Document>, top: Document) -> Result<(Recipe, Vec<Document>)> {
    let (mut documents, has_toolkit) = (Vec::new(), toolkit.is_some());
    toolkit.map(|toolkit| gather(toolkit, false, &mut Vec::new(), &mut documents)).transpose()?;
    gather(top, has_toolkit, &mut Vec::new(), &mut documents)?;
    check_one_version(&documents)?;

    let mut merged = Table::new();
    for document in &mut documents {
        make_paths_absolute(document)?;
        merged.remove("aliases");
        inherit_variables(&merged, &mut document.table)?;
        merge(&mut merged, std::mem::take(&mut document.table));
    }
    let mut recipe: Recipe = merged.try_into().context("merging the recipe with what it extends")?;
    recipe.files = documents.iter().flat_map(|document| document.own.files.clone()).collect();
    recipe.repositories = documents.iter().flat_map(|document| document.own.repositories.clone()).collect();
    recipe.steps = merged_steps(&documents)?;
    if let Some(python) = &mut recipe.python {
        let mut sections = documents.iter().filter_map(|document| document.own.python.as_ref());
        let last = sections.rfind(|own| own.requirements.is_some() || own.lock.is_some());
        python.folder = last.map(|own| own.folder.clone()).unwrap_or_default();
    }
    if let Some(conda) = &mut recipe.conda {
        let mut sections = documents.iter().filter_map(|document| document.own.conda.as_ref());
        let last = sections.clone().rfind(|own| own.environment.is_some() || own.lock.is_some());
        conda.folder = last.or(sections.next_back()).map(|own| own.folder.clone()).unwrap_or_default();
    }
    Ok((recipe, documents))
}

/// A step takes the place of an extended recipe's step of the same name, or else comes after the others.
fn merged_steps(documents: &[Document]) -> Result<Vec<StepSection>> {
    let mut merged = Vec::<StepSection>::new();
    for document in documents {
        let mut names = HashSet::new();
        for (step, spanned) in document.own.steps.iter().zip(&document.spans.steps) {
            let error_here = |error| document.error_at(Some(spanned.span()), error);
            step.check().map_err(error_here)?;
            if !names.insert(&step.name) {
                return Err(error_here(anyhow!("two steps are named `{}`; rename one", step.name)));
            }
            match merged.iter_mut().find(|earlier| earlier.name == step.name) {
                Some(earlier) => *earlier = step.clone(),
                None => merged.push(step.clone()),
            }
            ensure!(merged.len() <= MAX_STEPS, "the recipe has more than the limit of {MAX_STEPS} steps");
        }
    }
    Ok(merged)
}

/// Returns a more helpful error if `name` is an image, or a version as another tool spells it.
pub fn name_hint(name: &str) -> Option<anyhow::Error> {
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
    let Some(series) = tag.series() else { return catalog::find(&tag.version?.to_string()).err() };
    let (recipe, _) = load_extended(catalog::find(&series.to_string()).ok()?).ok()?;
    Some(anyhow!("`{name}` is not a recipe. {}", tag.advice(&series, &recipe)))
}

pub fn is_file_name(name: &str) -> bool {
    name.to_lowercase().ends_with(".toml") || name.starts_with(['.', '/'])
}

/// Appends the documents that `document` extends, each once, and then `document` itself.
fn gather(
    mut document: Document,
    has_toolkit: bool,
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
    let mut span = document.spans.extends.as_ref().map(Spanned::span);
    if let Some(version) =
        document.spans.version.as_ref().filter(|_| parents.is_empty() && document.own.support.is_none())
    {
        (parents, span) = (vec![version.get_ref().clone()], Some(version.span()));
        document.table.remove("version");
        document.own.version.take_if(|_| has_toolkit);
    }
    chain.push((document.path.clone(), document.name.clone()));
    for parent in parents {
        let parent = match document.path.as_deref().and_then(Path::parent) {
            Some(folder) if is_file_name(&parent) => {
                Document::read(&folder.join(&parent)).map(|found| found.named(&parent))
            }
            _ => catalog::find(&parent).map_err(|error| name_hint(&parent).unwrap_or(error)),
        };
        let parent = parent.map_err(|error| document.error_at(span.clone(), error))?;
        if !(has_toolkit && parent.path.is_none() && parent.own.version.is_some()) {
            gather(parent, has_toolkit, chain, gathered)?;
        }
    }
    chain.pop();
    gathered.push(document);
    Ok(())
}

/// A variable that extends itself, as in `PATH = "/mine:$PATH"`, keeps the extended recipe's value.
fn inherit_variables(lower: &Table, upper: &mut Table) -> Result<()> {
    let (Some(Value::Table(old)), Some(Value::Table(new))) = (lower.get("env"), upper.get_mut("env")) else {
        return Ok(());
    };
    for (name, value) in new {
        if let (Some(inherited), Value::String(value)) = (old.get(name), value) {
            let inherited = inherited.as_str().map_or_else(|| inherited.to_string(), str::to_owned);
            *value =
                variables::inherit(name, value, &inherited).with_context(|| format!("{name} in `env`"))?;
        }
    }
    Ok(())
}

fn merge(lower: &mut Table, upper: Table) {
    for (key, value) in upper {
        match (lower.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => merge(old, new),
            // The first matching rule wins, so the extending recipe's rules go first.
            (Some(Value::Array(old)), Value::Array(new)) if key == "rules" => drop(old.splice(..0, new)),
            (Some(Value::Array(old)), Value::Array(new)) if APPENDED_LISTS.contains(&key.as_str()) => {
                old.extend(new)
            }
            (_, value) => drop(lower.insert(key, value)),
        }
    }
}

/// Paths are relative to their own file, so they must become absolute before the files are merged.
fn make_paths_absolute(document: &mut Document) -> Result<()> {
    let Some(folder) = document.path.as_deref().and_then(Path::parent).map(Path::to_owned) else {
        return Ok(());
    };
    let absolute = |path: &str| folder.join(path).display().to_string();
    let files = document.own.files.iter().zip(&document.spans.files).map(|(file, spanned)| {
        file.anchored(&folder).map_err(|error| document.error_at(Some(spanned.span()), error))
    });
    document.own.files = files.try_collect()?;
    let repositories =
        document.own.repositories.iter().zip(&document.spans.repositories).map(|(own, spanned)| {
            own.anchored(&folder).map_err(|error| document.error_at(Some(spanned.span()), error))
        });
    document.own.repositories = repositories.try_collect()?;
    let steps = document.own.steps.iter().zip(&document.spans.steps).map(|(step, spanned)| {
        step.anchored(&folder).map_err(|error| document.error_at(Some(spanned.span()), error))
    });
    document.own.steps = steps.try_collect()?;
    document.own.conda.iter_mut().for_each(|conda| conda.folder = folder.clone());
    if let Some(python) = &mut document.own.python {
        python.folder = folder.clone();
    }

    let make_absolute = |image: &mut Value| {
        if let Some(layout) = image.as_str().and_then(|image| image.strip_prefix("oci:")) {
            *image = format!("oci:{}", absolute(layout)).into();
        }
    };
    document.table.get_mut("base").map(make_absolute);
    for (name, base) in &document.own.bases {
        let table = &mut document.table["bases"][name];
        if let Some(Value::Table(images)) = table.get_mut("images") {
            images.iter_mut().for_each(|(_, image)| make_absolute(image));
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

/// A toolkit's layout and pins belong to its own version, so a recipe may extend only one version.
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
            let place = document.spans.version.as_ref().map(Spanned::span);
            return Err(match document.path {
                Some(_) => document.error_at(place, message),
                None => anyhow!(message),
            });
        }
        series = version.series();
    }
    Ok(())
}
