//! One line of a requirements file: a requirement, options, or both.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use clap::error::{ContextKind, ErrorKind};
use regex::Captures;
use url::Url;

use super::syntax::{Requirement, requirement};
use super::wheel_name::{WheelName, file_name};
use crate::util::pattern;

/// The placeholder name of a source package that is given only by its URL.
pub const UNNAMED: &str = "unnamed";

/// pip's options. As in pip, a long option may be abbreviated.
#[derive(Debug, Default, PartialEq, Parser)]
#[command(no_binary_name = true, infer_long_args = true, args_override_self = true, disable_help_flag = true)]
pub struct Options {
    #[arg(short, long)]
    pub requirement: Vec<String>,
    #[arg(short, long)]
    pub constraint: Vec<String>,
    #[arg(short, long)]
    pub editable: Option<String>,
    #[arg(short, long, alias = "pypi-url")]
    pub index_url: Option<String>,
    #[arg(long)]
    pub extra_index_url: Vec<String>,
    #[arg(long)]
    pub no_index: bool,
    #[arg(short, long)]
    pub find_links: Vec<String>,
    #[arg(long)]
    pub trusted_host: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    pub no_binary: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    pub only_binary: Vec<String>,
    #[arg(long)]
    pub pre: bool,
    #[arg(long, value_delimiter = ',')]
    pub all_releases: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    pub only_final: Vec<String>,
    #[arg(long)]
    pub require_hashes: bool,
    #[arg(long)]
    pub hash: Vec<String>,
    #[arg(short = 'C', long, allow_hyphen_values = true)]
    config_settings: Vec<String>,
    #[arg(long, aliases = ["install-option", "build-option"], allow_hyphen_values = true)]
    global_option: Vec<String>,
    // The remaining options have no effect.
    #[arg(long, aliases = ["no-require-hashes", "no-build-isolation"])]
    prefer_binary: bool,
    #[arg(long)]
    use_feature: Vec<String>,
    stray_words: Vec<String>,
}

impl Options {
    /// Whether any option applies to the whole file. pip ignores such an option after a requirement.
    pub fn has_global_option(&self) -> bool {
        let (hash, config_settings) = (self.hash.clone(), self.config_settings.clone());
        let (global_option, use_feature) = (self.global_option.clone(), self.use_feature.clone());
        *self != Self { hash, config_settings, global_option, use_feature, ..Self::default() }
    }

    /// The settings for the package's build backend, each as `KEY=VALUE`.
    pub fn build_settings(&self) -> Vec<String> {
        let of_setuptools = self.global_option.iter().map(|option| format!("--build-option={option}"));
        self.config_settings.iter().cloned().chain(of_setuptools).collect()
    }
}

/// Splits a line into its requirement, which may be empty, and its options.
pub fn split(line: &str) -> Result<(&str, Options)> {
    let (requirement, options) =
        line.split_at(if line.starts_with('-') { 0 } else { line.find(" -").unwrap_or(line.len()) });
    if options.is_empty() {
        return Ok((requirement, Options::default()));
    }
    let words = shlex::split(options).context("a quote is not closed")?;
    let options = Options::try_parse_from(words).map_err(|error| {
        let option = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        match error.kind() {
            ErrorKind::UnknownArgument => anyhow!("{option} is no option of a requirements file"),
            _ => anyhow!("{option} lacks its value, or takes none"),
        }
    })?;
    Ok((requirement.trim(), options))
}

/// Parses a requirement that may also be a URL or a path, with or without `NAME @`.
/// `locate` turns the URL or path into an absolute URL.
pub fn parse_requirement(text: &str, locate: impl Fn(&str) -> Result<Url>) -> Result<Requirement> {
    pattern!(PARTS = r"(?s)^(?:(?<name>[\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*)?"
        r"(?<location>[^;]*?)(?<extras>\[[^\]]*\])?\s*(?<marker>;.*)?$");
    let found = PARTS.captures(text).context("it is no requirement")?;
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    let location = part("location");
    let is_file = location.ends_with(".whl") || is_archive(location);
    if part("name").is_empty() && !is_file && !location.contains('/') && !location.starts_with('.') {
        return requirement(&format!("{}{} {}", to_pep440(location), part("extras"), part("marker")));
    }
    let url = locate(location)?;
    let file = file_name(&url);
    let name = match file.ends_with(".whl") {
        true => WheelName::parse(&file)?.name,
        false => fragment(&url).find(|(key, _)| *key == "egg").map_or(UNNAMED, |(_, egg)| egg).to_owned(),
    };
    let name =
        if part("name").is_empty() { name.split('=').next().unwrap_or_default() } else { part("name") };
    requirement(&format!("{name}{} @ {url} {}", part("extras"), part("marker")))
}

pub fn is_archive(path: &str) -> bool {
    [".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip"].iter().any(|end| path.ends_with(end))
}

/// The pairs in a URL's fragment, such as `sha256=…` and `egg=NAME`.
pub fn fragment(url: &Url) -> impl Iterator<Item = (&str, &str)> {
    url.fragment().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='))
}

/// Parses a URL, or resolves a path against the first of `folders` in which the path exists.
pub fn locate(location: &str, folders: &[&Path]) -> Result<Url> {
    if location.contains("://") {
        return Url::parse(location).context("it is no address");
    }
    let has_fragment = |(path, rest): &(&str, &str)| path.ends_with(".whl") || rest.contains('=');
    let (location, hash) = location.split_once('#').filter(has_fragment).unwrap_or((location, ""));
    let paths =
        Vec::from_iter(folders.iter().map(|folder| folder.join(location.trim_start_matches("file:"))));
    let path = paths.iter().find(|path| path.exists()).or(paths.first()).context("it is no path")?;
    let mut url = Url::from_file_path(std::path::absolute(path)?).map_err(|()| anyhow!("it is no path"))?;
    url.set_fragment(Some(hash).filter(|hash| !hash.is_empty()));
    Ok(url)
}

/// Rewrites `>=1.*` and `>=2.0+cu118`, which PEP 440 forbids but pip accepted before 24.1.
fn to_pep440(requirement: &str) -> String {
    pattern!(LOOSE_BOUND = r"([<>]=?\s*\d[\w.]*?)(?:\.?\*|\+[\w.]+)");
    LOOSE_BOUND.replace_all(requirement, |found: &Captures| found[1].to_owned()).trim_end_matches(',').into()
}

/// Joins continued lines and drops comments. Each line comes with its first line number.
pub fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let (mut lines, mut is_continued) = (Vec::<(usize, String)>::new(), false);
    let text = text.replace("\r\n", "\n").replace(['\t', '\u{a0}'], " ");
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let is_comment = line.trim_start().starts_with('#');
        let start = line.trim_end().strip_suffix('\\').filter(|_| !is_comment);
        let part = if is_comment { "" } else { start.unwrap_or(line) };
        match lines.last_mut().filter(|_| is_continued) {
            Some((_, last)) => *last += part,
            None => lines.push((number, part.to_owned())),
        }
        is_continued = start.is_some();
    }
    let without_comment =
        |(number, line): (_, String)| (number, line.split(" #").next().unwrap_or_default().trim().to_owned());
    lines.into_iter().map(without_comment).filter(|(_, line)| !line.is_empty()).collect()
}

/// Each `${NAME}` in the text, with its value. As in pip, an empty variable counts as unset.
pub fn variables(text: &str) -> Vec<(&str, Option<String>)> {
    pattern!(VARIABLE = r"\$\{([A-Z0-9_]+)\}");
    let found = VARIABLE.captures_iter(text).map(|found| found.extract());
    found.map(|(whole, [name])| (whole, std::env::var(name).ok().filter(|value| !value.is_empty()))).collect()
}
