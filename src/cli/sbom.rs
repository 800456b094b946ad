use anyhow::Result;

use super::globals::Globals;
use super::selection::SelectionOptions;
use super::terminal::print_json;
use crate::ops::images::sbom;

#[derive(clap::Args)]
pub struct Args {
    /// A recipe to build, or an image: oci:PATH, engine:NAME or a registry's reference
    #[arg(value_name = "RECIPE|IMAGE")]
    name: String,
    /// Print the in-toto provenance statement instead
    #[arg(long)]
    provenance: bool,
    #[command(flatten)]
    selection: SelectionOptions,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    print_json(&sbom(&globals.session()?, &args.name, &args.selection.into(), args.provenance)?)
}
