use std::process::ExitCode;

use anyhow::Result;

use super::globals::Globals;
use super::terminal::{print, print_json};
use crate::model::Platform;
use crate::ops::images::{Compared, Diff, diff};
use crate::util::report;

#[derive(clap::Args)]
pub struct Args {
    /// oci:PATH, engine:NAME or a registry reference
    #[arg(value_name = "OLD")]
    old: String,
    /// The image to compare with it
    #[arg(value_name = "NEW")]
    new: String,
    /// Compare only this platform [default: all that both have]
    #[arg(long)]
    platform: Option<Platform>,
    /// Count a file whose time alone differs
    #[arg(long)]
    times: bool,
    /// List the files of changed Debian packages too
    #[arg(long)]
    all_files: bool,
    /// Exit with status 1 if files or settings differ
    #[arg(long)]
    exit_code: bool,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let mut diff = diff(&globals.session()?, &args.old, &args.new, args.platform, args.times)?;
    if args.all_files && !globals.json {
        for compared in &mut diff.platforms {
            compared.differences.files.iter_mut().for_each(|file| file.package = None);
        }
    }
    let Diff { same, removed_platforms, added_platforms, platforms, .. } = &diff;
    if globals.json {
        print_json(&diff)?;
    } else {
        removed_platforms.iter().try_for_each(|platform| print(format_args!("- platform {platform}")))?;
        added_platforms.iter().try_for_each(|platform| print(format_args!("+ platform {platform}")))?;
        for Compared { platform, differences } in platforms {
            let lines = differences.lines(usize::MAX);
            let heading = (!diff.is_single() && !lines.is_empty()).then(|| format!("{platform}:"));
            heading.into_iter().chain(lines).try_for_each(print)?;
        }
        report::note(if *same {
            "the images have the same files and settings".into()
        } else {
            summary(platforms)
        });
    }
    Ok(if args.exit_code && !same { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn summary(platforms: &[Compared]) -> String {
    let all = || platforms.iter().map(|compared| &compared.differences);
    let files = || all().flat_map(|differences| &differences.files);
    let settings: usize = all().map(|differences| differences.settings.len()).sum();
    let mut summary = format!("differences: {} in files, {settings} in settings", files().count());
    if all().any(|differences| !differences.ambiguities.is_empty()) {
        summary += ", and more on some engines";
    }
    if files().any(|file| file.package.is_some()) {
        summary += "; --all-files lists each file";
    }
    summary
}
