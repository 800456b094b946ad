use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use itertools::Itertools;

use super::globals::Globals;
use super::terminal::print_json;
use crate::model::Selection;
use crate::ops::fetch::{FetchReport, fetch};
use crate::util::{report, text};

#[derive(clap::Args)]
pub struct Args {
    /// A version such as 9.1, `current`, or a recipe file
    recipe: String,
    /// Also copy the inputs to this folder, from which `--mirror DIR --offline` builds
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let folder = args.output.as_deref();
    let fetched = fetch(&globals.session()?, &args.recipe, &args.selection, folder)?;
    let FetchReport { files, lock, has_base, .. } = &fetched;
    report::note(format_args!(
        "Fetched {} file{} ({}){}{}.",
        files.len(),
        if files.len() == 1 { "" } else { "s" },
        text::bytes(files.iter().map(|file| file.size).sum()),
        if *has_base { " and the base image" } else { "" },
        folder.map(|folder| format!(" into {}", folder.display())).unwrap_or_default()
    ));
    if let Some(folder) = folder {
        let lock = lock.iter().map(|lock| format!(" --lock {}", text::quoted(lock))).join("");
        report::note(format_args!(
            "To build with no network, add: --mirror {} --offline{lock}",
            text::quoted(folder)
        ));
    }
    globals.json.then(|| print_json(&fetched)).transpose()?;
    Ok(ExitCode::SUCCESS)
}
