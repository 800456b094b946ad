//! Runs a step that uses the network by itself, to pin its output or to keep that in a mirror.

use anyhow::{Result, bail};

use super::builder::Builder;
use super::layers::stack_of;
use super::stack::Stack;
use super::steps::Steps;
use super::steps::network::{Unpinned, check_output};
use crate::cache::Check;
use crate::model::{Pin, Plan};
use crate::net::{Download, Network};
use crate::runner::StepOptions;

/// Runs the step at `position` and those that it depends on. The cache keeps the output that the pin names.
pub fn run_network_step(plan: &Plan, position: usize, network: Network, steps: StepOptions) -> Result<Pin> {
    let (mut plan, check) = (plan.clone(), Check::Stamp);
    let builder =
        &Builder { store: network.store, network, check, form: plan.form, steps, on_layer: &|_, _| {} };
    plan.record.steps[position].output = None;
    let stopped = if plan.steps[position].builder.is_some() {
        // A builder needs nothing of the image.
        plan.record.steps.retain(|step| step.builder.is_some());
        Steps { builder, plan: &plan, stack_of }.push_layers(&mut Stack::default()).map(drop)
    } else {
        stack_of(builder, &plan).map(drop)
    };
    let Err(error) = stopped else { bail!("the step does not use the network") };
    Ok(error.downcast::<Unpinned>()?.0)
}

/// Runs each network step whose pinned output is in neither the cache nor a mirror.
pub fn restore_outputs(plan: &Plan, network: Network, steps: StepOptions) -> Result<()> {
    for (position, step) in plan.steps.iter().enumerate() {
        if let Some(output) = &step.output
            && network.fetcher.existing(&Download::new(&output.pin, None))?.is_none()
        {
            check_output(plan, &output.pin, &run_network_step(plan, position, network, steps)?)?;
        }
    }
    Ok(())
}
