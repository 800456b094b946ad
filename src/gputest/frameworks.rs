//! Python's GPU frameworks. Importing one is a check, and its computation is a sample that needs no compiling.

use std::time::Duration;

use anyhow::Result;

use super::results::{Outcome, TestResult};
use super::samples::Sample;
use super::suite::{Suite, folder_of};
use crate::runner::{Files, Job, LoadedImage, RunError, Runner};
use crate::util::report;

const SCRIPT: &str = include_str!("frameworks.py");
const IMPORT_LIMIT: Duration = Duration::from_secs(600);

impl Suite {
    pub fn add_framework(&mut self, runner: &dyn Runner, image: &LoadedImage, name: &str) -> Result<()> {
        report::note(format_args!("Importing {name}"));
        let (sample, mut files) = (Sample::of_framework(name), Files::default());
        let folder = folder_of(&sample);
        let program = format!("{folder}/{}", sample.program);
        files.add(&program, SCRIPT, true)?;

        let command = vec![program, name.to_owned(), "import".to_owned()];
        let job = Job { user: None, archives: vec![files.tar()?], ..Job::isolated(image, command, &folder) };
        let check = |outcome, detail: &str| TestResult::new(&format!("import {name}"), outcome, detail);
        let check = match runner.run(&job, IMPORT_LIMIT, None) {
            Err(RunError::NotStarted(why)) => {
                check(Outcome::Failed, &format!("Python does not start: {why:#}"))
            }
            finished => {
                let finished = finished?;
                let last_line = finished.output.trim_end().lines().last().unwrap_or_default();
                let check = match finished.status {
                    Some(0) => check(Outcome::Passed, last_line),
                    Some(_) => check(Outcome::Failed, last_line),
                    None => check(Outcome::Failed, &format!("it took over {} s", IMPORT_LIMIT.as_secs())),
                };
                check.with_run(finished.took, finished.output)
            }
        };
        if check.outcome == Outcome::Passed {
            self.files.insert(name.to_owned(), files);
            let result = TestResult::new(name, Outcome::Compiled, "imported; its computation needs a GPU");
            self.samples.push((sample, result));
        }
        self.checks.push(check);
        Ok(())
    }

    /// Reports a framework that was asked for by name, and that the image lacks.
    pub fn skip_framework(&mut self, name: &str) {
        let result = TestResult::new(name, Outcome::Skipped, format!("the image has no {name}"));
        self.samples.push((Sample::of_framework(name), result));
    }
}
