//! Running a shell or a command in an image.

use anyhow::{Result, bail};

use super::config::Config;
use super::session::Session;
use super::target::{GpuChoice, Needs, TargetRequest, open_runner};
use crate::model::{Exit, Lock, report};
use crate::runtime::{Display, GpuRequest, InteractiveRun, Mps, RunOptions, RunnerKind, Selector};

pub struct Run {
    pub target: TargetRequest,
    pub gpus: GpuChoice,
    pub command: Vec<String>,
    pub runner: Option<RunnerKind>,
    pub options: RunOptions,
    pub mps: bool,
    pub display: bool,
}

impl Run {
    /// Gives the command's exit status.
    pub fn run(mut self, config: &Config) -> Result<i64> {
        Lock::preload_shipped();
        self.target.check()?;
        self.options.check()?;
        let session = Session::open(config)?;
        let runner = open_runner(self.runner, &session)?;
        runner.check_modes(self.options.network.as_deref(), self.options.ipc.as_deref())?;
        let (host, cards) = self.gpus.choose(Selector::All)?;
        if cards.is_empty() && self.mps {
            bail!(Exit::NotTried(
                "--mps needs a GPU, and none is attached; `cudaimg doctor` says why".to_owned()
            ));
        }
        if cards.is_empty() && self.gpus.are_demanded() {
            bail!(Exit::NotTried("this machine offers no GPU; `cudaimg doctor` says why".to_owned()));
        }
        let mps = self.mps.then(Mps::find).transpose()?;
        let offload = !cards.is_empty() && host.is_optimus();
        let display = self.display.then(|| Display::of_this_session(offload)).transpose()?;
        if self.display {
            self.target.add_gl();
        }

        let target = self.target.load(&session, &*runner, Needs::Files)?;
        // A runner that reads the cache keeps it open itself.
        drop(session);
        if let Some(toolkit) = &target.toolkit {
            let concern =
                |card| toolkit.obstacle(card, &host.driver).or_else(|| toolkit.caveat(card, &host.driver));
            cards.iter().filter_map(concern).for_each(report::warn);
        }
        let gpus = GpuRequest { host: &host, cards: &cards, display: self.display, method: self.gpus.attach };
        let Self { command, options, .. } = self;
        InteractiveRun { command, options, gpus, mps, display }.run(&*runner, &target)
    }
}
