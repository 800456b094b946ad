//! Plans a recipe's steps, and the builders that they run in.

use std::collections::BTreeMap;

use anyhow::Result;

use super::origins::OriginPlanner;
use super::secrets;
use crate::model::{DEFAULT_EPOCH, ImageRequest, Plan, PlannedStep, Settings, Sha256};

/// `builders` has a plan for each of the request's builders. Steps whose builders are equal share the first.
pub fn plan_steps(
    request: &ImageRequest,
    origins: &mut OriginPlanner,
    builders: &mut BTreeMap<String, Plan>,
) -> Result<Vec<PlannedStep>> {
    let (mut steps, mut first_names) = (Vec::new(), BTreeMap::new());
    for step in &request.loaded.recipe.steps {
        let mut builder = None;
        if let Some(plan) = builders.get(&step.name) {
            let first = first_names.entry(Sha256::of_json(&plan.record)?).or_insert(&step.name);
            builders.retain(|name, _| *name != step.name || name == *first);
            builder = Some(first.clone());
        }
        let planned = PlannedStep {
            name: step.name.clone(),
            builder,
            from: step.from.as_ref().map(|origin| origins.pin(origin)).transpose()?,
            // A recipe that was saved on Windows must run the same commands.
            run: step.run.replace("\r\n", "\n"),
            env: step.env.clone(),
            network: step.network,
            output: None,
            ship: step.ship,
        };
        secrets::check_step(&planned)?;
        steps.push(planned);
    }
    Ok(steps)
}

/// Drops what cannot affect a compiler, so that a new label or SOURCE_DATE_EPOCH runs no step again.
pub fn as_builder(mut plan: Plan) -> Plan {
    let env = std::mem::take(&mut plan.record.settings.env);
    plan.record.settings = Settings { env, ..Settings::default() };
    plan.record.epoch = DEFAULT_EPOCH;
    plan
}
