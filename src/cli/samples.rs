use std::path::PathBuf;

use anyhow::Result;

use super::globals::Globals;
use super::terminal::{print, print_json};
use crate::model::{Platform, Selection};
use crate::ops::export::write_samples;
use crate::util::report;
use crate::util::text::quoted;

#[derive(clap::Args)]
pub struct Args {
    /// A version such as 9.1, `current`, or a recipe file
    recipe: String,
    /// A new or empty folder
    dir: PathBuf,
    /// Leave out NVIDIA's samples, so that nothing is downloaded
    #[arg(long, conflicts_with = "from")]
    own: bool,
    /// For toolkits that come with samples: a runfile on disk (repeatable), or an installed toolkit
    #[arg(long, value_name = "PATH")]
    from: Vec<PathBuf>,
    /// The platform whose runfile holds the samples [default: this machine's]
    #[arg(long)]
    platform: Option<Platform>,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    let selection =
        Selection { from: args.from, platforms: Vec::from_iter(args.platform), ..Selection::default() };
    let (version, dir) =
        write_samples(&globals.config(), &args.recipe, (!args.own).then_some(&selection), &args.dir)?;
    if globals.json {
        return print_json(&serde_json::json!({ "version": version, "folder": dir.to_string_lossy() }));
    }
    let (sample, recipe) = (quoted(args.dir.join("vector-add")), absolute_name(&args.recipe)?);
    report::note(format_args!("To try one:\n  cd {sample}\n  cudaimg run {recipe} -- make run"));
    print(dir.display())
}

/// The recipe's name in a form that also works from another folder.
fn absolute_name(recipe: &str) -> Result<String> {
    let file = PathBuf::from(recipe);
    Ok(quoted(if file.is_file() { std::path::absolute(file)? } else { file }))
}
