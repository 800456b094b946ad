//! One recipe file, before it is merged with those that it extends.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::schema::Recipe;
use crate::util::{files, secrets, unknown_name, without_secrets};

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;
/// The keys that describe a toolkit. Users seldom need these keys, so an error suggests one only for a typo
/// of one letter.
const TOOLKIT_KEYS: &str = "aliases support tried tried_repacked component bases host redist wheels conda_forge runfile folder archive";

/// The keys under which other tools take commands.
const COMMAND_KEYS: &str = "run build script commands install setup step stages pipeline";

pub struct Document {
    /// The file's name in messages.
    pub name: String,
    /// The canonical path of a user's file. `None` for a shipped file.
    pub path: Option<PathBuf>,
    /// The file's own values, before merging.
    pub own: Recipe,
    pub table: toml::Table,
    pub spans: Spans,
    text: String,
}

/// The values that can be checked only after parsing, with their places in the text.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spans {
    pub extends: Option<Spanned<toml::Value>>,
    pub version: Option<Spanned<String>>,
    pub components: Vec<Spanned<String>>,
    pub with: Vec<Spanned<String>>,
    pub files: Vec<Spanned<toml::Table>>,
    pub repositories: Vec<Spanned<toml::Table>>,
    pub steps: Vec<Spanned<toml::Table>>,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        fs_err::metadata(path).context("cannot read the recipe; `cudaimg init` writes one")?;
        let text = files::read_text(path, MAX_BYTES)?;
        Self::parse(&path.display().to_string(), text, Some(fs_err::canonicalize(path)?))
    }

    pub fn parse(name: &str, text: String, path: Option<PathBuf>) -> Result<Self> {
        let explain = |error: toml::de::Error| {
            error_with_excerpt(name, &text, error.span(), &with_suggestion(error.message()))
        };
        let mut parsed = DeTable::parse(&text).map_err(explain)?;
        if let Some(format) = parsed.get_ref().get("format")
            && format.get_ref().is_integer()
            && text[format.span()] != FORMAT.to_string()
        {
            let message = format!(
                "this cudaimg reads recipes of format {FORMAT}; a later format needs a later cudaimg"
            );
            return Err(error_with_excerpt(name, &text, Some(format.span()), &message));
        }
        for (key, value) in parsed.get_mut().iter_mut() {
            numbers_as_text(key.get_ref(), value, &text);
        }
        upgrade(parsed.get_mut());
        let own = Recipe::deserialize(Deserializer::from(parsed.clone())).map_err(explain)?;
        let spans = Spans::deserialize(Deserializer::from(parsed.clone())).map_err(explain)?;
        let table = toml::Table::deserialize(Deserializer::from(parsed)).map_err(explain)?;
        Ok(Self { name: name.to_owned(), path, own, table, spans, text })
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// An error that shows a place in this file.
    pub fn error_at(&self, span: Option<Range<usize>>, message: impl std::fmt::Display) -> anyhow::Error {
        error_with_excerpt(&self.name, &self.text, span, &format!("{message:#}"))
    }
}

/// Converts the keys of cudaimg 0.1.0: `wheels.on_request` and a base's `added_later`.
fn upgrade(recipe: &mut DeTable) {
    if let Some(DeValue::Table(wheels)) = recipe.get_mut("wheels").map(Spanned::get_mut)
        && let Some(platforms) = wheels.remove("on_request")
    {
        wheels.entry(Spanned::new(platforms.span(), "platforms".into())).or_insert(platforms);
    }
    if let Some(DeValue::Table(bases)) = recipe.get_mut("bases").map(Spanned::get_mut) {
        for (_, base) in bases.iter_mut() {
            if let DeValue::Table(base) = base.get_mut() {
                base.remove("added_later");
            }
        }
    }
}

/// Turns each number into its source text, so that the version `12.10` is not read as 12.1.
fn numbers_as_text(key: &str, value: &mut Spanned<DeValue>, text: &str) {
    let span = value.span();
    match value.get_mut() {
        DeValue::Float(_) | DeValue::Integer(_) if key != "format" => {
            *value.get_mut() = DeValue::String(text[span].to_owned().into())
        }
        DeValue::Array(items) => items.iter_mut().for_each(|item| numbers_as_text("", item, text)),
        DeValue::Table(table) => table.iter_mut().for_each(|(_, item)| numbers_as_text("", item, text)),
        _ => {}
    }
}

/// Replaces serde's list of every valid name with the most similar name.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next(), quoted.next()) {
        (Some("unknown field"), Some(name)) => {
            let is_top_level = message.contains("`extends`, `version`");
            if is_top_level && COMMAND_KEYS.split(' ').any(|key| key.eq_ignore_ascii_case(name)) {
                return format!(
                    "unknown key `{name}`; commands belong in a step, as in\n    [[steps]]\n    name = \"build\"\n    \
                     from = \".\"\n    run = \"make install\""
                );
            }
            // In TOML, a key belongs to the last table above it.
            if message.contains("`in_image`")
                && schemars::schema_for!(Recipe).pointer(&format!("/properties/{name}")).is_some()
            {
                return format!(
                    "`{name}` is a key of the recipe, not of a step; move it above the first [[steps]]"
                );
            }
            let is_offered = |key: &&str| {
                !is_top_level
                    || !TOOLKIT_KEYS.split(' ').any(|other| other == *key)
                    || strsim::damerau_levenshtein(name, key) == 1
            };
            unknown_name("key", name, quoted.filter(is_offered))
        }
        (Some("unknown variant"), Some(name)) => unknown_name("value", name, quoted),
        _ => message.to_owned(),
    }
}

fn error_with_excerpt(name: &str, text: &str, span: Option<Range<usize>>, message: &str) -> anyhow::Error {
    let Some(before) = span.and_then(|span| text.get(..span.start)) else {
        return anyhow!("{name}: {message}");
    };
    let line = before.matches('\n').count();
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count();
    let shown = without_secrets(text.lines().nth(line).unwrap_or_default());
    let (key, value) = shown.split_once('=').unwrap_or_default();
    let bare_value = value.trim_start().replace(['"', '\'', ',', '[', ']'], " ");
    let is_secret = secrets::holds_secret(&format!("{}={}", key.trim_end(), bare_value.trim()));
    let shown = if is_secret { format!("{key}= ...") } else { shown.to_string() };
    let shown = shown.replace(char::is_control, " ");
    let caret = " ".repeat(column.min(160));
    anyhow!("{name}:{}:{}: {message}\n  {shown:.160}\n  {caret}^", line + 1, column + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    fn parse(text: &str) -> Result<Document> {
        Document::parse("r.toml", text.into(), None)
    }

    #[test]
    fn mistakes_are_shown_in_place_with_the_nearest_name() {
        let error = parse("format = 1\n  pakages = []").err().unwrap().to_string();
        assert_eq!(
            error,
            "r.toml:2:3: unknown key `pakages`; did you mean `packages`?\n    pakages = []\n    ^"
        );
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_bare_version_keeps_its_digits(major in 1..99u32, minor in 0..200u32) {
            let version = parse(&format!("version = {major}.{minor}")).unwrap().own.version.unwrap();
            prop_assert_eq!((version.major(), version.minor()), (major, minor));
        }

        #[test]
        fn every_error_names_the_file(text in "((version|format|files|env|é)( = |\\.|\n)|[\\[\\]{}\"'0-9.,\r\n\u{feff}]){0,24}") {
            if let Err(error) = parse(&text) {
                prop_assert!(error.to_string().starts_with("r.toml:"));
            }
        }
    }
}
