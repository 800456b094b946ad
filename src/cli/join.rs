use std::process::ExitCode;

use anyhow::Result;

use super::run::exit_code;
use crate::ops::join::join;
use crate::runner::{RunnerKind, SecondCommand};

#[derive(clap::Args)]
pub struct Args {
    /// Be root, as for apt-get install [default: the user of the first command]
    #[arg(long, short, value_name = "root", value_parser = ["root", "0"], hide_possible_values = true)]
    user: Option<String>,
    /// Look only for a command that this runner has started
    #[arg(long, ignore_case = true)]
    runner: Option<RunnerKind>,
    /// What to run [default: a shell]
    #[arg(last = true, help_heading = "Arguments")]
    command: Vec<String>,
}

pub fn run(Args { user, runner, command }: Args) -> Result<ExitCode> {
    join(runner, &SecondCommand::new(command, user.is_some())).map(exit_code)
}
