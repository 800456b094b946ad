//! The recipes that are built into the binary.

use anyhow::{Result, bail};
use include_dir::{Dir, include_dir};
use itertools::Itertools;

use super::document::Document;
use crate::model::version::Version;

static SHIPPED: Dir = include_dir!("$CARGO_MANIFEST_DIR/recipes");
const NEAR_VERSIONS: usize = 4;

/// A file under `recipes/`.
pub fn shipped_file(path: &str) -> Option<&'static [u8]> {
    Some(SHIPPED.get_file(path)?.contents())
}

/// The minor versions that have a recipe, oldest first.
pub fn versions() -> Vec<Version> {
    let names = SHIPPED.files().filter_map(|file| file.path().to_str()?.strip_suffix(".toml"));
    names.filter_map(|name| name.parse().ok()).sorted().collect()
}

/// The names of the shipped bases' documents.
pub fn bases() -> impl Iterator<Item = &'static str> {
    let files = SHIPPED.get_dir("bases").into_iter().flat_map(Dir::files);
    files.filter_map(|file| file.path().to_str()?.strip_suffix(".toml"))
}

/// The document of a version (`9.1`, `9.1.85`), an alias, or a shared part (`bases/debian12`).
pub fn find(name: &str) -> Result<Document> {
    if let Some(document) = open(name) {
        return document;
    }
    let requested = name.parse::<Version>().ok();
    for series in versions().iter().rev() {
        let Some(document) = open(&series.to_string()).transpose()? else { continue };
        let is_alias = document.own.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name));
        if is_alias || (name.contains('.') && requested.is_some() && document.own.version == requested) {
            return Ok(document);
        }
    }
    match requested {
        Some(requested) => bail!(
            "there is no recipe for CUDA {name}; the nearest are {}. `cudaimg list` shows all",
            nearest(&requested)?
        ),
        None => bail!(
            "`{name}` is no recipe: give a version such as 9.1, `current`, or the path of a .toml file. `cudaimg list` shows the versions"
        ),
    }
}

fn open(name: &str) -> Option<Result<Document>> {
    let file = format!("{name}.toml");
    Some(Document::parse(&file, SHIPPED.get_file(&file)?.contents_utf8()?.into(), None))
}

fn nearest(requested: &Version) -> Result<String> {
    let all = versions();
    let first = all.partition_point(|other| other < requested).saturating_sub(NEAR_VERSIONS / 2);
    let first = first.min(all.len().saturating_sub(NEAR_VERSIONS));
    let near = all.into_iter().skip(first).take(NEAR_VERSIONS);
    let described = near.map(|series| {
        let pinned = find(&series.to_string())?.own.version;
        let update = pinned.filter(|pinned| pinned.series() == requested.series());
        anyhow::Ok(update.unwrap_or(series))
    });
    described.process_results(|mut versions| versions.join(", "))
}
