use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, ValueEnum};

use crate::net::registry;
use crate::ops::{Config, Session};
use crate::runner::{RunnerKind, StepOptions};
use crate::util::Address;

/// `--runner` for the commands that run only a build's steps. `Globals` reads the value.
#[derive(clap::Args)]
pub struct StepRunnerOption {
    /// What runs the build's steps and packages' scripts [default: $CUDAIMG_RUNNER, or the sandbox, or an engine]
    #[arg(long, ignore_case = true, value_parser = ["sandbox", "engine"])]
    runner: Option<String>,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// Where downloads and layers are kept [default: ~/.cache/cudaimg]
    #[arg(long, global = true, env = "CUDAIMG_CACHE", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// A lock whose pins override the shipped ones [default: the one beside a recipe file]
    #[arg(long, global = true, value_name = "FILE")]
    pub lock: Option<PathBuf>,
    /// Fail rather than record any pin
    #[arg(long, global = true)]
    pub locked: bool,
    /// Take inputs only from the cache and --mirror
    #[arg(long, global = true)]
    pub offline: bool,
    /// A server or folder that holds inputs under their own names; tried first (repeatable)
    #[arg(long, global = true, env = "CUDAIMG_MIRROR", hide_env_values = true, value_name = "URL|DIR")]
    pub mirror: Vec<Address>,
    /// How many cores to use [default: all]
    #[arg(short, long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// Open a shell where a build's step fails [default: ask on a terminal]
    #[arg(long, global = true)]
    pub shell_on_failure: bool,
    /// The command's `--runner`, or else its variable.
    #[arg(skip)]
    runner: Option<RunnerKind>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub registry: registry::Options,
}

impl Globals {
    /// Merges a repeatable option's values from before and after the subcommand. clap keeps only the
    /// innermost level's, so the command line is parsed again with no option marked global.
    pub fn gather_repeated(&mut self, mut command: Command) {
        fn local(command: Command) -> Command {
            command.mut_args(|option| option.global(false)).mut_subcommands(local)
        }
        command.build();
        let matches = local(command).get_matches();
        gather(&matches, "mirror", &mut self.mirror);
        gather(&matches, "registry_ca", &mut self.registry.registry_ca);
        gather(&matches, "plain_http", &mut self.registry.plain_http);
        let chosen = matches.subcommand().and_then(|(_, own)| own.try_get_raw("runner").ok()??.next());
        let names = chosen.map(OsString::from).into_iter().chain(std::env::var_os("CUDAIMG_RUNNER"));
        self.runner = names.filter_map(|name| RunnerKind::from_str(name.to_str()?, true).ok()).next();
    }

    pub fn config(&self) -> Config {
        let Self { cache_dir, lock, locked, offline, mirror: mirrors, registry, .. } = self.clone();
        let steps = StepOptions { runner: self.runner, shell_on_failure: self.shell_on_failure };
        Config { cache_dir, lock, locked, offline, mirrors, registry, steps }
    }

    pub fn session(&self) -> Result<Session> {
        Session::open(&self.config())
    }
}

/// Keeps the values from the environment if the command line gives none.
fn gather<T: Clone + Send + Sync + 'static>(top: &ArgMatches, option: &str, values: &mut Vec<T>) {
    let levels = std::iter::successors(Some(top), |level| Some(level.subcommand()?.1));
    let on_line = levels.filter(|level| level.value_source(option) == Some(ValueSource::CommandLine));
    let given: Vec<T> = on_line.filter_map(|level| level.get_many(option)).flatten().cloned().collect();
    if !given.is_empty() {
        *values = given;
    }
}

#[cfg(test)]
mod tests {
    use clap::{ArgAction, Args};

    use super::*;

    #[test]
    fn no_repeatable_option_is_left_out_of_gathering() {
        let command = Globals::augment_args(Command::new("cudaimg"));
        let repeatable =
            command.get_arguments().filter(|option| matches!(option.get_action(), ArgAction::Append));
        let names: Vec<_> = repeatable.map(|option| option.get_id().as_str()).collect();
        assert_eq!(names, ["mirror", "registry_ca", "plain_http"]);
    }
}
