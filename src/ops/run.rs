//! Running a shell or a command in an image.

use anyhow::{Result, bail};

use super::config::Config;
use super::gpus::{ChosenGpus, GpuChoice};
use super::session::Session;
use super::target::{Needs, TargetRequest, open_runner};
use crate::gpu::Selector;
use crate::runner::{
    BlockedLibraries, Display, GpuRequest, InteractiveRun, Mps, RunOptions, Runner, RunnerKind, Target,
};
use crate::util::{Exit, report};

pub struct Run {
    pub target: TargetRequest,
    pub launch: Launch,
}

/// A command and how to start it, in whichever image.
pub struct Launch {
    pub gpus: GpuChoice,
    pub command: Vec<String>,
    pub runner: Option<RunnerKind>,
    pub options: RunOptions,
    pub mps: bool,
    pub display: bool,
}

/// A launch, with all that it needs of this machine.
pub(super) struct Ready<'a> {
    pub runner: Box<dyn Runner>,
    launch: &'a Launch,
    gpus: ChosenGpus,
    mps: Option<Mps>,
    display: Option<Display>,
}

impl Run {
    /// Gives the command's exit status.
    pub fn run(mut self, config: &Config) -> Result<i64> {
        self.target.check()?;
        self.launch.options.check()?;
        let session = Session::open(config)?;
        let ready = self.launch.prepare(&session)?;
        if self.launch.display {
            self.target.selection.add_gl();
        }
        let target = self.target.load(&session, &*ready.runner, Needs::Files)?;
        // A runner that reads the cache keeps it open itself.
        drop(session);
        ready.warn_of_cards(&target);
        ready.command(&target).run(&*ready.runner, &target)
    }
}

impl Launch {
    pub(super) fn prepare(&self, session: &Session) -> Result<Ready<'_>> {
        let runner = open_runner(self.runner, session)?;
        let gpus = self.gpus.choose(Selector::All)?;
        let ChosenGpus { host, cards, .. } = &gpus;
        if cards.is_empty() && self.mps {
            bail!(Exit::NotTried(
                "--mps needs a GPU, and none is attached; `cudaimg doctor` says why".to_owned()
            ));
        }
        if cards.is_empty() && self.gpus.are_demanded() {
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
        Ok(Ready { runner, launch: self, gpus, mps, display })
    }
}

impl Ready<'_> {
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

    /// Why a command that failed with this output says nothing of the version: the card was in the way.
    pub fn obstacle(&self, target: &Target, output: &str) -> Option<String> {
        let ChosenGpus { host, cards, .. } = &self.gpus;
        self.blocked(target).explain(output).or_else(|| {
            let toolkit = target.toolkit.as_ref().filter(|_| self.launch.gpus.are_demanded())?;
            cards.iter().find_map(|card| toolkit.obstacle(card, &host.driver))
        })
    }

    fn blocked(&self, target: &Target) -> BlockedLibraries {
        let (cards, allowed) = (&self.gpus.cards, self.launch.gpus.allow_wrong_results);
        target.toolkit.as_ref().map(|toolkit| toolkit.blocked_on(cards, allowed)).unwrap_or_default()
    }
}
