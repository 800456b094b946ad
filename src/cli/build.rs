use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;

use super::globals::{Globals, StepRunnerOption};
use super::selection::SelectionOptions;
use super::summary;
use super::terminal::{print, print_json};
use crate::ops::build::{Build, Destinations};
use crate::util::{report, without_secrets};

#[derive(clap::Args)]
pub struct Args {
    /// A version such as 9.1, `current`, or a recipe file; several share their downloads
    #[arg(required = true, value_name = "RECIPE")]
    recipes: Vec<String>,
    /// Name the image; {version} and {flavor} are filled in (repeatable) [default: cudaimg:{version}-{flavor}]
    #[arg(short, long = "tag", value_name = "NAME")]
    tags: Vec<String>,
    /// Write an OCI layout, or with .tar an archive that `docker load` and OCI tools read
    #[arg(short, long, value_name = "DIR|FILE.tar")]
    output: Option<PathBuf>,
    /// Load the image into Docker or Podman
    #[arg(long)]
    load: bool,
    /// Push the image under each name of -t; a layer goes up as soon as it is made
    #[arg(long, requires = "tags")]
    push: bool,
    /// Push no SBOM and no provenance
    #[arg(long, requires = "push")]
    no_attestations: bool,
    /// Take unchanged layers from this image, pushed earlier, without downloading them or their inputs
    #[arg(long, value_name = "IMAGE")]
    cache_from: Option<String>,
    #[command(flatten)]
    _runner: StepRunnerOption,
    #[command(flatten)]
    selection: SelectionOptions,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    let Args { recipes, tags, output, load, push, no_attestations, cache_from, selection, .. } = args;
    let (selection, several) = (selection.into(), recipes.len() > 1);
    let destinations = Destinations { tags, output, load, push, attest: !no_attestations };
    let mut build = Build::start(&globals.config(), destinations, cache_from, several)?;

    let mut results = Vec::new();
    let mut failures = 0;
    for recipe in &recipes {
        match build.run(recipe, &selection).inspect(|built| summary::show(recipe, built, &build.to)) {
            Ok(outcome) if globals.json => results.push(summary::json(&outcome)),
            Ok(outcome) => print(outcome.built.image.root.digest())?,
            Err(error) => {
                let message = format!("{error:#}");
                results
                    .push(json!({ "recipe": without_secrets(recipe), "error": without_secrets(&message) }));
                failures += 1;
                if !several {
                    globals.json.then(|| print_json(&results)).transpose()?;
                    return Err(error);
                }
                report::note(format_args!("error: {recipe}: {message}"));
            }
        }
    }
    globals.json.then(|| print_json(&results)).transpose()?;
    ensure!(failures == 0, "{failures} of {} recipes failed", recipes.len());
    Ok(())
}
