//! The results of `each`, as a table, JSON and JUnit XML.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;

use super::contents::Difference;
use crate::gputest::one_line;
use crate::model::Version;
use crate::util::text;

#[derive(Serialize)]
pub struct EachReport {
    pub command: Vec<String>,
    pub runner: String,
    pub logs: PathBuf,
    /// The versions that were tried, oldest first.
    pub versions: Vec<Attempt>,
    /// The recipes that the filters name, but that lack the platform or source.
    pub not_offered: Vec<String>,
    /// The result of `--bisect`.
    pub change: Option<Change>,
}

#[derive(Serialize)]
pub struct Attempt {
    pub recipe: String,
    pub version: Version,
    pub outcome: Outcome,
    /// The command's exit status, if it ran.
    pub status: Option<i64>,
    pub seconds: Option<f64>,
    /// The first error line, or why the version could not be tried.
    pub detail: String,
    pub log: PathBuf,
    /// The start and end of the log.
    #[serde(skip)]
    pub output: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    Failed,
    NotTried,
}

#[derive(Serialize)]
pub struct Change {
    pub older: String,
    pub newer: String,
    pub newer_passes: bool,
    /// The recipes between the two, none of which could be tried.
    pub skipped: Vec<String>,
    pub differences: Vec<Difference>,
}

impl EachReport {
    pub fn count(&self, outcome: Outcome) -> usize {
        self.versions.iter().filter(|attempt| attempt.outcome == outcome).count()
    }

    pub fn junit(&self) -> Result<String> {
        let mut suite = TestSuite::new(self.command.iter().map(text::quoted).join(" "));
        suite.add_property(("runner", self.runner.as_str()));
        suite.add_test_cases(self.versions.iter().map(Attempt::test_case));
        let mut report = quick_junit::Report::new("cudaimg each");
        report.add_test_suite(suite);
        Ok(report.to_string()?)
    }
}

impl Attempt {
    /// The result in words, such as "failed with status 2".
    pub fn verdict(&self) -> String {
        match (self.outcome, self.status) {
            (Outcome::Passed, _) => "passed".into(),
            (Outcome::Failed, Some(status)) => format!("failed with status {status}"),
            _ => "could not be tried".into(),
        }
    }

    fn test_case(&self) -> TestCase {
        let mut status = match self.outcome {
            Outcome::Passed => TestCaseStatus::success(),
            Outcome::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Outcome::NotTried => TestCaseStatus::skipped(),
        };
        status.set_message(text::with_detail(self.verdict(), &self.detail));
        let mut case = TestCase::new(format!("CUDA {}", self.recipe), status);
        case.set_classname("cudaimg.each").set_system_out(self.output.as_str());
        case.time = self.seconds.map(Duration::from_secs_f64);
        case
    }
}

impl fmt::Display for EachReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let row = |attempt: &Attempt| {
            let time = attempt.seconds.map(|seconds| format!("{seconds:.1} s")).unwrap_or_default();
            [one_line(&attempt.recipe), attempt.outcome.to_string(), time, one_line(&attempt.detail)]
        };
        let table = text::table(["CUDA", "RESULT", "TIME", "DETAIL"], self.versions.iter().map(row));
        let outcomes = self.versions.iter().map(|attempt| attempt.outcome).sorted().dedup_with_count();
        let tally = outcomes.map(|(count, outcome)| format!("{count} {outcome}")).join(", ");
        write!(f, "{table}\n\n{tally}. The logs are in {}", self.logs.display())?;
        self.change.iter().try_for_each(|change| write!(f, "\n\n{change}"))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (older, newer) = (one_line(&self.older), one_line(&self.newer));
        let (before, after) = if self.newer_passes { ("fails", "passes") } else { ("passes", "fails") };
        write!(f, "The command {before} with {older} and {after} with {newer}.")?;
        if !self.skipped.is_empty() {
            write!(f, " Between them, {} could not be tried.", one_line(&self.skipped.join(", ")))?;
        }
        if self.differences.is_empty() {
            return write!(f, " Their compilers and libraries have the same versions.");
        }
        let shown = |version: &Option<String>| version.clone().unwrap_or_else(|| "-".into());
        let rows =
            self.differences.iter().map(|row| [row.name.clone(), shown(&row.older), shown(&row.newer)]);
        write!(f, "\n\n{}", text::table(["DIFFERS", &older, &newer], rows))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Passed => "passed",
            Self::Failed => "FAILED",
            Self::NotTried => "not tried",
        })
    }
}
