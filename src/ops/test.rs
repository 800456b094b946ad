//! Checks an image, compiles samples in it, and runs them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::config::Config;
use super::gpus::{ChosenGpus, GpuChoice};
use super::libraries::LibraryChoice;
use super::load::load_resolved;
use super::names::Subject;
use super::session::Session;
use super::target::TargetRequest;
use crate::gpu::{self, Card, Selector};
use crate::gputest::{ImageChecks, SampleChoice, Suite, TestReport, TestRun};
use crate::model::{Arch, Flavor, LayerForm, Selection, recipe};
use crate::oci::{self, Image};
use crate::runner::{Forwarders, ImageToolkit, Runner, RunnerKind, Target};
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
        let runner = &*session.open_runner(self.runner)?;
        let ChosenGpus { host, cards, .. } = self.gpus.choose(Selector::Free)?;
        // The report names the image's digest, for which the layers must be compressed.
        let target = self.target.load(&session, runner, LayerForm::Blob)?;
        let suite = match Suite::carried_by(&target.image.labels)? {
            Some(suite) => self.choose_samples(suite)?,
            None => {
                let suite = self.compile(&session, runner, &target, &cards)?;
                if self.output.is_some() {
                    self.test_image(&session, runner, &target, &suite)?;
                }
                suite
            }
        };
        let (image, time_limit, options) = (&target.image, self.time_limit, &self.gpus);
        let choice = LibraryChoice {
            session: &session,
            runner,
            options,
            driver: &host.driver,
            image,
            toolkit: &suite.toolkit,
        };
        let run = TestRun { runner, host: &host, image, suite: &suite, time_limit, method: options.attach };
        run.run(if self.compile_only { &[] } else { &cards }, |card| choice.on(std::slice::from_ref(card)))
    }

    /// Finds the usage errors that show without a runner.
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
        let image_checks = ImageChecks::of(runner, target)?;
        let checks = image_checks.results(&toolkit);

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
            let (compiler, contents) = if image_checks.has_nvcc() {
                (target.image.clone(), image_checks.as_compiler())
            } else {
                let devel = self.load_compiler(session, runner, target, toolkit)?;
                let contents = ImageChecks::of(runner, &devel)?.as_compiler();
                (devel.image, contents)
            };
            let sources = session.store.writing(tempfile::tempdir_in(session.store.temp_dir()))?;
            let samples =
                choice.stage(sources.path(), &toolkit.version, contents, &session.store, &session.fetcher)?;
            suite.compile(runner, &compiler, sources.path(), samples)?;
        }
        for &(name, is_named) in &choice.frameworks {
            if image_checks.has_module(name) {
                suite.add_framework(runner, &target.image, name)?;
            } else if is_named {
                suite.skip_framework(name);
            }
        }
        Ok(suite)
    }

    /// For a target without nvcc, loads an image with nvcc and the headers of the same components.
    fn load_compiler(
        &self,
        session: &Session,
        runner: &dyn Runner,
        target: &Target,
        toolkit: &ImageToolkit,
    ) -> Result<Target> {
        let (flavor, platforms) = (Some(Flavor::Devel), vec![target.image.platform]);
        let mut selection = Selection { flavor, platforms, ..self.target.selection.clone() };
        if !toolkit.components.is_empty() {
            selection.components = [toolkit.components.as_slice(), &["nvcc".to_owned()]].concat();
        }
        let mut loaded = match Subject::parse(&self.target.name)? {
            Subject::Recipe(name) => recipe::load(name)?,
            Subject::Image(_) => recipe::load(&toolkit.version.series())?,
        };
        // The samples need only the compiler, and none of the user's own programs.
        (loaded.recipe.steps, loaded.recipe.app, selection.app) = Default::default();
        (loaded.recipe.entrypoint, loaded.recipe.cmd) = Default::default();
        let source = selection.source.or(loaded.recipe.source);
        if source.is_some_and(|source| loaded.recipe.fullest_flavor(source) < Flavor::Devel) {
            selection.source = Some(loaded.recipe.best_source());
        }
        load_resolved(session, runner, &session.resolve(&loaded, &selection)?, LayerForm::Tree)
    }

    /// Makes the test image, and saves it if `-o` was given.
    pub(super) fn test_image(
        &self,
        session: &Session,
        runner: &dyn Runner,
        target: &Target,
        suite: &Suite,
    ) -> Result<Image> {
        let forwards = !Forwarders::OfImage.preloaded(&target.image).is_empty();
        let whole =
            (forwards || suite.needs_whole_image()).then(|| self.target.image(session)).transpose()?;
        if suite.needs_whole_image() {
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
        let of_cards = gpu::architectures(&toolkit.support, cards);
        // The most cards can run the oldest architecture's PTX.
        let is_unsure = of_cards.is_empty() || cards.iter().any(|card| card.capability.is_none());
        Ok(is_unsure.then(|| oldest.clone().into()).into_iter().chain(of_cards).dedup().collect())
    }

    /// A test image's samples are compiled already, so the options can only choose among them.
    pub(super) fn choose_samples(&self, mut suite: Suite) -> Result<Suite> {
        let message = "--arch and --output do not apply to a test image, which is compiled already";
        ensure!(self.arch.is_empty() && self.output.is_none(), Exit::Usage(message.into()));
        let names = suite.samples.iter().map(|(sample, _)| &sample.name).collect_vec();
        if let Some(name) = self.samples.iter().find(|name| !names.contains(name)) {
            let names = names.iter().join(", ");
            bail!(Exit::Usage(format!("the test image has no sample `{name}`, only {names}")));
        }
        suite.samples.retain(|(sample, _)| self.samples.is_empty() || self.samples.contains(&sample.name));
        Ok(suite)
    }
}
