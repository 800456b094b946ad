//! Builds one report from the Jobs' verdicts and logs.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::cluster::Cluster;
use super::job::KubernetesJob;
use super::kinds::CardKind;
use super::pod::Stage;
use super::script::{SampleRun, Script};
use crate::gpu::CudaError;
use crate::gputest::results::job::{JobResult, Verdict};
use crate::gputest::results::{Outcome, TestReport, TestResult};
use crate::gputest::samples::{Sample, SampleVerdict};
use crate::gputest::suite::Suite;
use crate::runner::BlockedLibraries;

const NO_DISPLAY: &str = "a pod has no display";
const NO_CARD: &str = "the node attached no GPU to the pod; if NVIDIA's is not its default runtime, \
                       set runtimeClassName with --job-patch";

/// The results of one kind of card.
struct KindResults<'a> {
    job: JobResult,
    samples: BTreeMap<&'a str, SampleRun>,
    blocked: BlockedLibraries,
}

impl Cluster {
    /// `jobs` holds each kind's Job, or the reason why it has none.
    pub(super) fn gather(
        &self,
        suite: &Suite,
        jobs: &[Result<KubernetesJob, String>],
        script: &Script,
        blocked_on: impl Fn(&CardKind) -> BlockedLibraries,
    ) -> TestReport {
        let results = |(kind, job)| KindResults::of(kind, job, script, blocked_on(kind));
        let kinds = self.kinds.iter().zip(jobs).map(results).collect_vec();
        let mut report = suite.report(self.to_string(), self.cards());
        for (sample, compiled) in &suite.samples {
            if compiled.outcome == Outcome::Compiled {
                kinds.iter().for_each(|results| report.add(sample, results.result_of(sample, script)));
            } else {
                report.samples.push(compiled.clone());
            }
        }
        TestReport { jobs: kinds.into_iter().map(|results| results.job).collect(), ..report }
    }

    /// Reports only the checks and the compilation, when no sample can run in a pod.
    pub fn nothing_to_run(&self, suite: &Suite) -> TestReport {
        let result = |(sample, compiled): &(Sample, TestResult)| match compiled.outcome {
            Outcome::Compiled => TestResult::new(&sample.name, Outcome::CannotRunHere, NO_DISPLAY),
            _ => compiled.clone(),
        };
        let report = suite.report(self.to_string(), self.cards());
        TestReport { samples: suite.samples.iter().map(result).collect(), ..report }
    }
}

impl<'a> KindResults<'a> {
    fn of(
        kind: &CardKind,
        job: &Result<KubernetesJob, String>,
        script: &'a Script,
        blocked: BlockedLibraries,
    ) -> Self {
        let log = job.as_ref().map_or("", |job| &job.log);
        let mut samples = script.read(log);
        let (mut verdict, mut detail) = match job.as_ref().map(|job| job.stage.clone()) {
            Err(obstacle) => (Verdict::Unfit, obstacle.clone()),
            Ok(Stage::Ended(verdict, detail) | Stage::Waiting(verdict, detail)) => (verdict, detail),
            Ok(Stage::Running) => (Verdict::TimedOut, String::new()),
        };
        let missed_a_card = |sample: &&Sample| {
            samples.get(sample.name.as_str()).is_some_and(|run| needed_a_card(sample, run))
        };
        let without_card = script.samples.iter().copied().filter(missed_a_card).collect_vec();
        if script.saw_no_device(log) && !without_card.is_empty() {
            samples.retain(|name, _| without_card.iter().all(|sample| sample.name != *name));
            (verdict, detail) = (Verdict::NoCard, NO_CARD.to_owned());
        } else if verdict == Verdict::Ran && samples.len() < script.samples.len() {
            let last_line = log.lines().last().unwrap_or_default();
            (verdict, detail) =
                (Verdict::Stopped, format!("the pod's log lacks some results, and ends with {last_line:?}"));
        }
        let (name, node) =
            job.as_ref().map(|job| (Some(job.name.clone()), job.node.clone())).unwrap_or_default();
        let driver = node.as_deref().and_then(|node| kind.driver_of(node));
        let job = JobResult { gpu: kind.card.index, name, node, driver, verdict, detail };
        Self { job, samples, blocked }
    }

    fn result_of(&self, sample: &Sample, script: &Script) -> TestResult {
        let not_run = |why: &str| TestResult::new(&sample.name, Outcome::CannotRunHere, why);
        let result = match self.samples.get(sample.name.as_str()) {
            Some(SampleRun { status, took, output }) => {
                TestResult::judged(sample, *status, output, script.time_limit, &self.blocked)
                    .with_run(*took, output.clone())
            }
            None if sample.needs_display => not_run(NO_DISPLAY),
            None => not_run(&self.job.summary()),
        };
        TestResult { gpu: Some(self.job.gpu), ..result }
    }
}

/// Whether a missing card would explain the sample's failure. A user's own program may need no card.
fn needed_a_card(sample: &Sample, SampleRun { status, output, .. }: &SampleRun) -> bool {
    let names_the_driver = CudaError::named_in(output).is_some() || output.contains("libcuda.so");
    status.is_some_and(|status| sample.judge(status, output) != SampleVerdict::Passed)
        && (names_the_driver || !sample.is_users())
}
