//! Runs a second command in the container of a `cudaimg run`.

use anyhow::{Context, Result, bail};
use itertools::Either;

use crate::runner::{Engine, RunnerKind, SecondCommand, ShellProcess};

/// Joins the newest shell of the working folder's project, and returns the command's exit status.
pub fn join(runner: Option<RunnerKind>, second: &SecondCommand) -> Result<i64> {
    let here = std::env::current_dir().context("the working folder is gone")?;
    let mut shells = Vec::new();
    if runner != Some(RunnerKind::Engine) {
        shells.extend(
            ShellProcess::all(&here)?.into_iter().map(|(mark, process)| (mark, Either::Left(process))),
        );
    }
    let engine =
        runner.is_none_or(|kind| kind == RunnerKind::Engine).then(|| Engine::connect().ok()).flatten();
    if let Some(engine) = &engine {
        shells
            .extend(engine.shells(&here)?.into_iter().map(|(mark, id)| (mark, Either::Right((engine, id)))));
    }
    match shells.into_iter().max_by(|(a, _), (b, _)| a.cmp(b)) {
        Some((_, Either::Left(process))) => process.join(second),
        Some((_, Either::Right((engine, container)))) => engine.join(&container, second),
        None => bail!("nothing is running for {}; start a shell there with `cudaimg run`", here.display()),
    }
}
