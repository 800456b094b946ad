//! Derives a Job's stage from its pod's status.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::kubectl::Metadata;
use super::manifest::CONTAINER;
use crate::gputest::results::job::Verdict;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(flatten)]
    cause: Cause,
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    #[serde(flatten)]
    cause: Cause,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    /// The only key is `waiting`, `running` or `terminated`.
    state: BTreeMap<String, Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// The Job gets this verdict if it never starts.
    Waiting(Verdict, String),
    Running,
    Ended(Verdict, String),
}

impl Pod {
    pub fn job(&self) -> Option<&str> {
        self.metadata.labels.get("job-name").map(String::as_str)
    }

    pub fn stage(&self) -> Stage {
        let container = self.status.container_statuses.iter().find(|container| container.name == CONTAINER);
        let state = container.and_then(|container| container.state.iter().next());
        let state = state.map(|(state, cause)| (state.as_str(), cause.reason.as_str(), cause.to_string()));
        if let Some(("terminated", "Completed", _)) = state {
            return Stage::Ended(Verdict::Ran, String::new());
        }
        if let Some((verdict, why)) = self.interruption() {
            return Stage::Ended(verdict, why);
        }
        match state {
            Some(("running", ..)) => Stage::Running,
            Some(("terminated", "StartError" | "ContainerCannotRun", why))
            | Some(("waiting", "CreateContainerConfigError", why)) => Stage::Ended(Verdict::NotStarted, why),
            Some(("terminated", _, why)) => Stage::Ended(Verdict::Stopped, why),
            Some((_, "InvalidImageName" | "ErrImageNeverPull", why)) => {
                Stage::Ended(Verdict::PullRefused, why)
            }
            Some((_, "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable", why)) => {
                Stage::Waiting(Verdict::PullRefused, why)
            }
            Some((_, _, why)) => Stage::Waiting(Verdict::NotStarted, why),
            None => match self.condition("PodScheduled", "False") {
                Some(cause) => Stage::Waiting(Verdict::Unschedulable, cause.message.clone()),
                None if self.spec.node_name.is_none() => {
                    Stage::Waiting(Verdict::Unschedulable, "no scheduler has looked at the pod".into())
                }
                None => Stage::Waiting(Verdict::NotStarted, "the node has not taken up the pod".into()),
            },
        }
    }

    /// Returns the outside event that ended the pod, such as an eviction or a lost node.
    fn interruption(&self) -> Option<(Verdict, String)> {
        let disruption = self.condition("DisruptionTarget", "True");
        let failure = Some(&self.status.cause)
            .filter(|cause| self.status.phase == "Failed" && !cause.reason.is_empty());
        let Some(cause) = failure.or(disruption) else {
            let is_deleted = self.metadata.deletion_timestamp.is_some();
            return is_deleted.then(|| (Verdict::Stopped, "the pod was deleted".into()));
        };
        Some(match cause.reason.as_str() {
            "DeletionByTaintManager" => {
                (Verdict::NodeLost, "the node stopped answering, or was taken out of service".into())
            }
            "DeletionByPodGC" | "NodeLost" | "NodeShutdown" | "Terminated" => {
                (Verdict::NodeLost, cause.to_string())
            }
            "DeadlineExceeded" => (Verdict::TimedOut, cause.to_string()),
            _ if cause.message.starts_with("Pod was rejected") => (Verdict::NotStarted, cause.to_string()),
            _ => (Verdict::Stopped, cause.to_string()),
        })
    }

    fn condition(&self, name: &str, status: &str) -> Option<&Cause> {
        let found = self.status.conditions.iter().find(|each| each.r#type == name && each.status == status);
        found.map(|condition| &condition.cause)
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(format!("{}: {}", self.reason, self.message).trim_matches([':', ' ']))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn verdict(status: Value) -> Option<Verdict> {
        match serde_json::from_value::<Pod>(json!({"status": status})).unwrap().stage() {
            Stage::Ended(verdict, _) => Some(verdict),
            _ => None,
        }
    }

    fn container(name: &str, state: &str, reason: &str) -> Value {
        json!({"name": name, "state": {state: {"reason": reason}}})
    }

    #[test]
    fn a_sidecar_neither_ends_a_job_nor_keeps_it_running() {
        let with = |ours, other| {
            let containers =
                [container("proxy", other, "Completed"), container(CONTAINER, ours, "Completed")];
            verdict(json!({"containerStatuses": containers}))
        };
        assert_eq!(with("terminated", "running"), Some(Verdict::Ran));
        assert_eq!(with("running", "terminated"), None);
    }

    #[test]
    fn what_killed_a_container_comes_before_how_it_ended() {
        let killed = |reason| {
            verdict(json!({
                "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}],
                "containerStatuses": [container(CONTAINER, "terminated", "Error")],
            }))
        };
        assert_eq!(killed("DeletionByPodGC"), Some(Verdict::NodeLost));
        assert_eq!(killed("PreemptionByScheduler"), Some(Verdict::Stopped));
        let rejected = json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "Pod was rejected: no devices"});
        assert_eq!(verdict(rejected), Some(Verdict::NotStarted));
    }
}
