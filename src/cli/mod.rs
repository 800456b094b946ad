//! The command line: a file for each command, which parses, calls `ops` and prints.

mod build;
mod cache;
mod cluster;
mod completions;
mod diff;
mod doctor;
mod each;
mod export;
mod fetch;
mod gitlab;
mod globals;
mod init;
mod inspect;
mod inspect_runfile;
mod join;
mod junit;
mod list;
mod lock;
mod matrix;
mod next;
mod push;
mod run;
mod samples;
mod sbom;
mod selection;
mod summary;
mod target;
mod terminal;
mod test;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::util::{Exit, report, without_secrets};
use globals::Globals;
use terminal::Stderr;

/// Builds reproducible OCI images of CUDA toolkits, and proves them on a GPU
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

#[derive(Subcommand)]
enum Command {
    /// List the versions, or the components of one
    List(list::Args),
    /// Build an image, and print its digest
    Build(build::Args),
    /// Check an image, compile samples in it, and run them on a GPU
    Test(test::Args),
    /// Run a shell or a command in an image, in this folder and with the GPUs
    Run(run::Args),
    /// Open a second shell, or run a command, in this project's running container
    Join(join::Args),
    /// Run a command in each of several CUDA versions, or find where its result changes
    Each(each::Args),
    /// Push an image to a registry, with its SBOM and provenance
    Push(push::Args),
    /// Print an image's SBOM as SPDX JSON, or its provenance
    Sbom(sbom::Args),
    /// Write a commented recipe to start from
    Init(init::Args),
    /// Write the toolkit as a plain folder, for hosts with no container engine
    Export(export::Args),
    /// Copy out the samples, ready for `make`
    Samples(samples::Args),
    /// Say whether this machine can run a toolkit, and what to do if not
    Doctor(doctor::Args),
    /// Rebuild an image, and say whether it is what its recipe builds
    Verify(verify::Args),
    /// Show an image's toolkit, needs, layers and pins, or where a runfile's paths go
    Inspect(inspect::Args),
    /// Compare two images file by file
    Diff(diff::Args),
    /// Print the images to build, as a matrix for GitHub Actions or a GitLab pipeline
    Matrix(matrix::Args),
    /// Pin the inputs of a recipe, or check that recipes and lock agree
    Lock(lock::Args),
    /// Download a recipe's inputs, into the cache or a folder for --mirror
    Fetch(fetch::Args),
    /// Show, check or prune the cache
    Cache(cache::Args),
    /// Print shell completions or the manual page
    Completions(completions::Args),
}

/// Runs the command in the process's arguments. The status is 0 when done, 1 on failure,
/// 2 on wrong usage, and 3 when the machine lacks a runner or a GPU.
pub fn main() -> ExitCode {
    if let Some(status) = crate::runner::serve_if_helper() {
        return status;
    }
    report::install(&Stderr);
    let Cli { command, globals } = parse();
    dispatch(command, &globals).unwrap_or_else(|error| {
        report::note(format_args!("error: {error:#}"));
        ExitCode::from(error.downcast_ref::<Exit>().map_or(1, Exit::status))
    })
}

fn parse() -> Cli {
    let mut cli = Cli::try_parse().unwrap_or_else(|error| {
        // clap repeats unknown arguments in its error, and `note` redacts any login in them.
        let message = error.to_string();
        if error.use_stderr() && without_secrets(&message) != message {
            report::note(message.trim_end());
            std::process::exit(error.exit_code());
        }
        error.exit()
    });
    cli.globals.gather_repeated(Cli::command());
    cli
}

fn dispatch(command: Command, globals: &Globals) -> Result<ExitCode> {
    share_one_heap();
    rayon::ThreadPoolBuilder::new().num_threads(globals.jobs.map_or(0, usize::from)).build_global()?;
    match command {
        Command::List(args) => list::run(args, globals),
        Command::Build(args) => build::run(args, globals),
        Command::Push(args) => push::run(args, globals),
        Command::Sbom(args) => sbom::run(args, globals),
        Command::Init(args) => init::run(args, globals),
        Command::Export(args) => export::run(args, globals),
        Command::Samples(args) => samples::run(args, globals),
        Command::Inspect(args) => inspect::run(args, globals),
        Command::Matrix(args) => matrix::run(args, globals),
        Command::Lock(args) => lock::run(args, globals),
        Command::Fetch(args) => fetch::run(args, globals),
        Command::Cache(args) => cache::run(args, globals),
        Command::Completions(args) => completions::run(args, globals, Cli::command()),
        // The remaining commands choose their own exit status.
        Command::Test(args) => return test::run(args, globals),
        Command::Run(args) => return run::run(args, globals),
        Command::Join(args) => return join::run(args),
        Command::Each(args) => return each::run(args, globals),
        Command::Doctor(args) => return doctor::run(args, globals),
        Command::Verify(args) => return verify::run(args, globals),
        Command::Diff(args) => return diff::run(args, globals),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// By default glibc gives each thread its own heap, and those heaps reach 500 MB in all on 16 cores.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "mallopt has no safe wrapper"))]
fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call sets one number, before any other thread runs.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
