//! The last part of `cudaimg lock`: pins the outputs of the steps that use the network.

use anyhow::Result;
use itertools::Itertools;

use super::pinning;
use super::pins::step_outputs::{self, RunStep};
use super::pins::{MissingPins, Relock};
use super::planner::make_plan;
use crate::model::{ImageRequest, Lock, Locks, Platform};
use crate::net::Network;

impl Relock {
    /// The requests whose steps are to be pinned. A platform that a colleague has added may need an emulator,
    /// so that one counts only if it is among `platforms`.
    pub fn with_network_steps(&self, platforms: &[Platform]) -> Vec<ImageRequest> {
        let requests = self.requests.iter().filter(|ImageRequest { loaded, platform, .. }| {
            let is_default = platforms.is_empty()
                && (*platform == Platform::host() || !loaded.recipe.platforms.is_empty());
            loaded.recipe.steps.iter().any(|step| step.network)
                && (is_default || platforms.contains(platform))
        });
        requests.unique_by(|request| (request.loaded.version.series(), request.platform)).cloned().collect()
    }

    /// `new` must hold every other pin. Without `run`, only returns what is missing.
    pub fn pin_steps(
        &self,
        requests: Vec<ImageRequest>,
        (mut locks, new): (Locks, &mut Lock),
        network: Network,
        run: Option<RunStep>,
        update: bool,
    ) -> Result<Vec<MissingPins>> {
        locks.own.iter_mut().for_each(|own| own.lock = new.clone());
        let mut plans = Vec::new();
        for mut request in requests {
            pinning::pin(&mut locks, &mut request, network)?.into_result()?;
            plans.push(make_plan(&request, locks.merged(), network.store)?);
        }
        let known = if update { &Lock::default() } else { locks.merged() };
        step_outputs::relock(plans, known, new, run, !self.is_shared())
    }
}
