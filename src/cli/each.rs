use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use itertools::Itertools;

use super::globals::Globals;
use super::junit::JunitFile;
use super::run::LaunchOptions;
use super::selection::SelectionOptions;
use super::terminal::{print, print_json};
use crate::gputest::one_line;
use crate::ops::each::{Attempt, Each, EachReport, Observer, Order, Outcome};
use crate::util::{Exit, printable, report, text};

#[derive(clap::Args)]
pub struct Args {
    /// Recipes, major versions such as 12, and ranges such as '>=9.1'
    #[arg(value_name = "FILTER", required = true)]
    filters: Vec<String>,
    /// Take this recipe across the versions, in place of the version that it extends
    #[arg(long, value_name = "FILE")]
    recipe: Option<String>,
    /// Find two neighbouring versions between which the result changes, and show what differs
    #[arg(long)]
    bisect: bool,
    /// Work in this folder itself [default: in a clean copy for each version]
    #[arg(long)]
    in_place: bool,
    /// Keep each version's output in this folder [default: a new temporary one]
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    /// Also show the output as it comes, on stderr
    #[arg(long)]
    show_output: bool,
    /// Show the output in GitHub Actions' groups, annotate failures, and add to the job's summary
    #[arg(long)]
    github: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Between versions, prune the cache to this size, such as 10GB, and remove the images that an engine got
    #[arg(long, value_name = "SIZE")]
    max_cache: Option<ByteSize>,
    #[command(flatten)]
    launch: LaunchOptions,
    #[command(flatten)]
    selection: SelectionOptions,
    /// What to run
    #[arg(last = true, required = true, help_heading = "Arguments")]
    command: Vec<String>,
}

struct Progress {
    show_output: bool,
    github: bool,
    /// Whether the output so far ends in the middle of a line.
    mid_line: AtomicBool,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let Args { filters, recipe, bisect, in_place, logs, github, junit, .. } = args;
    let junit = junit.map(JunitFile::at).transpose()?;
    let order = if bisect { Order::Bisect } else { Order::OldestFirst };
    let (launch, max_cache) = (args.launch.into_launch(args.command), args.max_cache.map(|size| size.0));
    let progress = Progress { show_output: args.show_output || github, github, mid_line: false.into() };
    let each =
        Each { filters, recipe, selection: args.selection.into(), launch, order, in_place, logs, max_cache };
    let report = each.run(&globals.config(), &progress)?;
    if globals.json { print_json(&report) } else { print(&report) }?;
    if let Some(file) = junit {
        file.write(&report.junit()?)?;
    }
    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|_| github) {
        let mut file = fs_err::File::options().append(true).create(true).open(PathBuf::from(path))?;
        writeln!(file, "{}", summary(&report))?;
    }
    if bisect { bisect_status(&report) } else { exit_status(&report) }
}

fn exit_status(report: &EachReport) -> Result<ExitCode> {
    match (report.count(Outcome::Failed), report.count(Outcome::NotTried)) {
        (0, 0) => Ok(ExitCode::SUCCESS),
        (0, count) => bail!(Exit::NotTried(format!("{count} of the versions could not be tried"))),
        _ => Ok(ExitCode::FAILURE),
    }
}

fn bisect_status(report: &EachReport) -> Result<ExitCode> {
    let why = match &report.change {
        Some(change) if change.skipped.is_empty() => return Ok(ExitCode::SUCCESS),
        Some(_) => "the change may lie at a version that could not be tried",
        None if report.count(Outcome::NotTried) > 0 => {
            "no change was found, but some versions could not be tried"
        }
        None => {
            bail!("the oldest and the newest version give the same result; without --bisect, all are tried")
        }
    };
    bail!(Exit::NotTried(why.into()))
}

/// The job's summary for GitHub, as a Markdown table.
fn summary(report: &EachReport) -> String {
    let escaped = |c: char| if r"\|`*_<[&~$".contains(c) { format!("\\{c}") } else { c.into() };
    let row = |attempt: &Attempt| {
        format!("\n| {} | {} |", printable(&attempt.recipe).chars().map(escaped).join(""), attempt.verdict())
    };
    format!("| CUDA | Result |\n|---|---|{}", report.versions.iter().map(row).join(""))
}

/// Writes a GitHub workflow command. `%` starts an escape there, so it is escaped itself.
fn github_command(command: &str, text: &str) {
    report::note(format_args!("::{command}::{}", printable(text).replace('%', "%25")));
}

impl Observer for Progress {
    fn started(&self, recipe: &str, log: &Path) {
        match self.github {
            true => github_command("group", &format!("CUDA {recipe}")),
            false => report::note(format_args!("CUDA {}: logging to {}", printable(recipe), log.display())),
        }
    }

    fn printed(&self, chunk: &[u8]) {
        if let Some(&last) = chunk.last().filter(|_| self.show_output) {
            // A closed stderr must not stop the work.
            let _ = io::stderr().write_all(chunk);
            self.mid_line.store(last != b'\n', Ordering::Relaxed);
        }
    }

    fn ended(&self, attempt: &Attempt) {
        if self.mid_line.swap(false, Ordering::Relaxed) {
            report::note("");
        }
        let result = format!("CUDA {} {}", printable(&attempt.recipe), attempt.verdict());
        if !self.github {
            return report::note(result);
        }
        github_command("endgroup", "");
        if attempt.outcome != Outcome::Passed {
            github_command("error", &text::with_detail(result, &one_line(&attempt.detail)));
        }
    }
}
