//! Runs a test image in a Kubernetes cluster, in one Job for each kind of card.

mod cluster;
mod gather;
mod job;
mod kinds;
mod kubectl;
mod manifest;
mod pod;
mod run;
mod script;

pub use cluster::{Cluster, ClusterChoice};
pub use kinds::NodeLabel;
pub use run::ClusterRun;
