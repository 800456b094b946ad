//! Checking an image, compiling samples in it, and running them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::config::Config;
use super::gpus::{ChosenGpus, GpuChoice};
use super::session::Session;
use super::subject::Subject;
use super::target::{Needs, TargetRequest, open_runner};
use crate::gpu::{Card, Selector};
use crate::gputest::{ImageChecks, SampleChoice, Suite, TestReport, TestRun};
use crate::oci::{self, Image};
use crate::runner::{Arch, ImageToolkit, Runner, RunnerKind, Target};
use crate::util::{Exit, report};

pub struct Test {
    pub target: TargetRequest,
    pub gpus: GpuChoice,
    pub runner: Option<RunnerKind>,
    pub samples: Vec<String>,
    pub arch: Vec<Arch>,
    pub compile_only: bool,
    /// Where to save the test image.
    pub output: Option<PathBuf>,
    pub time_limit: Duration,
}

impl Test {
    pub fn run(mut self, config: &Config) -> Result<TestReport> {
        self.check()?;
        let session = Session::open(config)?;
        let runner = &*open_runner(self.runner, &session)?;
        let ChosenGpus { host, cards, .. } = self.gpus.choose(Selector::Free)?;
        let target = self.target.load(&session, runner, Needs::Digest)?;
        let suite = match Suite::carried_by(&target.image.labels)? {
            Some(suite) => self.narrow(suite)?,
            None => {
                let suite = self.compile(&session, runner, &target, &cards)?;
                if self.output.is_some() {
                    self.test_image(&session, runner, &target, &suite)?;
                }
                suite
            }
        };
        let GpuChoice { attach: method, allow_wrong_results, .. } = self.gpus;
        let (image, time_limit) = (&target.image, self.time_limit);
        let run =
            TestRun { runner, host: &host, image, suite: &suite, time_limit, method, allow_wrong_results };
        run.run(if self.compile_only { &[] } else { &cards })
    }

    /// Finds the mistakes that need no runner to be seen.
    pub(super) fn check(&mut self) -> Result<()> {
        self.target.check()?;
        self.output.as_deref().map(oci::check_output).transpose()?;
        // An image may be a test image, whose samples have names of their own.
        let is_recipe = matches!(Subject::parse(&self.target.name)?, Subject::Recipe(_));
        match SampleChoice::parse(&self.samples) {
            Ok(choice) if choice.needs_gl() => self.target.selection.add_gl(),
            Err(mistake) if is_recipe => return Err(mistake),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn compile(
        &self,
        session: &Session,
        runner: &dyn Runner,
        target: &Target,
        cards: &[Card],
    ) -> Result<Suite> {
        let choice = SampleChoice::parse(&self.samples)?;
        let toolkit = target.toolkit.clone().with_context(|| {
            format!("{} is not a CUDA image: neither its labels nor CUDA_VERSION name a version that `cudaimg list` has", target.name)
        })?;
        let architectures = self.architectures(&toolkit, cards)?;
        let seen = ImageChecks::of(runner, target)?;
        let checks = seen.findings(&toolkit);

        let (image, digest) = (target.name.clone(), target.digest.clone());
        let mut suite = Suite {
            image,
            digest,
            toolkit,
            architectures,
            checks,
            samples: Vec::new(),
            has_shell: true,
            files: Default::default(),
        };
        if choice.needs_compiler() {
            let toolkit = &suite.toolkit;
            let (compiler, holds) = if seen.has_nvcc() {
                (target.image.clone(), seen.as_compiler())
            } else {
                let devel = self.target.load_compiler(session, runner, target, toolkit)?;
                let holds = ImageChecks::of(runner, &devel)?.as_compiler();
                (devel.image, holds)
            };
            let sources = session.store.writing(tempfile::tempdir_in(session.store.temp_dir()))?;
            let samples =
                choice.stage(sources.path(), &toolkit.version, holds, &session.store, &session.fetcher)?;
            suite.compile(runner, &compiler, sources.path(), samples)?;
        }
        for &(name, is_named) in &choice.frameworks {
            if seen.has_module(name) {
                suite.add_framework(runner, &target.image, name)?;
            } else if is_named {
                suite.skip_framework(name);
            }
        }
        Ok(suite)
    }

    /// Makes the test image, and saves it if `-o` was given.
    pub(super) fn test_image(
        &self,
        session: &Session,
        runner: &dyn Runner,
        target: &Target,
        suite: &Suite,
    ) -> Result<Image> {
        let whole = suite.needs_whole_image().then(|| self.target.image(session)).transpose()?;
        if whole.is_some() {
            report::note(
                "Python and your own samples may read any file, so the test image holds the whole image.",
            );
        }
        let image = suite.test_image(runner, target, whole, &session.store)?;
        if let Some(path) = &self.output {
            oci::save(&image, &[format!("cudaimg-test:{}", suite.toolkit.version)], path)?;
            report::note(format_args!(
                "Saved the test image. On a machine with a GPU: cudaimg test oci:{}",
                path.display()
            ));
        }
        Ok(image)
    }

    fn architectures(&self, toolkit: &ImageToolkit, cards: &[Card]) -> Result<Vec<Arch>> {
        let (oldest, newest) = (&toolkit.support.cc_min, &toolkit.support.cc_max);
        if let Some(arch) = self.arch.iter().find(|arch| !(oldest..=newest).contains(&&arch.capability)) {
            let range = format!("{} to {}", Arch::from(oldest.clone()), Arch::from(newest.clone()));
            bail!(Exit::Usage(format!(
                "this image of CUDA {} cannot compile for {arch}, only for {range}",
                toolkit.version
            )));
        }
        if !self.arch.is_empty() {
            return Ok(self.arch.iter().cloned().sorted().dedup().collect());
        }
        let of_cards = Arch::of_cards(&toolkit.support, cards);
        // The oldest architecture's PTX is what the most cards can take.
        let is_unsure = of_cards.is_empty() || cards.iter().any(|card| card.capability.is_none());
        Ok(is_unsure.then(|| oldest.clone().into()).into_iter().chain(of_cards).dedup().collect())
    }

    /// A test image's samples are compiled already, so only a choice among them is left.
    pub(super) fn narrow(&self, mut suite: Suite) -> Result<Suite> {
        ensure!(
            self.arch.is_empty() && self.output.is_none(),
            Exit::Usage(
                "--arch and --output do not apply to a test image, which is compiled already".to_owned()
            )
        );
        let held = suite.samples.iter().map(|(sample, _)| &sample.name).collect_vec();
        if let Some(name) = self.samples.iter().find(|name| !held.contains(name)) {
            bail!(Exit::Usage(format!(
                "the test image has no sample `{name}`, only {}",
                held.iter().join(", ")
            )));
        }
        suite.samples.retain(|(sample, _)| self.samples.is_empty() || self.samples.contains(&sample.name));
        Ok(suite)
    }
}
