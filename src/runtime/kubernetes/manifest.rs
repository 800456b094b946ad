//! The Job for one kind of card. Its pod meets the `restricted` security standard.

use std::time::Duration;

use serde_json::{Value, json};

use super::kinds::{ARCHITECTURE, NodeLabel, RESOURCE};
use crate::model::Platform;

pub const CONTAINER: &str = "samples";
const NOBODY: u32 = 65534;
/// How long a Job stays once it has ended, if we are not there to remove it.
const KEPT_SECONDS: u32 = 600;
/// Kubernetes would wait five minutes for a node that has stopped answering.
const LOST_NODE_SECONDS: u32 = 10;

pub struct Manifest<'a> {
    pub name: &'a str,
    pub image: &'a str,
    pub platform: Platform,
    /// The image's.
    pub user: Option<&'a str>,
    pub command: &'a [String],
    pub node_labels: &'a [NodeLabel],
    pub node_terms: &'a [Value],
    /// The cluster ends the Job after this time, whatever has become of us.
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
        let one_of =
            |(key, values): (&str, Vec<&str>)| json!({"key": key, "operator": "In", "values": values});
        let mut terms = self.node_terms.to_vec();
        terms.extend(NodeLabel::by_key(self.node_labels).into_iter().map(one_of));
        terms.push(one_of((ARCHITECTURE, vec![&self.platform.oci_arch().to_string()])));
        let lost = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": LOST_NODE_SECONDS});
        let (user, group) = self.ids();
        // Kubernetes reads `$(NAME)` in a command, and `$$` as `$`.
        let command: Vec<_> = self.command.iter().map(|word| word.replace('$', "$$")).collect();
        json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "affinity": {"nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": terms}]},
            }},
            "tolerations": [
                {"key": RESOURCE, "operator": "Exists"},
                // The taint that Azure's manual gives to GPU nodes.
                {"key": "sku", "value": "gpu"},
                lost("node.kubernetes.io/unreachable"),
                lost("node.kubernetes.io/not-ready"),
            ],
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": user,
                "runAsGroup": group,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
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

    /// The image's own, if they are numbers and not root's.
    fn ids(&self) -> (u32, u32) {
        let mut numbers = self.user.unwrap_or_default().split(':').map(|id| id.parse().ok());
        let user = numbers.next().flatten().filter(|&id| id != 0).unwrap_or(NOBODY);
        (user, numbers.next().flatten().filter(|_| user != NOBODY).unwrap_or(user))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_never_root() {
        let ids = |user| {
            let (command, platform, deadline) = (&[], Platform::host(), Duration::ZERO);
            Manifest {
                name: "",
                image: "",
                platform,
                user,
                command,
                node_labels: &[],
                node_terms: &[],
                deadline,
            }
            .ids()
        };
        for user in [None, Some("0"), Some("0:0"), Some("root"), Some("app:app")] {
            assert_eq!(ids(user), (NOBODY, NOBODY));
        }
        assert_eq!([ids(Some("1000")), ids(Some("1000:100"))], [(1000, 1000), (1000, 100)]);
    }
}
