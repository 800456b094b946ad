//! Starts the Jobs, and follows them to their end.

use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;

use super::cluster::Cluster;
use super::job::{KubernetesJob, Limits};
use super::kinds::{CardKind, Node};
use super::manifest::Manifest;
use super::pod::Pod;
use super::script::Script;
use crate::gputest::results::TestReport;
use crate::gputest::suite::Suite;
use crate::model::{Platform, Reference};
use crate::runner::BlockedLibraries;
use crate::util::report;

const POLL: Duration = Duration::from_secs(1);
/// The API server may be silent for this long, as it is during a restart.
const OUTAGE: Duration = Duration::from_secs(60);

pub struct ClusterRun<'a> {
    pub cluster: &'a Cluster,
    pub suite: &'a Suite,
    /// The test image, in a registry.
    pub image: &'a Reference,
    pub platform: Platform,
    pub user: Option<&'a str>,
    /// The limit applies to each sample.
    pub time_limit: Duration,
    pub start_limit: Duration,
    pub allow_wrong_results: bool,
    /// The files in the image's `LD_PRELOAD`.
    pub preloaded: Vec<String>,
}

impl ClusterRun<'_> {
    pub fn run(&self) -> Result<TestReport> {
        let run_name = format!("cudaimg-test-{:08x}", RandomState::new().hash_one(()) as u32);
        let samples = self.suite.runs_without_display().collect();
        let script = Script { samples, time_limit: self.time_limit, mark: &run_name };
        let mut jobs = Vec::new();
        for kind in &self.cluster.kinds {
            jobs.push(match self.obstacle(kind) {
                Some(why) => Err(why),
                None => Ok(self.start(&format!("{run_name}-{}", kind.card.index), kind, &script)?),
            });
        }
        self.follow(jobs.iter_mut().flatten().collect());
        Ok(self.cluster.gather(self.suite, &jobs, &script, |kind| self.blocked_on(kind)))
    }

    fn blocked_on(&self, kind: &CardKind) -> BlockedLibraries {
        let cards = std::slice::from_ref(&kind.card);
        self.suite.toolkit.blocked_on(cards, self.allow_wrong_results).unless_forwarded(&self.preloaded)
    }

    /// Explains why the image can run on no node of this kind, if that is so.
    fn obstacle(&self, kind: &CardKind) -> Option<String> {
        let Self { suite, platform, .. } = self;
        let on_each = kind.nodes.iter().map(|node| match node.runs(*platform) {
            true => suite.toolkit.obstacle(&kind.card, &node.driver()),
            false => {
                Some(format!("its nodes do not run {platform} images; test them with another --platform"))
            }
        });
        on_each.collect::<Option<Vec<_>>>()?.pop()
    }

    fn start(&self, name: &str, kind: &CardKind, script: &Script) -> Result<KubernetesJob> {
        let caveat = |node: &Node| self.suite.toolkit.caveat(&kind.card, &node.driver());
        kind.nodes.iter().find_map(caveat).into_iter().for_each(report::warn);
        let blocked = self.blocked_on(kind);
        blocked.announce();
        let limits = Limits { to_start: self.start_limit, to_run: script.total_limit() };
        let manifest = self.cluster.patched(&Manifest {
            name,
            image: &self.image.to_string(),
            platform: self.platform,
            ids: self.cluster.ids(self.user),
            command: &script.command(&blocked.stubs(self.platform)?),
            node_labels: &self.cluster.node_labels,
            kind,
            // cudaimg's own limits come first, since their verdicts say more.
            deadline: limits.to_start + limits.to_run + OUTAGE,
        })?;
        report::note(format_args!("Starting the Job {name} for {}", kind.card.name));
        KubernetesJob::create(&self.cluster.kubectl, name, &kind.card.name, &manifest, limits)
    }

    fn follow(&self, mut jobs: Vec<&mut KubernetesJob>) {
        let mut last_answer = Instant::now();
        loop {
            jobs.retain(|job| !job.has_ended());
            if jobs.is_empty() {
                return;
            }
            thread::sleep(POLL);
            let selector = format!("--selector=job-name in ({})", jobs.iter().map(|job| &job.name).join(","));
            match self.cluster.kubectl.list::<Pod>(&["pods", &selector]) {
                Ok(pods) => {
                    jobs.iter_mut().for_each(|job| job.follow(&pods));
                    last_answer = Instant::now();
                }
                Err(error) if error.is_access_denied() || last_answer.elapsed() > OUTAGE => {
                    jobs.iter_mut().for_each(|job| job.give_up(&error));
                }
                Err(_) => {}
            }
        }
    }
}
