use anyhow::Result;

use super::gitlab;
use super::globals::Globals;
use super::terminal::print;
use crate::model::{Flavor, Platform, SourceKind};
use crate::ops::matrix::{Matrix, matrix};
use crate::util::report;

/// GitHub Actions refuses a larger matrix.
const MAX_JOBS: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// Recipes, major versions such as 12, and ranges such as '>=9.1' [default: every version]
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Take this recipe across the versions, in place of the version that it extends
    #[arg(long, value_name = "FILE")]
    recipe: Option<String>,
    /// Only these flavours [default: the recipe's own, else all]
    #[arg(long = "flavor", alias = "flavour", value_delimiter = ',', value_name = "F,F", ignore_case = true)]
    flavors: Vec<Flavor>,
    /// Only these platforms [default: the recipe's own, else all that each version has]
    #[arg(long = "platform", value_delimiter = ',', value_name = "P,P")]
    platforms: Vec<Platform>,
    /// Only versions that have this source, built from it [default: as for build]
    #[arg(long, ignore_case = true)]
    source: Option<SourceKind>,
    /// Only images whose recipe or pins differ from those at this git revision
    #[arg(long, value_name = "REV")]
    changed_since: Option<String>,
    /// Only images with a SHA-256 for every input, which `build --locked` accepts
    #[arg(long)]
    pinned: bool,
    /// Print a GitLab child pipeline, whose jobs extend `.cudaimg` in this file of your repository
    #[arg(long, value_name = "TEMPLATE", value_parser = gitlab::template)]
    gitlab: Option<String>,
}

pub fn run(args: Args, globals: &Globals) -> Result<()> {
    let Args { filters, recipe, flavors, platforms, source, changed_since, pinned, gitlab } = args;
    let jobs = matrix(
        &globals.config(),
        &Matrix { filters, recipe, flavors, platforms, source, changed_since, pinned },
    )?;
    if let Some(template) = gitlab {
        return print(gitlab::pipeline(&template, &jobs)?);
    }
    if jobs.len() > MAX_JOBS {
        report::warn(format_args!(
            "GitHub Actions takes {MAX_JOBS} jobs, and these are {}; narrow the filters",
            jobs.len()
        ));
    }
    // A GitHub step's output must be one line.
    print(serde_json::json!({ "include": jobs }))
}
