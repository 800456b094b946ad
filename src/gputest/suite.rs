//! Compiles the samples, which needs no GPU.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::compile_error;
use super::results::{Outcome, TestReport, TestResult};
use super::samples::{self, Sample};
use crate::gpu::Card;
use crate::model::Arch;
use crate::runner::{Collect, Files, ImageToolkit, Job, LoadedImage, Runner};
use crate::util::report;

const ROOT: &str = "/samples";
const COMPILE_LIMIT: Duration = Duration::from_secs(1200);
/// A test image's configuration holds the compiler's output, and must stay small.
const MAX_COMPILER_LINES: usize = 60;

/// The suite holds everything that is needed to run the samples.
#[derive(Serialize, Deserialize)]
pub struct Suite {
    /// The name and digest of the image under test.
    pub image: String,
    pub digest: String,
    pub toolkit: ImageToolkit,
    pub architectures: Vec<Arch>,
    pub checks: Vec<TestResult>,
    /// Each sample, and how its compilation ended.
    pub samples: Vec<(Sample, TestResult)>,
    /// Whether the test image has the shell that runs the samples in a pod. Test images of 0.1.0 have none.
    #[serde(default)]
    pub has_shell: bool,
    /// The files of each compiled sample, by its name. A test image has them in a layer instead.
    #[serde(skip)]
    pub files: BTreeMap<String, Files>,
}

impl Suite {
    /// Starts a report that has the checks, and no samples yet.
    pub fn report(&self, engine: String, gpus: Vec<Card>) -> TestReport {
        TestReport {
            image: self.image.clone(),
            digest: self.digest.clone(),
            cuda: self.toolkit.version.clone(),
            architectures: self.architectures.clone(),
            engine,
            gpus,
            driver: None,
            attached: None,
            kernel_ran: false,
            users_sample_passed: false,
            checks: self.checks.clone(),
            samples: Vec::new(),
            jobs: Vec::new(),
        }
    }

    pub fn runs_without_display(&self) -> impl Iterator<Item = &Sample> {
        let compiled = self.samples.iter().filter(|(_, result)| result.outcome == Outcome::Compiled);
        compiled.map(|(sample, _)| sample).filter(|sample| !sample.needs_display)
    }

    /// Compiles each sample in a container of its own; `sources` is the folder they were staged in.
    pub fn compile(
        &mut self,
        runner: &dyn Runner,
        compiler: &LoadedImage,
        sources: &Path,
        samples: Vec<Sample>,
    ) -> Result<()> {
        let (count, architectures) = (samples.len(), self.architectures.iter().join(", "));
        let plural = if count == 1 { "" } else { "s" };
        report::note(format_args!("Compiling {count} sample{plural} for {architectures}"));
        let sources = Files::from_folder(sources, ROOT)?.tar()?;
        let compile = |sample| self.compile_one(runner, compiler, &sources, sample);
        let results: Vec<_> = samples.par_iter().map(compile).collect::<Result<_>>()?;
        for (sample, (result, files)) in samples.into_iter().zip(results) {
            self.files.extend(files.map(|files| (sample.name.clone(), files)));
            self.samples.push((sample, result));
        }
        Ok(())
    }

    fn compile_one(
        &self,
        runner: &dyn Runner,
        compiler: &LoadedImage,
        sources: &Bytes,
        sample: &Sample,
    ) -> Result<(TestResult, Option<Files>)> {
        let folder = folder_of(sample);
        let mut job = Job::script(compiler, &format!("set -e\n{}", sample.compile), &[], &folder)?;
        job.archives.push(sources.clone());
        job.set("ARCH_FLAGS", Arch::flags(&self.architectures));
        job.set("CUDAARCHS", self.architectures.iter().map(Arch::number).join(";"));
        self.architectures.iter().take(1).for_each(|oldest| job.set("SM", oldest.number()));
        let mut archive = Vec::new();
        let finished =
            runner.run(&job, COMPILE_LIMIT, Some(Collect { path: &folder, into: &mut archive }))?;
        let output = &finished.output;
        let (mut files, mut first_kept) = (None, 0);
        let (outcome, detail) = match finished.status {
            Some(0) => {
                let products = Files::from_archive(&archive, &folder)?;
                // Makefiles that find a library missing skip their sample, and succeed.
                if products.get(&format!("{folder}/{}", sample.program)).is_some() {
                    files = Some(products.writable());
                    (Outcome::Compiled, String::new())
                } else {
                    (Outcome::Failed, format!("compiling made no program named {}", sample.program))
                }
            }
            Some(samples::UNAVAILABLE) => {
                (Outcome::Skipped, output.trim().lines().last().unwrap_or_default().to_owned())
            }
            Some(_) => {
                let (line, cause) = compile_error::cause(output);
                first_kept = line.saturating_sub(MAX_COMPILER_LINES / 2);
                let remedy = compile_error::remedy(&cause, &self.toolkit).map(|remedy| format!("; {remedy}"));
                (Outcome::Failed, format!("it does not compile: {cause}{}", remedy.unwrap_or_default()))
            }
            None => (Outcome::Failed, format!("compiling took over {} s", COMPILE_LIMIT.as_secs())),
        };
        let output = output.lines().skip(first_kept).take(MAX_COMPILER_LINES).join("\n");
        Ok((TestResult::new(&sample.name, outcome, detail).with_run(finished.took, output), files))
    }
}

/// Returns the folder in the container where a sample is compiled and run.
pub fn folder_of(sample: &Sample) -> String {
    Path::new(ROOT).join(&sample.folder).components().as_path().display().to_string()
}

pub fn command_of(sample: &Sample) -> Vec<String> {
    [vec![format!("{}/{}", folder_of(sample), sample.program)], sample.arguments.clone()].concat()
}
