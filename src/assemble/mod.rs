//! Turns plans into an image.

mod app;
mod builder;
mod check;
mod conda;
mod config;
mod downloaded;
mod environment;
mod executor;
pub mod export;
mod files;
mod forward;
mod image;
mod layers;
mod libraries;
mod network_steps;
mod notes;
mod python;
mod role;
mod schedule;
mod scripts;
mod sizes;
mod stack;
mod start;
mod steps;
pub mod system;
mod toolkit;

use anyhow::Result;

use crate::cache::Check;
use crate::model::Plan;
use crate::net::{Missing, Network};
use crate::oci::Layer;
use crate::runner::StepOptions;
use crate::sources::{BackendCall, fetch_inputs};
use crate::util::{report, text};
pub use app::AppReport;
use builder::Builder;
pub use export::{Environment, NewFolder};
pub use forward::forwarding_mounts;
pub use image::{BuildReport, BuiltImage};
pub use network_steps::{restore_outputs, run_network_step};
pub use role::{LayerKind, LayerTag};
pub use sizes::last_size;
pub use stack::LayerReport;
#[cfg(any(test, fuzzing))]
pub use toolkit::link_stub;
pub use toolkit::{Owners, Placement, Rules, UNPLACED};

/// Builds the image of one plan, or an index of several platforms' plans. `on_layer` gets each layer and its
/// name as soon as the layer is in the cache.
pub fn assemble(
    plans: &[Plan],
    network: Network,
    check: Check,
    steps: StepOptions,
    on_layer: &(dyn Fn(&Layer, &str) + Sync),
) -> Result<BuiltImage> {
    let builder = Builder { store: network.store, network, check, form: plans[0].form, steps, on_layer };
    let mut missing = Missing::default();
    let Some(built) = missing.note(builder.build(plans))? else {
        // The build stopped at the first platform or base image that lacks a file, but the error lists all.
        if plans.len() > 1 || plans[0].system.image.is_some() || !plans[0].builders.is_empty() {
            missing.note(fetch_inputs(plans, network))?;
        }
        return Err(missing.into());
    };
    plans.iter().zip(&built.reports).for_each(|(plan, report)| report_notes(plan, report));
    Ok(built)
}

/// Runs a Python project's build backend in the builder that `plan` describes, and returns its answer.
pub fn ask_backend(plan: &Plan, call: &BackendCall, network: Network, steps: StepOptions) -> Result<String> {
    let builder = &Builder {
        store: network.store,
        network,
        check: Check::Hash,
        form: plan.form,
        steps,
        on_layer: &|_, _| {},
    };
    python::Sources { builder, plan, stack_of: layers::stack_of }.answer(call)
}

fn report_notes(plan: &Plan, report: &BuildReport) {
    report.notes.overlaps.iter().for_each(|note| report::note(text::printable(note)));
    report.notes.warnings.iter().for_each(|warning| report::warn(text::printable(warning)));
    if !report.notes.unplaced.is_empty() {
        let (paths, root) = (text::listed(&report.notes.unplaced), plan.root());
        report::warn(format_args!(
            "the recipe has no rule for {paths}; the devel flavour keeps them in {root}/unplaced"
        ));
    }
}
