use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::cluster::{ClusterOptions, TestRunner};
use super::globals::Globals;
use super::junit::JunitFile;
use super::target::{GpuOptions, TargetArgs};
use super::terminal::{print, print_json};
use crate::gputest::{Outcome, TestReport};
use crate::model::Arch;
use crate::ops::test::Test;
use crate::util::{Exit, report};

const OUTPUT_LINES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Samples by name, `own`, `nvidia`, `python`, `all`, or a folder of your own [default: own,python]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    samples: Vec<String>,
    /// The architectures to compile for, such as 90 or sm_86 [default: the card's]
    #[arg(long, value_delimiter = ',', value_name = "SM,SM")]
    arch: Vec<Arch>,
    /// Check the image and compile the samples, but run none
    #[arg(long)]
    compile_only: bool,
    /// Save the test image, which `cudaimg test oci:PATH` runs on another machine
    #[arg(short, long, value_name = "DIR|FILE.tar")]
    output: Option<PathBuf>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// How long each sample may run
    #[arg(long, default_value_t = 120, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// What runs the samples [default: the first local runner that works]
    #[arg(long, ignore_case = true, env = "CUDAIMG_RUNNER")]
    runner: Option<TestRunner>,
    #[command(flatten)]
    gpus: GpuOptions,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    cluster: ClusterOptions,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let Args { samples, arch, compile_only, output, junit, timeout, runner, gpus, target, cluster } = args;
    let junit = junit.map(JunitFile::at).transpose()?;
    let test = Test {
        target: target.into(),
        gpus: gpus.into(),
        runner: runner.and_then(TestRunner::local),
        samples,
        arch,
        compile_only,
        output,
        time_limit: Duration::from_secs(timeout.into()),
    };
    let report = if runner == Some(TestRunner::Kubernetes) {
        cluster.into_cluster_test(test)?.run(&globals.config())?
    } else {
        cluster.ensure_unused()?;
        test.run(&globals.config())?
    };
    show_failures(&report);
    if globals.json { print_json(&report) } else { print(&report) }?;
    if let Some(file) = junit {
        file.write(&report.junit()?)?;
    }
    exit_status(&report, compile_only)
}

fn exit_status(report: &TestReport, compile_only: bool) -> Result<ExitCode> {
    let any = |outcome| report.samples.iter().any(|result| result.outcome == outcome);
    if report.results().any(|result| result.outcome == Outcome::Failed) {
        return Ok(ExitCode::FAILURE);
    }
    let untried = report.jobs.iter().filter(|job| !job.is_conclusive());
    let untried = untried.map(|job| format!("{} ({})", report.card_name(job.gpu), job.verdict)).join(", ");
    ensure!(untried.is_empty(), Exit::NotTried(format!("these cards were not tested: {untried}")));
    if report.kernel_ran || compile_only && any(Outcome::Compiled) {
        return Ok(ExitCode::SUCCESS);
    }
    if report.users_sample_passed {
        report::note(
            "Your samples passed. Whether they ran a kernel cannot be seen; add vector-add to `--samples` for that.",
        );
        return Ok(ExitCode::SUCCESS);
    }
    let why = if any(Outcome::Compiled) {
        "no GPU is attached. `cudaimg doctor` says why; --compile-only only checks and compiles, \
             and -o saves a test image for a machine that has one"
    } else if any(Outcome::CannotRunHere) {
        "the samples that have one cannot run here"
    } else if any(Outcome::Passed) {
        "these samples have none; add vector-add"
    } else {
        "this image can compile none of these samples, and has none of these frameworks"
    };
    bail!(Exit::NotTried(format!("no kernel ran: {why}")))
}

fn show_failures(report: &TestReport) {
    let failures = report.results().filter(|result| result.outcome == Outcome::Failed);
    for result in failures.filter(|result| !result.output.trim().is_empty()) {
        let lines = result.output.lines().tail(OUTPUT_LINES_SHOWN);
        let quoted = lines.map(|line| format!("\n  | {}", line.replace(char::is_control, " "))).join("");
        report::note(format_args!("{} printed:{quoted}", report.title(result)));
    }
}
