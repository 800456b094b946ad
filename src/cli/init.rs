use std::path::PathBuf;

use anyhow::Result;

use super::globals::Globals;
use super::terminal::print_json;
use crate::model::Recipe;
use crate::ops::init::{Section, Started, init};
use crate::util::report;

#[derive(clap::Args)]
pub struct Args {
    /// The recipe to write
    #[arg(default_value = "cudaimg.toml")]
    file: PathBuf,
    /// The shipped recipe to extend [default: the one that the project's files imply, or current]
    #[arg(long, value_name = "VERSION")]
    extends: Option<String>,
    /// Print the JSON Schema of recipes, for editors, and write nothing
    #[arg(long)]
    schema: bool,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    if args.schema {
        return print_json(&schemars::schema_for!(Recipe));
    }
    let Started { version, packages, notes } = init(&globals.config(), &args.file, args.extends.as_deref())?;
    let name = args.file.display();
    notes.iter().for_each(report::note);
    report::note(format_args!(
        "Wrote {name}. Edit it, then: cudaimg lock {name} && cudaimg build {name} --load"
    ));
    if globals.json {
        let file_of = |section| packages.as_ref().filter(|own| own.section == section).map(|own| &own.file);
        let (python, conda) = (file_of(Section::Python), file_of(Section::Conda));
        print_json(
            &serde_json::json!({ "recipe": name.to_string(), "extends": version, "python": python, "conda": conda, "notes": notes }),
        )?;
    }
    Ok(())
}
