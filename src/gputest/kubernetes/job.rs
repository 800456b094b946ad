//! Creating a Kubernetes Job, following it to its verdict, and removing it.

use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::kubectl::{Kubectl, Refusal};
use super::manifest::CONTAINER;
use super::pod::{Cause, Pod, Stage};
use crate::gputest::job_result::Verdict;
use crate::gputest::results::one_line;
use crate::runner::{Signalled, Tracked};
use crate::util::report;

/// A kubelet tries a failed pull again after ten seconds, which gets past a hiccup.
const PULL_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Limits {
    pub to_start: Duration,
    pub to_run: Duration,
}

pub struct KubernetesJob {
    pub name: String,
    pub node: Option<String>,
    pub stage: Stage,
    pub log: String,
    /// The kind of card, for messages.
    title: String,
    made: Instant,
    /// When the Job reached its present stage.
    since: Instant,
    pod: Option<String>,
    limits: Limits,
    in_cluster: Tracked<InCluster>,
}

struct InCluster {
    kubectl: Kubectl,
    name: String,
    removal: Once,
}

impl KubernetesJob {
    pub fn create(
        kubectl: &Kubectl,
        name: &str,
        title: &str,
        manifest: &str,
        limits: Limits,
    ) -> Result<Self> {
        let mut stage = Stage::Waiting(Verdict::NotStarted, "the cluster has made no pod for the Job".into());
        // A call that failed may have made the Job all the same.
        let in_cluster = Tracked::new(|| {
            if let Err(refusal) = kubectl.call(&["create", "--filename=-"], manifest.as_bytes()) {
                stage = ended_by(&refusal, Verdict::Refused);
            }
            Ok(InCluster { kubectl: kubectl.clone(), name: name.to_owned(), removal: Once::new() })
        })?;
        let (name, title, made) = (name.to_owned(), title.to_owned(), Instant::now());
        Ok(Self {
            name,
            node: None,
            stage,
            log: String::new(),
            title,
            made,
            since: made,
            pod: None,
            limits,
            in_cluster,
        })
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended(..))
    }

    /// Updates the stage from the cluster's pods.
    pub fn follow(&mut self, pods: &[Pod]) {
        let pod = pods.iter().find(|pod| pod.job() == Some(&self.name));
        let stage = match pod {
            Some(pod) => pod.stage(),
            None if self.pod.is_some() => Stage::Ended(Verdict::Stopped, "the pod was deleted".into()),
            None => self.refusal_of_pod().unwrap_or_else(|| self.stage.clone()),
        };
        if let Some(pod) = pod {
            (self.pod, self.node) = (Some(pod.name().to_owned()), pod.node().map(String::from));
        }
        self.enter(stage);
        if let Some(stage) = self.overdue() {
            self.enter(stage);
        }
    }

    pub fn give_up(&mut self, refusal: &Refusal) {
        self.stage = ended_by(refusal, Verdict::Unreachable);
    }

    fn enter(&mut self, stage: Stage) {
        match (&self.stage, &stage) {
            // Between two tries, older kubelets no longer say why the pull failed.
            (Stage::Waiting(Verdict::PullRefused, _), Stage::Waiting(..))
            | (Stage::Running, Stage::Running) => return,
            (Stage::Waiting(before, _), Stage::Waiting(now, _)) if before == now => {}
            (_, Stage::Waiting(Verdict::NotStarted, _)) => {}
            (_, Stage::Waiting(_, why)) => {
                self.since = Instant::now();
                report::note(format_args!("Waiting for {}: {}", self.title, one_line(why)));
            }
            (_, Stage::Running) => {
                self.since = Instant::now();
                report::note(format_args!(
                    "Running on {} ({})",
                    self.title,
                    self.node.as_deref().unwrap_or_default()
                ));
            }
            (_, Stage::Ended(..)) => return self.end(stage),
        }
        self.stage = stage;
    }

    /// Removes the Job at once, so that its card is free while other Jobs go on.
    fn end(&mut self, stage: Stage) {
        self.stage = stage;
        if let (Stage::Ended(verdict @ (Verdict::Ran | Verdict::Stopped | Verdict::TimedOut), _), Some(pod)) =
            (&self.stage, &self.pod)
        {
            match self.in_cluster.kubectl.call(&["logs", pod, "--container", CONTAINER], &[]) {
                Ok(log) => self.log = log,
                Err(refusal) if *verdict == Verdict::Ran => self.give_up(&refusal),
                Err(_) => {}
            }
        }
        self.in_cluster.remove();
    }

    fn overdue(&self) -> Option<Stage> {
        let Limits { to_start, to_run } = self.limits;
        match &self.stage {
            Stage::Waiting(Verdict::PullRefused, why) if self.since.elapsed() > PULL_PATIENCE => {
                Some(Stage::Ended(Verdict::PullRefused, why.clone()))
            }
            Stage::Waiting(verdict, why) if self.made.elapsed() > to_start => Some(Stage::Ended(
                *verdict,
                format!("after {} s (--start-timeout): {why}", to_start.as_secs()),
            )),
            Stage::Running if self.since.elapsed() > to_run => Some(Stage::Ended(
                Verdict::TimedOut,
                format!("the pod still ran after {} s", to_run.as_secs()),
            )),
            _ => None,
        }
    }

    /// Only an event tells why a Job has no pod. The right to list events is not demanded.
    fn refusal_of_pod(&self) -> Option<Stage> {
        let selector = format!("--field-selector=reason=FailedCreate,involvedObject.name={}", self.name);
        let Cause { message, .. } = self.in_cluster.kubectl.list(&["events", &selector]).ok()?.pop()?;
        // A quota has room again when another pod ends, which may be one of ours.
        let stage = if message.contains("exceeded quota") { Stage::Waiting } else { Stage::Ended };
        Some(stage(Verdict::Refused, message))
    }
}

fn ended_by(refusal: &Refusal, otherwise: Verdict) -> Stage {
    Stage::Ended(if refusal.is_for_a_right() { Verdict::Forbidden } else { otherwise }, refusal.to_string())
}

impl Signalled for InCluster {
    fn signal(&self, _: i32) {}

    fn remove(&self) {
        self.removal.call_once(|| {
            let arguments = ["delete", "job", &self.name, "--ignore-not-found", "--wait=false"];
            if let Err(refusal) = self.kubectl.call(&arguments, &[]) {
                report::warn(format_args!(
                    "the Job {} is not removed, and will expire by itself; {refusal}",
                    self.name
                ));
            }
        });
    }
}
