//! Keeps passwords and tokens out of an image's settings.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use crate::model::{PlannedStep, Settings};
use crate::util::secrets::{holds_secret, is_secret};
use crate::util::text::{printable, quoted};

/// Fails on a password or token in an image's settings. The message names its place and never shows it.
pub fn check_settings(settings: &Settings) -> Result<()> {
    let tables = [("env", &settings.env), ("labels", &settings.labels)];
    let named = tables.into_iter().flat_map(|(table, values)| {
        let secret = values.iter().filter(|(name, value)| is_secret(name, value) || holds_secret(value));
        secret.map(move |(name, _)| format!("{} in `{table}`", printable(name)))
    });
    // An option may end the entry point, and its value start the command.
    let has_secret = |lists: &[&Option<Vec<String>>]| {
        let words = lists.iter().copied().flatten().flatten().collect_vec();
        words.iter().any(|word| holds_secret(word))
            || words.len() > 1 && holds_secret(&words.iter().map(quoted).join(" "))
    };
    let command = if has_secret(&[&settings.entrypoint]) {
        Some("`entrypoint`")
    } else {
        has_secret(&[&settings.entrypoint, &settings.cmd]).then_some("`cmd`")
    };
    let check =
        settings.healthcheck.as_ref().filter(|check| has_secret(&[&check.test])).map(|_| "`healthcheck`");
    let places = named.chain(command.into_iter().chain(check).map(str::to_owned)).join(", ");
    if !places.is_empty() {
        bail!(
            "anyone with the image could read the password or token of {places}; take it out of the recipe, \
             and pass it when the container starts, as in `cudaimg run -e NAME`"
        );
    }
    Ok(())
}

/// An image carries its steps' commands and variables in its record.
pub fn check_step(step: &PlannedStep) -> Result<()> {
    let in_env = step.env.iter().any(|(name, value)| is_secret(name, value) || holds_secret(value));
    ensure!(
        !in_env && !holds_secret(&step.run),
        "anyone with the image could read the password or token in the step `{}`; take it out of the recipe, \
         and name the download in `from` or `files`, whose logins stay on this machine",
        step.name
    );
    Ok(())
}
