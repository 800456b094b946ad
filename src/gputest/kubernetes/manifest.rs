//! The Job for one kind of card. Its pod meets the `restricted` security standard.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::kinds::{ARCHITECTURE, CardKind, NodeLabel, RESOURCE};
use crate::model::Platform;

pub const CONTAINER: &str = "samples";
const NOBODY: u32 = 65534;
/// A finished Job expires after this time, in case cudaimg is not there to remove it.
const KEPT_SECONDS: u32 = 600;
/// Kubernetes would wait five minutes for a node that has stopped answering.
const LOST_NODE_SECONDS: u32 = 10;

pub struct Manifest<'a> {
    pub name: &'a str,
    pub image: &'a str,
    pub platform: Platform,
    /// The uid and gid are `None` where the cluster assigns them.
    pub ids: Option<(u32, u32)>,
    pub command: &'a [String],
    pub node_labels: &'a [NodeLabel],
    pub kind: &'a CardKind,
    /// The cluster ends the Job after this time, even if cudaimg was killed.
    pub deadline: Duration,
}

impl Manifest<'_> {
    pub fn json(&self) -> Value {
        let labels = json!({"app.kubernetes.io/name": "cudaimg-test"});
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name, "labels": labels},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": self.deadline.as_secs().min(i32::MAX as u64),
                "ttlSecondsAfterFinished": KEPT_SECONDS,
                "template": {"metadata": {"labels": labels}, "spec": self.pod()},
            },
        })
    }

    fn pod(&self) -> Value {
        let mut labels = NodeLabel::by_key(self.node_labels);
        labels.extend(self.kind.label.iter().map(|label| (label.key.as_str(), vec![label.value.as_str()])));
        // GKE Autopilot wants the card named in a node selector, which takes one value for each key.
        let (single, several): (Vec<_>, Vec<_>) =
            labels.into_iter().partition(|(_, values)| values.len() == 1);
        let selector: BTreeMap<_, _> = single.into_iter().map(|(key, values)| (key, values[0])).collect();
        let architecture = self.platform.oci_arch().to_string();
        let one_of = several.into_iter().chain([(ARCHITECTURE, vec![architecture.as_str()])]);
        let one_of = one_of.map(|(key, values)| json!({"key": key, "operator": "In", "values": values}));
        let absent = self.kind.absent.iter().map(|key| json!({"key": key, "operator": "DoesNotExist"}));
        let terms: Vec<_> = one_of.chain(absent).collect();
        let lost = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": LOST_NODE_SECONDS});
        let mut security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        if let Some((user, group)) = self.ids {
            (security["runAsUser"], security["runAsGroup"]) = (user.into(), group.into());
        }
        // Kubernetes reads `$(NAME)` in a command, and `$$` as `$`.
        let command: Vec<_> = self.command.iter().map(|word| word.replace('$', "$$")).collect();
        json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": selector,
            "affinity": {"nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": terms}]},
            }},
            "tolerations": [
                {"key": RESOURCE, "operator": "Exists"},
                // Azure's manual gives this taint to GPU nodes.
                {"key": "sku", "value": "gpu"},
                lost("node.kubernetes.io/unreachable"),
                lost("node.kubernetes.io/not-ready"),
            ],
            "securityContext": security,
            "containers": [{
                "name": CONTAINER,
                "image": self.image,
                "command": command,
                "env": [{"name": "HOME", "value": "/tmp"}],
                "resources": {"limits": {RESOURCE: "1"}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        })
    }
}

/// Returns the uid and gid of an image's user. A name or root becomes `nobody`.
pub fn pod_ids(user: Option<&str>) -> (u32, u32) {
    let mut numbers = user.unwrap_or_default().split(':').map(|id| id.parse().ok());
    let user = numbers.next().flatten().filter(|&id| id != 0).unwrap_or(NOBODY);
    (user, numbers.next().flatten().filter(|_| user != NOBODY).unwrap_or(user))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_never_root() {
        for user in [None, Some("0"), Some("0:0"), Some("root"), Some("app:app")] {
            assert_eq!(pod_ids(user), (NOBODY, NOBODY));
        }
        assert_eq!([pod_ids(Some("1000")), pod_ids(Some("1000:100"))], [(1000, 1000), (1000, 100)]);
    }
}
