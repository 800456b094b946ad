//! The command that a build suggests.

use std::ffi::OsString;

use clap::{Args, Command};
use itertools::Itertools;

use super::globals::Globals;
use super::selection::SelectionOptions;
use crate::model::Platform;
use crate::oci;
use crate::ops::build::{BuildOutcome, Destinations};
use crate::util::text::quoted;

/// `recipe` is the argument as the user wrote it, and `name` is the image's name.
pub fn after_build(recipe: &str, name: &str, outcome: &BuildOutcome, to: &Destinations) -> String {
    let plan = outcome.resolved.native();
    let has_entrypoint = plan.app.is_some() || plan.settings.entrypoint.is_some();
    let can_run = plan.platform == Platform::host() && (!plan.system.is_scratch() || has_entrypoint);
    let has_nvcc = plan.toolkit.selected.contains_key("nvcc") && !has_entrypoint;
    let arguments = if has_nvcc { " -- nvcc --version" } else { "" };
    match &to.output {
        _ if to.load && can_run => format!("cudaimg run engine:{name}{arguments}"),
        _ if to.load => format!("cudaimg inspect engine:{name}"),
        // `--offline` would forbid the pull.
        _ if to.push => with_same_inputs(&["verify", name, "--recipe", recipe], &[]),
        Some(archive) if oci::is_archive_name(archive) => format!("docker load -i {}", quoted(archive)),
        Some(layout) => format!("cudaimg inspect {}", quoted(format!("oci:{}:{name}", layout.display()))),
        // Unlike `--load`, the next two suggestions need no engine.
        None if can_run && outcome.resolved.plans.len() == 1 => {
            with_same_inputs(&["run", recipe], &["--offline", "--locked"]) + arguments
        }
        None => format!("cudaimg {} -o image", std::env::args_os().skip(1).map(quoted).format(" ")),
    }
}

/// Appends options from the current command line to `command`: the selection, the global options that take
/// a value, and those in `switches`.
fn with_same_inputs(command: &[&str], switches: &[&str]) -> String {
    let shared = Globals::augment_args(SelectionOptions::augment_args(Command::new("cudaimg")));
    let with_values = shared.get_arguments().filter(|option| option.get_action().takes_values());
    let names = with_values
        .flat_map(|option| option.get_all_aliases().into_iter().flatten().chain(option.get_long()))
        .map(|name| format!("--{name}"))
        .collect_vec();
    let (mut words, mut kept) = (std::env::args_os(), command.iter().map(OsString::from).collect_vec());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let has_value = text.split_once('=').is_some_and(|(name, _)| names.iter().any(|known| known == name));
        if names.contains(&text) {
            kept.extend([word].into_iter().chain(words.next()));
        } else if has_value || switches.contains(&text.as_str()) {
            kept.push(word);
        }
    }
    format!("cudaimg {}", kept.iter().map(quoted).format(" "))
}
