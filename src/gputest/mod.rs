//! Compiles samples and runs them on a GPU, here or in a Kubernetes cluster.

mod compile_error;
mod execute;
mod frameworks;
mod image_checks;
mod kubernetes;
mod results;
pub mod samples;
mod suite;
mod test_image;

pub use compile_error::cause;
pub use execute::TestRun;
pub use image_checks::ImageChecks;
pub use kubernetes::{Cluster, ClusterChoice, ClusterRun, NodeLabel};
pub use results::{Outcome, TestReport, one_line};
pub use samples::SampleChoice;
pub use suite::Suite;
