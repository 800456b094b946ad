//! Runs a shell or a command in an image.

use anyhow::{Result, bail};

use super::config::Config;
use super::gpus::{ChosenGpus, GpuChoice};
use super::session::Session;
use super::target::TargetRequest;
use crate::gpu::Selector;
use crate::model::LayerForm;
use crate::runner::{
    BlockedLibraries, Display, GpuRequest, InteractiveRun, Mps, RunOptions, Runner, RunnerKind, Shell,
    Target, project_folder,
};
use crate::util::{Exit, report};

pub struct Run {
    pub target: TargetRequest,
    pub launch: Launch,
    pub clean: bool,
    pub user: Option<String>,
}

/// A command and its options, independent of the image.
pub struct Launch {
    pub gpus: GpuChoice,
    pub command: Vec<String>,
    pub runner: Option<RunnerKind>,
    pub options: RunOptions,
    pub mps: bool,
    pub display: bool,
}

/// A launch with its runner, cards, MPS and display.
pub(super) struct PreparedLaunch<'a> {
    pub runner: Box<dyn Runner>,
    launch: &'a Launch,
    gpus: ChosenGpus,
    mps: Option<Mps>,
    display: Option<Display>,
}

impl Run {
    /// Returns the command's exit status.
    pub fn run(mut self, config: &Config) -> Result<i64> {
        self.target.check()?;
        self.launch.options.check()?;
        let recipe = self.target.recipe_file()?;
        let project = project_folder(recipe.as_deref().map(AsRef::as_ref))?;
        let shell = Shell { project, recipe, clean: self.clean, user: self.user.take() };
        let session = Session::open(config)?;
        let launch = self.launch.prepare(&session)?;
        if self.launch.display {
            self.target.selection.add_gl();
        }
        let target = self.target.load(&session, &*launch.runner, LayerForm::Tree)?;
        // A runner that reads the cache keeps it open itself.
        drop(session);
        launch.warn_of_cards(&target);
        launch.command(&target).run(&*launch.runner, &target, &shell)
    }
}

impl Launch {
    pub(super) fn prepare(&self, session: &Session) -> Result<PreparedLaunch<'_>> {
        let runner = session.open_runner(self.runner)?;
        let gpus = self.gpus.choose(Selector::All)?;
        let ChosenGpus { host, cards, .. } = &gpus;
        if cards.is_empty() && self.mps {
            bail!(Exit::NotTried(
                "--mps needs a GPU, and none is attached; `cudaimg doctor` says why".into()
            ));
        }
        if cards.is_empty() && self.gpus.requires_gpu() {
            bail!(Exit::NotTried(if host.cards.is_empty() {
                "this machine offers no GPU; `cudaimg doctor` says why".to_owned()
            } else {
                "--gpus asks for a card, but this job was given none".to_owned()
            }));
        }
        let mps = self.mps.then(Mps::find).transpose()?;
        let offload = !cards.is_empty() && host.is_optimus();
        let display = self.display.then(|| Display::of_this_session(offload)).transpose()?;
        let RunOptions { network, ipc, ports, .. } = &self.options;
        let network = network.as_deref().or(display.as_ref().and_then(Display::network));
        runner.check_options(network, ipc.as_deref(), ports)?;
        Ok(PreparedLaunch { runner, launch: self, gpus, mps, display })
    }
}

impl PreparedLaunch<'_> {
    pub fn command(&self, target: &Target) -> InteractiveRun<'_> {
        let (launch, &ChosenGpus { ref host, ref cards, ordered }) = (self.launch, &self.gpus);
        InteractiveRun {
            command: &launch.command,
            options: &launch.options,
            gpus: GpuRequest { host, cards, ordered, display: launch.display, method: launch.gpus.attach },
            blocked: self.blocked(target),
            mps: self.mps.as_ref(),
            display: self.display.as_ref(),
        }
    }

    pub fn warn_of_cards(&self, target: &Target) {
        let (Some(toolkit), driver) = (&target.toolkit, &self.gpus.host.driver) else { return };
        let concern = |card| toolkit.obstacle(card, driver).or_else(|| toolkit.caveat(card, driver));
        self.gpus.cards.iter().filter_map(concern).for_each(report::warn);
        self.blocked(target).announce();
    }

    /// Explains a failure that the card caused, and that therefore says nothing about the CUDA version.
    pub fn obstacle(&self, target: &Target, output: &str) -> Option<String> {
        let ChosenGpus { host, cards, .. } = &self.gpus;
        self.blocked(target).explain(output).or_else(|| {
            let toolkit = target.toolkit.as_ref().filter(|_| self.launch.gpus.requires_gpu())?;
            cards.iter().find_map(|card| toolkit.obstacle(card, &host.driver))
        })
    }

    fn blocked(&self, target: &Target) -> BlockedLibraries {
        let (cards, allowed) = (&self.gpus.cards, self.launch.gpus.allow_wrong_results);
        target.toolkit.as_ref().map(|toolkit| toolkit.blocked_on(cards, allowed)).unwrap_or_default()
    }
}
