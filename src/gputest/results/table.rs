//! The results of a test as tables.

use std::fmt;

use itertools::Itertools;

use super::job::{JobResult, Verdict};
use super::{Outcome, TestReport, TestResult, one_line};
use crate::util::text;

impl fmt::Display for TestReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (name, value) in self.heading() {
            writeln!(f, "{name:8}{}", one_line(&value))?;
        }
        let tables = if self.jobs.is_empty() {
            vec![self.table_of(self.results())]
        } else {
            let details = self.table_of(self.results().filter(|result| self.needs_own_row(result)));
            vec![details, self.table_of_jobs(), self.samples_by_card()]
        };
        writeln!(f, "\n{}\n", tables.join("\n\n"))?;
        let tally = |results: &[TestResult]| {
            let outcomes = results.iter().map(|result| result.outcome).sorted().dedup_with_count();
            outcomes.map(|(count, outcome)| format!("{count} {outcome}")).join(", ")
        };
        write!(f, "Checks: {}. Samples: {}.", tally(&self.checks), tally(&self.samples))
    }
}

impl TestReport {
    fn table_of<'a>(&self, results: impl Iterator<Item = &'a TestResult>) -> String {
        let row = |result: &TestResult| {
            let time = result.seconds.map(|seconds| format!("{seconds:.1} s")).unwrap_or_default();
            [one_line(&self.title(result)), result.outcome.to_string(), time, one_line(&result.detail)]
        };
        text::table(["TEST", "RESULT", "TIME", "DETAIL"], results.map(row))
    }

    /// Whether the result has details that the tables of Jobs and cards leave out.
    fn needs_own_row(&self, result: &TestResult) -> bool {
        let Some(job) = self.jobs.iter().find(|job| Some(job.gpu) == result.gpu) else { return true };
        result.outcome != Outcome::Passed && (job.verdict == Verdict::Ran || result.seconds.is_some())
    }

    fn table_of_jobs(&self) -> String {
        let row = |job: &JobResult| {
            let node = job.node.as_deref().unwrap_or_default();
            [self.card_name(job.gpu), node, &job.verdict.to_string(), &job.detail].map(one_line)
        };
        text::table(["CARD", "NODE", "JOB", "DETAIL"], self.jobs.iter().map(row))
    }

    fn samples_by_card(&self) -> String {
        let heading = ["SAMPLE"].into_iter().chain(self.gpus.iter().map(|card| card.name.as_str()));
        let row = |results: &[TestResult]| {
            // A sample that did not compile has one result for all cards.
            let cells = results.iter().cycle().take(self.gpus.len()).map(|result| result.outcome.to_string());
            [one_line(&results[0].name)].into_iter().chain(cells).collect()
        };
        let rows = self.samples.chunk_by(|one, next| one.name == next.name).map(row);
        text::grid([heading.map(one_line).collect()].into_iter().chain(rows))
    }
}
