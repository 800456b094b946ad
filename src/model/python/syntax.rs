//! Names, requirements and markers, by `pep508_rs`, within limits that keep its parser safe.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use pep508_rs::{MarkerTree, PackageName};
use regex::Regex;
use url::Url;

pub type Requirement = pep508_rs::Requirement<Url>;

const MAX_BYTES: usize = 8192;
/// The parser calls itself for each bracket.
const MAX_BRACKETS: usize = 200;

/// In small letters, with `-` between its words.
pub fn package_name(text: &str) -> Result<String> {
    let name = text.parse::<PackageName>().ok().filter(|_| !text.is_empty());
    Ok(name.with_context(|| format!("{text:?} is not a package's name"))?.to_string())
}

pub fn requirement(text: &str) -> Result<Requirement> {
    static NAMES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\s*[\w.-]*\s*(\[[^\]]*)?").expect("the pattern is valid"));
    check_size(text)?;
    // The parser panics on a name or an extra that ends in a sign.
    let names = NAMES.find(text).map_or("", |found| found.as_str());
    for name in names.split(|sign: char| !sign.is_ascii_alphanumeric() && !"._-".contains(sign)) {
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

fn check_size(text: &str) -> Result<()> {
    ensure!(
        text.len() <= MAX_BYTES && text.matches('(').count() <= MAX_BRACKETS,
        "it is over the limit of {MAX_BYTES} bytes or {MAX_BRACKETS} brackets"
    );
    // The parser counts characters where it cuts bytes.
    ensure!(text.is_ascii(), "it has a character that is not ASCII, such as a typographic quote or dash");
    Ok(())
}
