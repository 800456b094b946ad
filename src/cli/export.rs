use std::path::PathBuf;

use anyhow::Result;

use super::globals::Globals;
use super::selection::SelectionOptions;
use super::terminal::{print, print_json};
use crate::assemble::Environment;
use crate::ops::export::export;
use crate::util::report;
use crate::util::text::quoted;

#[derive(clap::Args)]
#[command(mut_arg("base", |arg| arg.hide(true)), mut_arg("app", |arg| arg.hide(true)))]
pub struct Args {
    /// A version such as 9.1, `current`, or a recipe file
    recipe: String,
    /// A new or empty folder
    dir: PathBuf,
    #[command(flatten)]
    selection: SelectionOptions,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    let exported = export(&globals.config(), &args.recipe, &args.selection.into(), &args.dir)?;
    exported.warnings.iter().for_each(report::warn);
    if globals.json {
        return print_json(&exported);
    }
    let (script, modules) = (quoted(&exported.activate), quoted(exported.folder.join(Environment::MODULES)));
    let series = exported.version.series();
    report::note(format_args!(
        "To use CUDA {series}:\n  . {script}\nor with Lmod:\n  module use {modules} && module load cuda/{series}"
    ));
    print(exported.folder.display())
}
