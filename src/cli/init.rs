use std::path::PathBuf;

use anyhow::Result;

use super::globals::Globals;
use super::terminal::print_json;
use crate::model::Recipe;
use crate::ops::init::{Started, init};
use crate::util::report;

#[derive(clap::Args)]
pub struct Args {
    /// The recipe to write
    #[arg(default_value = "cudaimg.toml")]
    file: PathBuf,
    /// The shipped recipe to extend
    #[arg(long, default_value = "current", value_name = "VERSION")]
    extends: String,
    /// Print the JSON Schema of recipes, for editors, and write nothing
    #[arg(long)]
    schema: bool,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    if args.schema {
        return print_json(&schemars::schema_for!(Recipe));
    }
    let (Started { version, python }, name) = (init(&args.file, &args.extends)?, args.file.display());
    python.iter().for_each(|file| report::note(format_args!("Found {file}; the image gets its packages.")));
    report::note(format_args!(
        "Wrote {name}. Edit it, then: cudaimg lock {name} && cudaimg build {name} --load"
    ));
    if globals.json {
        print_json(&serde_json::json!({ "recipe": name.to_string(), "extends": version, "python": python }))?;
    }
    Ok(())
}
