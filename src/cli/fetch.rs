use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use super::globals::Globals;
use super::selection::SelectionOptions;
use super::terminal::print_json;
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
    selection: SelectionOptions,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    let folder = args.output.as_deref();
    let fetched = fetch(&globals.session()?, &args.recipe, &args.selection.into(), folder)?;
    let FetchReport { files, lock, has_base, .. } = &fetched;
    report::note(format_args!(
        "Fetched {} ({}){}{}.",
        text::counted(files.len(), "file"),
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
    if globals.json { print_json(&fetched) } else { Ok(()) }
}
