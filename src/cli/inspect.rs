use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::globals::Globals;
use super::inspect_runfile;
use super::terminal::{print, print_json};
use crate::model::Platform;
use crate::oci;
use crate::ops::images::inspect;

#[derive(clap::Args)]
pub struct Args {
    /// oci:PATH, engine:NAME, a registry reference, or a runfile
    #[arg(value_name = "IMAGE|FILE.run")]
    image: String,
    /// Show only this platform [default: all]
    #[arg(long)]
    platform: Option<Platform>,
    /// List the pins of the system's packages too
    #[arg(long)]
    packages: bool,
    /// The recipe whose rules are applied to a runfile [default: that of its version]
    #[arg(long)]
    recipe: Option<String>,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    let path = Path::new(&args.image);
    // Some of NVIDIA's runfiles have no extension.
    let is_runfile = args.image.ends_with(".run") || (path.is_file() && !oci::is_archive_name(path));
    if is_runfile || args.recipe.is_some() {
        return inspect_runfile::run(path, args.recipe.as_deref(), args.platform, globals.json);
    }
    let inspected = inspect(&globals.session()?, &args.image, args.platform)?;
    if globals.json {
        return print_json(&inspected);
    }
    let index = inspected.is_index.then(|| format!("{:12}{}", "index", inspected.digest));
    let platforms = inspected.platforms.iter().map(|platform| platform.text(args.packages));
    print(index.into_iter().chain(platforms).join("\n\n"))
}
