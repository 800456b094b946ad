//! The results of a test, which are also its JSON.

pub mod job;
mod junit;
mod table;

use std::fmt;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::samples::{Sample, SampleVerdict};
use crate::gpu::{Card, Driver};
use crate::model::{Arch, Version};
use crate::runner::{AttachMethod, BlockedLibraries};
use job::JobResult;

const MAX_DETAIL_CHARS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    Failed,
    /// The card or the driver is at fault, not the image.
    CannotRunHere,
    /// The sample was compiled, and not run.
    Compiled,
    /// The check or sample does not apply to this image.
    Skipped,
}

/// The result of one check, or of one sample on one card.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestResult {
    pub name: String,
    pub outcome: Outcome,
    pub detail: String,
    /// The card's index.
    pub gpu: Option<u32>,
    pub seconds: Option<f64>,
    /// The output of the compiler or the sample.
    pub output: String,
}

#[derive(Serialize)]
pub struct TestReport {
    pub image: String,
    /// For a test image, the digest is that of the image it was made from.
    pub digest: String,
    pub cuda: Version,
    pub architectures: Vec<Arch>,
    pub engine: String,
    pub gpus: Vec<Card>,
    pub driver: Option<Driver>,
    pub attached: Option<AttachMethod>,
    /// Whether a sample that runs a kernel has passed. A user's own samples do not count.
    pub kernel_ran: bool,
    #[serde(skip)]
    pub users_sample_passed: bool,
    pub checks: Vec<TestResult>,
    pub samples: Vec<TestResult>,
    /// A cluster has one Job for each entry of `gpus`, which then lists kinds of card.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobResult>,
}

impl TestResult {
    pub fn new(name: &str, outcome: Outcome, detail: impl Into<String>) -> Self {
        let (name, detail) = (name.to_owned(), detail.into());
        Self { name, outcome, detail, gpu: None, seconds: None, output: String::new() }
    }

    /// `status` is `None` if the sample ran into `time_limit`.
    pub fn judged(
        sample: &Sample,
        status: Option<i64>,
        output: &str,
        time_limit: Duration,
        blocked: &BlockedLibraries,
    ) -> Self {
        let (outcome, detail) = match status.map(|status| sample.judge(status, output)) {
            Some(SampleVerdict::Passed) => (Outcome::Passed, String::new()),
            Some(SampleVerdict::Failed(why)) => match blocked.explain(output) {
                Some(reason) => (Outcome::CannotRunHere, reason),
                None => (Outcome::Failed, why),
            },
            Some(SampleVerdict::CannotRunHere(why)) => (Outcome::CannotRunHere, why),
            None => (Outcome::Failed, format!("it did not end within {} s", time_limit.as_secs())),
        };
        Self::new(&sample.name, outcome, detail)
    }

    pub fn with_run(self, took: Duration, output: String) -> Self {
        Self { seconds: Some(took.as_millis() as f64 / 1000.0), output, ..self }
    }
}

impl TestReport {
    pub fn add(&mut self, sample: &Sample, result: TestResult) {
        let passed = result.outcome == Outcome::Passed;
        // Test images of 0.1.0 mark every user's sample as running a kernel.
        self.kernel_ran |= passed && sample.runs_kernel && !sample.is_users();
        self.users_sample_passed |= passed && sample.is_users();
        self.samples.push(result);
    }

    pub fn results(&self) -> impl Iterator<Item = &TestResult> {
        self.checks.iter().chain(&self.samples)
    }

    pub fn title(&self, result: &TestResult) -> String {
        match result.gpu {
            Some(index) if !self.jobs.is_empty() => format!("{} on {}", result.name, self.card_name(index)),
            Some(index) if self.gpus.len() > 1 => format!("{} on GPU {index}", result.name),
            _ => result.name.clone(),
        }
    }

    pub fn card_name(&self, index: u32) -> &str {
        self.gpus.iter().find(|card| card.index == index).map_or("", |card| &card.name)
    }

    pub(super) fn heading(&self) -> Vec<(&'static str, String)> {
        let known =
            |version: &Option<Version>| version.as_ref().map_or("unknown".to_owned(), Version::to_string);
        let card =
            |card: &Card| format!("{}: {}, capability {}", card.index, card.name, known(&card.capability));
        let attached = self.attached.map(|method| format!(", GPU attached {method}")).unwrap_or_default();
        let mut lines = vec![
            ("Image", format!("{} {}", self.image, self.digest)),
            ("CUDA", format!("{}, compiled for {}", self.cuda, self.architectures.iter().join(", "))),
            ("Engine", format!("{}{attached}", self.engine)),
        ];
        lines.extend(self.gpus.iter().map(|gpu| ("GPU", card(gpu))));
        let driver = |driver: &Driver| format!("{} (CUDA {})", known(&driver.version), known(&driver.cuda));
        lines.extend(self.driver.iter().map(|found| ("Driver", driver(found))));
        lines
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Passed => "passed",
            Self::Failed => "FAILED",
            Self::CannotRunHere => "cannot run here",
            Self::Compiled => "only compiled",
            Self::Skipped => "skipped",
        })
    }
}

/// Shortens a program's output to one line that is safe to print in a table.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ").split_whitespace().join(" ").chars().take(MAX_DETAIL_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report() -> TestReport {
        let odd = TestResult::new("a<b>", Outcome::Failed, "said \"no\"\n\x1b[2J&");
        TestReport {
            image: "cuda:13.5".into(),
            digest: "sha256:00".into(),
            cuda: "13.5".parse().unwrap(),
            architectures: vec!["90".parse().unwrap()],
            engine: "Docker".into(),
            gpus: Vec::new(),
            driver: None,
            attached: None,
            kernel_ran: false,
            users_sample_passed: false,
            checks: vec![TestResult::new("no driver file", Outcome::Passed, "")],
            samples: vec![
                odd.with_run(Duration::from_millis(1500), "]]>\0</system-out>".into()),
                TestResult::new("ptx", Outcome::CannotRunHere, "too new"),
                TestResult::new("vector-add", Outcome::Compiled, ""),
            ],
            jobs: Vec::new(),
        }
    }

    #[test]
    fn junit_counts_what_did_not_run_as_skipped_and_keeps_text_as_text() {
        let xml = report().junit().unwrap();
        assert_eq!((xml.matches("<skipped").count(), xml.matches("<failure").count()), (2, 1), "{xml}");
        assert!(xml.contains("a&lt;b&gt;") && xml.contains("&lt;/system-out&gt;"), "{xml}");
        assert!(!xml.contains(['\0', '\x1b']));
    }

    #[test]
    fn the_table_has_one_line_a_result_and_a_tally() {
        let table = report().to_string();
        assert!(table.lines().any(|line| line.contains("FAILED") && line.ends_with('&')), "{table}");
        assert!(!table.contains('\x1b'));
        assert!(table.ends_with("Checks: 1 passed. Samples: 1 FAILED, 1 cannot run here, 1 only compiled."));
    }
}
