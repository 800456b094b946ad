//! Parses names, requirements and markers with `pep508_rs`, and first rejects input that would crash it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use pep508_rs::{MarkerTree, PackageName};
use serde::de::DeserializeOwned;
use url::Url;

use crate::model::digest::Sha256;
use crate::util::pattern;

pub type Requirement = pep508_rs::Requirement<Url>;

const MAX_BYTES: usize = 8192;
/// The parser recurses for each bracket, and could overflow the stack.
const MAX_BRACKETS: usize = 200;

/// Normalises a name to lower case, with `-` as the separator.
pub fn package_name(text: &str) -> Result<String> {
    let name = text.parse::<PackageName>().ok().filter(|_| !text.is_empty());
    Ok(name.with_context(|| format!("{text:?} is not a package's name"))?.to_string())
}

pub fn requirement(text: &str) -> Result<Requirement> {
    pattern!(NAMES = r"^\s*[\w.-]*\s*(\[[^\]]*)?");
    check_size(text)?;
    // The parser panics on a name or an extra that ends in punctuation.
    let names = NAMES.find(text).map_or("", |found| found.as_str());
    for name in names.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)) {
        if !name.is_empty() {
            package_name(name)?;
        }
    }
    text.parse().map_err(|error: pep508_rs::Pep508Error<Url>| anyhow!("{}", error.message))
}

pub fn marker(text: &str) -> Result<MarkerTree> {
    check_size(text)?;
    MarkerTree::parse_str::<Url>(text)
        .map_err(|error| anyhow!("the marker {text:?} is wrong: {}", error.message))
}

/// Parses a file of this `kind`. The parser's own error would quote the line, which may hold a login.
pub fn from_toml<T: DeserializeOwned>(text: &str, path: &Path, kind: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        anyhow!("{}:{line}: it is no {kind}: {}", path.display(), error.message())
    })
}

pub fn short_digest(text: &str) -> String {
    format!(" #{:.8}", Sha256::of(text).to_string())
}

fn check_size(text: &str) -> Result<()> {
    ensure!(
        text.len() <= MAX_BYTES && text.matches('(').count() <= MAX_BRACKETS,
        "it is over the limit of {MAX_BYTES} bytes or {MAX_BRACKETS} brackets"
    );
    // The parser uses character counts as byte offsets, and would panic on other text.
    ensure!(text.is_ascii(), "it has a character that is not ASCII, such as a typographic quote or dash");
    Ok(())
}
