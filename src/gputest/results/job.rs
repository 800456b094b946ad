//! The result of the Kubernetes Job for one kind of card.

use std::fmt;

use serde::Serialize;

use crate::gpu::Driver;
use crate::util::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Each sample has a result of its own.
    Ran,
    /// The nodes' labels show that the image cannot run there, so no Job was created.
    Unfit,
    /// The user lacks a permission.
    Forbidden,
    /// A policy or a quota refuses the Job or its pod.
    Refused,
    Unschedulable,
    PullRefused,
    NotStarted,
    /// The pod ran, but its node attached no GPU to it.
    NoCard,
    NodeLost,
    /// The pod was evicted, deleted or killed.
    Stopped,
    TimedOut,
    /// The API server or the pod's log did not answer.
    Unreachable,
}

#[derive(Clone, Serialize)]
pub struct JobResult {
    /// The index of the kind of card.
    pub gpu: u32,
    pub name: Option<String>,
    pub node: Option<String>,
    pub driver: Option<Driver>,
    pub verdict: Verdict,
    pub detail: String,
}

impl JobResult {
    /// Whether the verdict is about the image, rather than about a fault of the cluster.
    pub fn is_conclusive(&self) -> bool {
        matches!(self.verdict, Verdict::Ran | Verdict::Unfit)
    }

    pub fn summary(&self) -> String {
        text::with_detail(self.verdict, &self.detail)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Ran => "ran",
            Self::Unfit => "unfit",
            Self::Forbidden => "forbidden",
            Self::Refused => "refused",
            Self::Unschedulable => "unschedulable",
            Self::PullRefused => "pull refused",
            Self::NotStarted => "not started",
            Self::NoCard => "no card",
            Self::NodeLost => "node lost",
            Self::Stopped => "stopped",
            Self::TimedOut => "timed out",
            Self::Unreachable => "unreachable",
        })
    }
}
