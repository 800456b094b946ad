use anyhow::Result;

use super::globals::{Globals, StepRunnerOption};
use super::selection::SelectionOptions;
use super::terminal::{print, print_json};
use crate::ops::push::{Pushed, push};
use crate::util::{report, text};

#[derive(clap::Args)]
pub struct Args {
    /// A recipe to build, or an image: oci:PATH, engine:NAME or a registry's reference
    #[arg(value_name = "RECIPE|IMAGE")]
    name: String,
    /// Where it goes: REGISTRY/REPOSITORY:TAG; with a recipe, {version} and {flavor} are filled in
    #[arg(required = true, value_name = "REFERENCE")]
    references: Vec<String>,
    /// Push no SBOM and no provenance
    #[arg(long)]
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
    let Args { name, references, no_attestations, cache_from, selection, .. } = args;
    let (mut session, selection) = (globals.session()?, selection.into());
    let pushed = push(&mut session, &name, &selection, &references, cache_from.as_deref(), !no_attestations)?;
    summarize(&pushed);
    if globals.json { print_json(&pushed) } else { print(&pushed.digest) }
}

pub fn summarize(Pushed { references, blobs, attestations, .. }: &Pushed) {
    report::note(format_args!(
        "Pushed {}{}: {} blobs uploaded ({}), {} mounted, {} there already.",
        references.join(", "),
        if attestations.is_empty() { "" } else { " with its SBOM and provenance" },
        blobs.uploaded,
        text::bytes(blobs.uploaded_bytes),
        blobs.mounted,
        blobs.present,
    ));
}
