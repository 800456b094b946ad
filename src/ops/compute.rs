//! Gives a build the runner that it needs for bytecode.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::build::Computation;
use crate::model::text;
use crate::runtime::{ChosenRunner, Collect, Job, RunnerKind};
use crate::store::Store;

/// Under emulation, a large environment takes many minutes.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

/// In the sandbox, which loads no image into an engine; where that does not start, any runner gives the same result.
pub fn compute(store: &Arc<Store>, computation: &Computation, into: &mut dyn Write) -> Result<()> {
    let open = |kind| ChosenRunner::open(kind, &|| Ok(store.clone()));
    let runner = open(Some(RunnerKind::Sandbox)).or_else(|_| open(None))?.runner;
    let image = runner.load(&computation.image, computation.platform, &[])?;
    let job = Job { env: computation.env.clone(), ..Job::isolated(&image, computation.command.clone(), "/") };
    let finished = runner.run(&job, TIME_LIMIT, Some(Collect { path: computation.result, into }))?;
    let said = text::printable(finished.output.trim_end().lines().last().unwrap_or_default());
    match finished.status {
        Some(0) => Ok(()),
        Some(status) => bail!("it exited with status {status}: {said}"),
        None => bail!("it did not end within {} s", TIME_LIMIT.as_secs()),
    }
}
