//! GPUs, runners, and what is run in an image.

mod apptainer;
mod arch;
mod blocked;
mod choice;
mod daemonless;
mod display;
mod engine;
mod files;
pub mod gpu;
mod interactive;
mod kubernetes;
mod mps;
mod options;
mod runner;
pub mod samples;
mod sandbox;
mod target;
mod test;
mod view;

pub use arch::Arch;
pub use blocked::BlockedLibraries;
pub use choice::{ChosenRunner, RunnerKind};
pub use display::Display;
pub use engine::Engine;
pub use gpu::{Card, Driver, Finding, Fit, Host, Level, Requirements, Selector, Visible, fit};
pub use interactive::{InteractiveRun, RunOptions, shared_folder};
pub use kubernetes::{Cluster, ClusterChoice, ClusterRun, NodeLabel};
pub use mps::Mps;
pub use options::{EnvOption, ipc_mode, shm_size};
pub use runner::{
    AttachMethod, Collect, GpuRequest, Job, LoadedImage, Mount, Output, Ports, Runner, on_fatal_signal,
};
pub use samples::SampleChoice;
pub use sandbox::serve_if_helper;
pub use target::{ImageToolkit, Target};
pub use test::{ImageChecks, Outcome, Suite, TestReport, TestRun, cause, one_line};
pub use view::{Sources, View};
