//! Creates a Kubernetes Job, follows it to its verdict, and removes it.

use std::sync::Once;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::kubectl::{Kubectl, KubectlError};
use super::manifest::CONTAINER;
use super::pod::{Cause, Pod, Stage};
use crate::gputest::results::job::Verdict;
use crate::gputest::results::one_line;
use crate::runner::{Signalled, Tracked};
use crate::util::report;

/// A kubelet retries a failed pull after ten seconds, which gets past a brief outage.
const PULL_LIMIT: Duration = Duration::from_secs(20);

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
    card_name: String,
    created: Instant,
    stage_entered: Instant,
    pod: Option<String>,
    limits: Limits,
    handle: Tracked<JobHandle>,
}

struct JobHandle {
    kubectl: Kubectl,
    name: String,
    removal: Once,
}

impl KubernetesJob {
    pub fn create(kubectl: &Kubectl, name: &str, card: &str, manifest: &str, limits: Limits) -> Result<Self> {
        let mut stage = Stage::Waiting(Verdict::NotStarted, "the cluster has made no pod for the Job".into());
        // A failed call may still have created the Job.
        let handle = Tracked::new(|| {
            if let Err(error) = kubectl.call(&["create", "--filename=-"], manifest.as_bytes()) {
                stage = ended_by(&error, Verdict::Refused);
            }
            Ok(JobHandle { kubectl: kubectl.clone(), name: name.to_owned(), removal: Once::new() })
        })?;
        Ok(Self {
            name: name.to_owned(),
            node: None,
            stage,
            log: String::new(),
            card_name: card.to_owned(),
            created: Instant::now(),
            stage_entered: Instant::now(),
            pod: None,
            limits,
            handle,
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
            None => self.pod_creation_failure().unwrap_or_else(|| self.stage.clone()),
        };
        if let Some(pod) = pod {
            (self.pod, self.node) = (Some(pod.metadata.name.clone()), pod.spec.node_name.clone());
        }
        self.enter(stage);
        if let Some(stage) = self.overdue() {
            self.enter(stage);
        }
    }

    pub fn give_up(&mut self, error: &KubectlError) {
        self.stage = ended_by(error, Verdict::Unreachable);
    }

    fn enter(&mut self, stage: Stage) {
        match (&self.stage, &stage) {
            // Between two tries, older kubelets no longer say why the pull failed.
            (Stage::Waiting(Verdict::PullRefused, _), Stage::Waiting(..))
            | (Stage::Running, Stage::Running) => return,
            (Stage::Waiting(before, _), Stage::Waiting(now, _)) if before == now => {}
            (_, Stage::Waiting(Verdict::NotStarted, _)) => {}
            (_, Stage::Waiting(_, why)) => {
                self.stage_entered = Instant::now();
                report::note(format_args!("Waiting for {}: {}", self.card_name, one_line(why)));
            }
            (_, Stage::Running) => {
                self.stage_entered = Instant::now();
                let node = self.node.as_deref().unwrap_or_default();
                report::note(format_args!("Running on {} ({node})", self.card_name));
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
            match self.handle.kubectl.call(&["logs", pod, "--container", CONTAINER], &[]) {
                Ok(log) => self.log = log,
                Err(error) if *verdict == Verdict::Ran => self.give_up(&error),
                Err(_) => {}
            }
        }
        self.handle.remove();
    }

    fn overdue(&self) -> Option<Stage> {
        let Limits { to_start, to_run } = self.limits;
        let (verdict, why) = match &self.stage {
            Stage::Waiting(Verdict::PullRefused, why) if self.stage_entered.elapsed() > PULL_LIMIT => {
                (Verdict::PullRefused, why.clone())
            }
            Stage::Waiting(verdict, why) if self.created.elapsed() > to_start => {
                (*verdict, format!("after {} s (--start-timeout): {why}", to_start.as_secs()))
            }
            Stage::Running if self.stage_entered.elapsed() > to_run => {
                (Verdict::TimedOut, format!("the pod still ran after {} s", to_run.as_secs()))
            }
            _ => return None,
        };
        Some(Stage::Ended(verdict, why))
    }

    /// Only an event says why a Job has no pod. The permission to list events is optional.
    fn pod_creation_failure(&self) -> Option<Stage> {
        let selector = format!("--field-selector=reason=FailedCreate,involvedObject.name={}", self.name);
        let Cause { message, .. } = self.handle.kubectl.list(&["events", &selector]).ok()?.pop()?;
        // A quota has room again when another pod ends, which may be one of ours.
        let stage = if message.contains("exceeded quota") { Stage::Waiting } else { Stage::Ended };
        Some(stage(Verdict::Refused, message))
    }
}

fn ended_by(error: &KubectlError, otherwise: Verdict) -> Stage {
    Stage::Ended(if error.is_access_denied() { Verdict::Forbidden } else { otherwise }, error.to_string())
}

impl Signalled for JobHandle {
    fn remove(&self) {
        self.removal.call_once(|| {
            let arguments = ["delete", "job", &self.name, "--ignore-not-found", "--wait=false"];
            if let Err(error) = self.kubectl.call(&arguments, &[]) {
                report::warn(format_args!(
                    "the Job {} is not removed, and will expire by itself; {error}",
                    self.name
                ));
            }
        });
    }
}
