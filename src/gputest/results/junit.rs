//! The results of a test as JUnit XML.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::job::{JobResult, Verdict};
use super::{Outcome, TestReport, TestResult};
use crate::util::text;

impl TestReport {
    pub fn junit(&self) -> Result<String> {
        let mut report = quick_junit::Report::new("cudaimg test");
        for (name, results) in [("checks", &self.checks), ("samples", &self.samples)] {
            let mut suite = TestSuite::new(name);
            suite
                .add_properties(self.heading().into_iter().map(|(name, value)| (name.to_lowercase(), value)));
            suite.add_test_cases(results.iter().map(|result| self.test_case(name, result)));
            report.add_test_suite(suite);
        }
        if !self.jobs.is_empty() {
            let mut suite = TestSuite::new("jobs");
            suite.add_test_cases(self.jobs.iter().map(|job| self.job_case(job)));
            report.add_test_suite(suite);
        }
        Ok(report.to_string()?)
    }

    fn test_case(&self, suite: &str, result: &TestResult) -> TestCase {
        let mut status = match result.outcome {
            Outcome::Passed => TestCaseStatus::success(),
            Outcome::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            _ => TestCaseStatus::skipped(),
        };
        status.set_message(text::with_detail(result.outcome, &result.detail));
        let mut case = TestCase::new(self.title(result), status);
        case.set_classname(format!("cuda-{}.{suite}", self.cuda)).set_system_out(result.output.as_str());
        case.time = result.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        case
    }

    /// A card that could not be tested is an error, which JUnit distinguishes from a failure.
    fn job_case(&self, job: &JobResult) -> TestCase {
        let mut status = match job.verdict {
            Verdict::Ran => TestCaseStatus::success(),
            Verdict::Unfit => TestCaseStatus::skipped(),
            _ => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        status.set_message(job.summary());
        let mut case = TestCase::new(self.card_name(job.gpu), status);
        case.set_classname(format!("cuda-{}.jobs", self.cuda));
        case
    }
}
