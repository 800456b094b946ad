//! The kinds of card that a cluster has, by its nodes' labels.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::Regex;
use serde::Deserialize;

use super::kubectl::Metadata;
use crate::gpu::{Card, Driver};
use crate::model::{Platform, Version};

pub const RESOURCE: &str = "nvidia.com/gpu";
pub const ARCHITECTURE: &str = "kubernetes.io/arch";
/// The first of these labels on a node names its card. In order, they are set by NVIDIA's GPU feature
/// discovery, GKE, Karpenter, EKS and CoreWeave, and by hand as Kubernetes' manual suggests.
const CARD_LABELS: [&str; 6] = [
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "gpu.nvidia.com/class",
    "accelerator",
];

/// A `KEY=VALUE` label that a node must have.
#[derive(Clone, Debug)]
pub struct NodeLabel {
    pub key: String,
    pub value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    capacity: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct CardKind {
    pub card: Card,
    pub nodes: Vec<Node>,
    /// The label that names the card.
    pub label: Option<NodeLabel>,
    /// The label keys that other kinds' nodes have and this kind's lack.
    /// GKE Autopilot refuses most keys, so only keys in use are listed.
    pub absent: Vec<&'static str>,
}

impl CardKind {
    /// Groups nodes by card, and numbers the kinds in the order of their names.
    pub fn of_nodes(nodes: Vec<Node>) -> Vec<Self> {
        let ranks_in_use = nodes.iter().map(|node| node.card_label().0).collect_vec();
        let by_label = nodes.into_iter().into_group_map_by(Node::card_label);
        let in_order = by_label.into_iter().sorted_by_key(|((rank, name), _)| (name.clone(), *rank));
        let kind = |(index, ((rank, name), nodes)): (u32, ((usize, String), Vec<Node>))| {
            let absent =
                (0..rank).filter(|other| ranks_in_use.contains(other)).map(|other| CARD_LABELS[other]);
            let label = CARD_LABELS.get(rank).map(|&key| NodeLabel { key: key.into(), value: name.clone() });
            let capability = nodes.iter().find_map(|node| node.version("nvidia.com/gpu.compute"));
            let card = Card { index, name, capability, ..Card::default() };
            Self { card, nodes, label, absent: absent.collect() }
        };
        (0..).zip(in_order).map(kind).collect()
    }

    /// Makes a kind for each card that the labels name, when nodes cannot be listed or an autoscaler has yet to start them.
    pub fn from_labels(labels: &[NodeLabel]) -> Vec<Self> {
        let kind = |index, name, label| Self {
            card: Card { index, name, ..Card::default() },
            label,
            ..Self::default()
        };
        let Some(key) = CARD_LABELS.into_iter().find(|key| labels.iter().any(|label| label.key == *key))
        else {
            return vec![kind(0, labels.iter().join(","), None)];
        };
        let cards = labels.iter().filter(|label| label.key == key).unique_by(|label| &label.value);
        (0..).zip(cards).map(|(index, label)| kind(index, label.to_string(), Some(label.clone()))).collect()
    }

    pub fn driver_of(&self, node: &str) -> Option<Driver> {
        let driver = self.nodes.iter().find(|known| known.metadata.name == node)?.driver();
        (driver != Driver::default()).then_some(driver)
    }
}

impl Node {
    /// A card that is busy or unhealthy counts too, so that it gets a verdict.
    pub fn offers_a_card(&self) -> bool {
        self.status.capacity.get(RESOURCE).is_some_and(|count| count != "0")
    }

    pub fn names_a_card(&self) -> bool {
        self.card_label().0 < CARD_LABELS.len()
    }

    pub fn runs(&self, platform: Platform) -> bool {
        self.metadata.labels.get(ARCHITECTURE).is_none_or(|name| *name == platform.oci_arch().to_string())
    }

    pub fn driver(&self) -> Driver {
        let either = |name: &str| self.version(&format!("{name}-version")).or_else(|| self.version(name));
        Driver { version: either("nvidia.com/cuda.driver"), cuda: either("nvidia.com/cuda.runtime") }
    }

    /// Returns the label's position in `CARD_LABELS`, and its value.
    fn card_label(&self) -> (usize, String) {
        let value = |(rank, key): (usize, &&str)| Some((rank, self.metadata.labels.get(*key)?.clone()));
        CARD_LABELS.iter().enumerate().find_map(value).unwrap_or((CARD_LABELS.len(), "unlabelled".to_owned()))
    }

    /// GPU feature discovery gives a version whole, or in parts.
    fn version(&self, prefix: &str) -> Option<Version> {
        let part = |name: &str| self.metadata.labels.get(&format!("{prefix}.{name}"));
        let parts = ["major", "minor", "rev"].into_iter().map_while(part).filter(|part| !part.is_empty());
        part("full").cloned().unwrap_or_else(|| parts.into_iter().join(".")).parse().ok()
    }
}

impl NodeLabel {
    /// Groups the values by key. A node must have one value of each key.
    pub fn by_key(labels: &[Self]) -> BTreeMap<&str, Vec<&str>> {
        let pairs = labels.iter().map(|label| (label.key.as_str(), label.value.as_str()));
        pairs.into_group_map().into_iter().collect()
    }
}

impl FromStr for NodeLabel {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        // kubectl would read other characters as operators.
        let parts = Regex::new(r"^((?-u:[\w./-])+)=((?-u:[\w.-])*)$")?.captures(text);
        let (_, [key, value]) = parts.context("write a node's label as KEY=VALUE")?.extract();
        Ok(Self { key: key.to_owned(), value: value.to_owned() })
    }
}

impl fmt::Display for NodeLabel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node(name: &str, labels: Value) -> Node {
        serde_json::from_value(json!({"metadata": {"name": name, "labels": labels}})).unwrap()
    }

    #[test]
    fn nodes_of_one_card_are_one_kind_and_no_node_meets_the_terms_of_two() {
        let kinds = CardKind::of_nodes(vec![
            node("a", json!({"nvidia.com/gpu.product": "T4", "accelerator": "nvidia"})),
            node("b", json!({})),
            node("c", json!({"nvidia.com/gpu.product": "T4"})),
            node("d", json!({"cloud.google.com/gke-accelerator": "nvidia-l4"})),
        ]);
        let found = kinds.iter().map(|kind| (kind.card.index, kind.card.name.as_str(), kind.nodes.len()));
        assert_eq!(found.collect_vec(), [(0, "T4", 2), (1, "nvidia-l4", 1), (2, "unlabelled", 1)]);
        let absent = kinds.iter().map(|kind| &kind.absent[..]).collect_vec();
        assert_eq!(absent, [&CARD_LABELS[..0], &CARD_LABELS[..1], &CARD_LABELS[..2]]);
    }

    #[test]
    fn a_driver_is_read_from_old_and_new_labels() {
        let old = json!({"nvidia.com/cuda.driver.major": "550", "nvidia.com/cuda.driver.minor": "54",
            "nvidia.com/cuda.driver.rev": "15", "nvidia.com/cuda.runtime.major": "12", "nvidia.com/cuda.runtime.minor": "4"});
        let new = json!({"nvidia.com/cuda.driver-version.full": "550.54.15", "nvidia.com/cuda.runtime-version.full": "12.4"});
        let driver = Driver { version: "550.54.15".parse().ok(), cuda: "12.4".parse().ok() };
        assert_eq!([node("a", old).driver(), node("b", new).driver()], [driver.clone(), driver]);
        assert_eq!(node("c", json!({"nvidia.com/cuda.driver.major": "unknown"})).driver(), Driver::default());
    }

    #[test]
    fn a_label_holds_no_operator() {
        for text in ["pool=a", "nvidia.com/gpu.product=Tesla-T4", "role="] {
            assert_eq!(text.parse::<NodeLabel>().unwrap().to_string(), text);
        }
        for text in ["pool", "pool!=a", "pool==a", "pool in (a)", "=a", "a=b c", "a=é"] {
            assert!(text.parse::<NodeLabel>().is_err(), "{text}");
        }
    }
}
