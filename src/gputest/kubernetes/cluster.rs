//! Opens a cluster: checks the user's permissions, and finds the kinds of card.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::Value;

use super::kinds::{CardKind, Node, NodeLabel, RESOURCE};
use super::kubectl::{Kubectl, KubectlError};
use super::manifest::{Manifest, pod_ids};
use crate::gpu::Card;
use crate::model::Platform;
use crate::util::{Exit, files, report, text};

const PERMISSIONS: [&str; 5] = ["create jobs", "delete jobs", "list pods", "get pods", "get pods/log"];
const OPENSHIFT_EXEMPT: [&str; 6] =
    ["default", "kube-public", "kube-system", "openshift", "openshift-infra", "openshift-node"];
const MAX_PATCH_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct ClusterChoice {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub nodes: Vec<NodeLabel>,
    pub job_patch: Option<PathBuf>,
}

pub struct Cluster {
    pub(super) kubectl: Kubectl,
    pub(super) kinds: Vec<CardKind>,
    pub(super) node_labels: Vec<NodeLabel>,
    patch: Option<String>,
    assigns_users: bool,
}

impl Cluster {
    /// Checks for anything that would stop every Job, before anything is compiled or pushed.
    pub fn open(choice: ClusterChoice) -> Result<Self> {
        let ClusterChoice { context, namespace, nodes, job_patch } = choice;
        let patch = job_patch.as_deref().map(|path| files::read_text(path, MAX_PATCH_BYTES)).transpose()?;
        let kubectl = with_fixed_context(Kubectl { context, namespace })?;
        let mut cluster =
            Self { kubectl, kinds: Vec::new(), node_labels: nodes, patch, assigns_users: false };
        cluster.check_permissions()?;
        cluster.assigns_users = cluster.is_openshift_project()?;
        cluster.kinds = cluster.find_kinds()?;
        cluster.dry_run().map_err(|why| match &job_patch {
            Some(path) => {
                why.context(format!("the cluster takes no Job that is patched with {}", path.display()))
            }
            None => Exit::NotTried(format!("{cluster} takes no Job; {why}")).into(),
        })?;
        Ok(cluster)
    }

    /// Returns one card of each kind.
    pub fn cards(&self) -> Vec<Card> {
        self.kinds.iter().map(|kind| kind.card.clone()).collect()
    }

    /// Returns the pod's uid and gid for the image's user, or `None` where the cluster assigns them.
    pub(super) fn ids(&self, user: Option<&str>) -> Option<(u32, u32)> {
        (!self.assigns_users).then(|| pod_ids(user))
    }

    /// OpenShift gives a pod a uid from its project's range, and refuses any other. System namespaces are exempt.
    fn is_openshift_project(&self) -> Result<bool> {
        let groups = self.kubectl.call(&["api-versions"], &[]).map_err(|error| self.unusable(error))?;
        // In a pod, kubectl has no context, and takes the pod's namespace.
        let namespace =
            self.kubectl.namespace.as_deref().or(self.kubectl.context.as_ref().map(|_| "default"));
        Ok(groups.lines().any(|group| group == "security.openshift.io/v1")
            && namespace.is_none_or(|name| !OPENSHIFT_EXEMPT.contains(&name)))
    }

    /// Applies the user's patch to the manifest.
    pub(super) fn patched(&self, manifest: &Manifest) -> Result<String> {
        let json = manifest.json().to_string();
        let Some(patch) = &self.patch else { return Ok(json) };
        let file = tempfile::NamedTempFile::new()?;
        fs_err::write(file.path(), patch)?;
        let patch_file = format!("--patch-file={}", file.path().display());
        let arguments = ["patch", "--local", "--filename=-", "--output=json", &patch_file];
        let mut job: Value = serde_json::from_str(&self.kubectl.call(&arguments, json.as_bytes())?)?;
        // cudaimg watches and removes the Job by this name.
        *job.pointer_mut("/metadata/name").context("the patch removes the Job's name")? =
            manifest.name.into();
        Ok(job.to_string())
    }

    fn check_permissions(&self) -> Result<()> {
        // The calls run one at a time, since the first may open a browser to log in.
        let mut missing = Vec::new();
        for permission in PERMISSIONS {
            if !self.kubectl.can_i(permission).map_err(|error| self.unusable(error))? {
                missing.push(permission);
            }
        }
        if !missing.is_empty() {
            bail!(Exit::NotTried(format!(
                "forbidden: in {self}, you lack the right to {}; choose another --namespace, or ask for a Role that grants it",
                missing.join(", ")
            )));
        }
        Ok(())
    }

    fn find_kinds(&self) -> Result<Vec<CardKind>> {
        let term = |(key, values): (&str, Vec<&str>)| format!("{key} in ({})", values.join(","));
        let selector =
            format!("--selector={}", NodeLabel::by_key(&self.node_labels).into_iter().map(term).join(","));
        let reason = match self.kubectl.list::<Node>(&["nodes", &selector]) {
            Ok(nodes) => {
                let (offering, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(Node::offers_a_card);
                let left_out = others.iter().filter(|node| node.names_a_card());
                let left_out: BTreeSet<_> = left_out.map(|node| node.metadata.name.clone()).collect();
                if !left_out.is_empty() {
                    let names = text::listed(&left_out);
                    report::warn(format_args!(
                        "these nodes name a card but offer no {RESOURCE}, and are left out: {names}"
                    ));
                }
                if !offering.is_empty() {
                    return Ok(CardKind::of_nodes(offering));
                }
                let such = if self.node_labels.is_empty() { "" } else { " such" };
                format!("no{such} node offers {RESOURCE}")
            }
            Err(error) if error.is_access_denied() => "you lack the right to list nodes".to_owned(),
            Err(error) => bail!(self.unusable(error)),
        };
        if self.node_labels.is_empty() {
            bail!(Exit::NotTried(format!(
                "in {self}, {reason}; with --nodes KEY=VALUE, one Job is started for whatever node has that label"
            )));
        }
        let labels = self.node_labels.iter().join(",");
        report::note(format_args!("Asking for nodes with {labels}, although {reason}"));
        Ok(CardKind::from_labels(&self.node_labels))
    }

    /// Creates a Job as a dry run, so that the server's refusal comes before anything is compiled.
    fn dry_run(&self) -> Result<()> {
        let manifest = Manifest {
            name: "cudaimg-test",
            image: "cudaimg-test",
            platform: Platform::host(),
            ids: self.ids(None),
            command: &[],
            node_labels: &self.node_labels,
            kind: &self.kinds[0],
            deadline: Duration::from_secs(1),
        };
        self.kubectl
            .call(&["create", "--filename=-", "--dry-run=server"], self.patched(&manifest)?.as_bytes())?;
        Ok(())
    }

    fn unusable(&self, error: KubectlError) -> Exit {
        Exit::NotTried(format!("cannot use {self}; {error}"))
    }
}

/// Resolves the current context and namespace, so that a switch in another terminal does not strand the Jobs.
fn with_fixed_context(kubectl: Kubectl) -> Result<Kubectl> {
    let config = match kubectl.call(&["config", "view", "--minify", "--output=json"], &[]) {
        Ok(config) => config,
        // In a pod, kubectl needs no context.
        Err(_) if kubectl.context.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            return Ok(kubectl);
        }
        Err(error) => bail!(Exit::NotTried(format!(
            "cannot tell which cluster to use (--context, or kubectl's current one); {error}"
        ))),
    };
    let config: Value =
        serde_json::from_str(&config).context("the answer of `kubectl config view` cannot be read")?;
    let text = |pointer| config.pointer(pointer).and_then(Value::as_str).map(String::from);
    Ok(Kubectl {
        context: text("/contexts/0/name"),
        namespace: kubectl.namespace.or(text("/contexts/0/context/namespace")),
    })
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Kubectl { context, namespace } = &self.kubectl;
        let context =
            context.as_ref().map_or("this pod's cluster".to_owned(), |name| format!("context {name}"));
        let namespace = namespace.as_ref().map(|name| format!(", namespace {name}")).unwrap_or_default();
        write!(f, "Kubernetes ({context}{namespace})")
    }
}
