//! The results of a test, as a table, JSON and JUnit XML.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::{Deserialize, Serialize};

use crate::model::{Version, text};
use crate::runtime::arch::Arch;
use crate::runtime::gpu::{Card, Driver};
use crate::runtime::runner::AttachMethod;

const MAX_DETAIL_CHARS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    Failed,
    /// The card or the driver is the obstacle, not the image.
    CannotRunHere,
    /// It was compiled, and not run.
    Compiled,
    /// It does not apply to this image.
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
    /// What the compiler or the sample printed.
    pub output: String,
}

#[derive(Serialize)]
pub struct TestReport {
    pub image: String,
    /// The image that was tested; for a test image, the one it was made from.
    pub digest: String,
    pub cuda: Version,
    pub architectures: Vec<Arch>,
    pub engine: String,
    pub gpus: Vec<Card>,
    pub driver: Option<Driver>,
    pub attached: Option<AttachMethod>,
    /// Whether a sample that runs a kernel has passed. Of a user's own, that is not known.
    pub kernel_ran: bool,
    #[serde(skip)]
    pub users_sample_passed: bool,
    pub checks: Vec<TestResult>,
    pub samples: Vec<TestResult>,
}

impl TestResult {
    pub fn new(name: &str, outcome: Outcome, detail: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            outcome,
            detail: detail.into(),
            gpu: None,
            seconds: None,
            output: String::new(),
        }
    }

    pub fn with_run(self, took: Duration, output: String) -> Self {
        Self { seconds: Some(took.as_millis() as f64 / 1000.0), output, ..self }
    }
}

impl TestReport {
    pub fn findings(&self) -> impl Iterator<Item = &TestResult> {
        self.checks.iter().chain(&self.samples)
    }

    pub fn junit(&self) -> Result<String> {
        let mut report = quick_junit::Report::new("cudaimg test");
        for (name, findings) in [("checks", &self.checks), ("samples", &self.samples)] {
            let mut suite = TestSuite::new(name);
            suite
                .add_properties(self.heading().into_iter().map(|(name, value)| (name.to_lowercase(), value)));
            suite.add_test_cases(findings.iter().map(|finding| self.test_case(name, finding)));
            report.add_test_suite(suite);
        }
        Ok(report.to_string()?)
    }

    fn test_case(&self, suite: &str, finding: &TestResult) -> TestCase {
        let mut status = match finding.outcome {
            Outcome::Passed => TestCaseStatus::success(),
            Outcome::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            _ => TestCaseStatus::skipped(),
        };
        status.set_message(format!("{}: {}", finding.outcome, finding.detail).trim_end_matches([':', ' ']));
        let mut case = TestCase::new(self.title(finding), status);
        case.set_classname(format!("cuda-{}.{suite}", self.cuda)).set_system_out(finding.output.as_str());
        case.time = finding.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        case
    }

    fn title(&self, finding: &TestResult) -> String {
        match finding.gpu.filter(|_| self.gpus.len() > 1) {
            Some(index) => format!("{} on GPU {index}", finding.name),
            None => finding.name.clone(),
        }
    }

    fn heading(&self) -> Vec<(&'static str, String)> {
        let known =
            |version: &Option<Version>| version.as_ref().map_or("unknown".to_owned(), Version::to_string);
        let card =
            |card: &Card| format!("{}: {}, capability {}", card.index, card.name, known(&card.capability));
        let mut lines = vec![
            ("Image", format!("{} {}", self.image, self.digest)),
            ("CUDA", format!("{}, compiled for {}", self.cuda, self.architectures.iter().join(", "))),
            (
                "Engine",
                self.engine.clone()
                    + &self.attached.map(|way| format!(", GPU attached {way}")).unwrap_or_default(),
            ),
        ];
        lines.extend(self.gpus.iter().map(|gpu| ("GPU", card(gpu))));
        let driver = |driver: &Driver| format!("{} (CUDA {})", known(&driver.version), known(&driver.cuda));
        lines.extend(self.driver.iter().map(|found| ("Driver", driver(found))));
        lines
    }
}

impl fmt::Display for TestReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (name, value) in self.heading() {
            writeln!(f, "{name:8}{}", one_line(&value))?;
        }
        let row = |finding: &TestResult| {
            let time = finding.seconds.map(|seconds| format!("{seconds:.1} s")).unwrap_or_default();
            [one_line(&self.title(finding)), finding.outcome.to_string(), time, one_line(&finding.detail)]
        };
        writeln!(f, "\n{}\n", text::table(["TEST", "RESULT", "TIME", "DETAIL"], self.findings().map(row)))?;
        let tally = |findings: &[TestResult]| {
            let outcomes = findings.iter().map(|finding| finding.outcome).sorted().dedup_with_count();
            outcomes.map(|(count, outcome)| format!("{count} {outcome}")).join(", ")
        };
        write!(f, "Checks: {}. Samples: {}.", tally(&self.checks), tally(&self.samples))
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

/// A program's words, made safe for one cell of a terminal's table.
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
    fn the_table_has_one_line_a_finding_and_a_tally() {
        let table = report().to_string();
        assert!(table.lines().any(|line| line.contains("FAILED") && line.ends_with('&')), "{table}");
        assert!(!table.contains('\x1b'));
        assert!(table.ends_with("Checks: 1 passed. Samples: 1 FAILED, 1 cannot run here, 1 only compiled."));
    }
}
