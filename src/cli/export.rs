use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::globals::Globals;
use super::terminal::{print, print_json};
use crate::assemble::Environment;
use crate::model::Selection;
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
    selection: Selection,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let exported = export(&globals.config(), &args.recipe, &args.selection, &args.dir)?;
    exported.warnings.iter().for_each(report::warn);
    if globals.json {
        print_json(&exported)?;
    } else {
        let (script, modules) =
            (quoted(&exported.activate), quoted(exported.folder.join(Environment::MODULES)));
        let series = exported.version.series();
        report::note(format_args!(
            "To use CUDA {series}:\n  . {script}\nor with Lmod:\n  module use {modules} && module load cuda/{series}"
        ));
        print(exported.folder.display())?;
    }
    Ok(ExitCode::SUCCESS)
}
