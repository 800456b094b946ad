//! The options that `test`, `run` and `each` share.

use super::selection::SelectionOptions;
use crate::gpu::Selector;
use crate::ops::{GpuChoice, TargetRequest};
use crate::runner::{AttachMethod, RunnerKind};

#[derive(clap::Args)]
pub struct GpuOptions {
    /// all, none, free (the card with the most free memory), or indexes and UUIDs of cards or MIG instances [default: all for run and each, free for test]
    #[arg(long, value_name = "GPUS")]
    gpus: Option<Selector>,
    /// Attach GPUs in this way only [default: the first that works]
    #[arg(long, ignore_case = true, value_name = "WAY")]
    attach: Option<AttachMethod>,
    /// Keep the toolkit's own libraries on a newer card, where calls otherwise go to newer libraries
    #[arg(long)]
    original_libraries: bool,
    /// Keep the toolkit's own libraries, and do not block one that is known to give wrong results on the card
    #[arg(long)]
    allow_wrong_results: bool,
}

#[derive(clap::Args)]
pub struct RunnerOption {
    /// What runs the image [default: the first of these that works]
    #[arg(long, ignore_case = true, env = "CUDAIMG_RUNNER")]
    pub runner: Option<RunnerKind>,
}

#[derive(clap::Args)]
pub struct TargetArgs {
    /// A version such as 9.1, `current`, a recipe file, oci:PATH, engine:NAME or a registry's reference
    #[arg(value_name = "RECIPE|IMAGE")]
    name: String,
    #[command(flatten)]
    selection: SelectionOptions,
}

impl From<GpuOptions> for GpuChoice {
    fn from(GpuOptions { gpus, attach, original_libraries, allow_wrong_results }: GpuOptions) -> Self {
        Self { gpus, attach, original_libraries, allow_wrong_results }
    }
}

impl From<TargetArgs> for TargetRequest {
    fn from(TargetArgs { name, selection }: TargetArgs) -> Self {
        Self { name, selection: selection.into() }
    }
}
