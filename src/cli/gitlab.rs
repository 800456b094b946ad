//! A matrix as a child pipeline of GitLab CI.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::ops::matrix::MatrixEntry;

/// The hidden job in the user's template that every generated job extends.
const PARENT: &str = ".cudaimg";

/// Converts a path in the repository to the form that `include:local` expects.
pub fn template(path: &str) -> Result<String> {
    ensure!(path.ends_with(".yml") || path.ends_with(".yaml"), "GitLab includes only .yml and .yaml files");
    Ok(format!("/{}", path.trim_start_matches("./").trim_start_matches('/')))
}

/// The pipeline is written as JSON, which is valid YAML and keeps `13.0` a string.
pub fn pipeline(template: &str, jobs: &[MatrixEntry]) -> Result<String> {
    if let Some(name) = jobs.iter().map(|job| &job.name).duplicates().next() {
        bail!("two recipes give a job the name {name}; rename one of the files");
    }
    let mut pipeline = Map::new();
    pipeline.insert("include".into(), json!([{ "local": template }]));
    // Without a rule, the child of a merge request's pipeline would have no jobs.
    pipeline.insert("workflow".into(), json!({ "rules": [{ "when": "always" }] }));
    for job in jobs {
        let fields: Map<String, Value> = serde_json::from_value(json!(job))?;
        let variable = |(name, value): (String, Value)| {
            (format!("MATRIX_{}", name.to_uppercase()), json!({ "value": value, "expand": false }))
        };
        let variables: Map<_, _> = fields.into_iter().map(variable).collect();
        pipeline.insert(job.name.clone(), json!({ "extends": PARENT, "variables": variables }));
    }
    if jobs.is_empty() {
        // GitLab refuses a pipeline with no job. The placeholder extends the template for its stage and runner.
        let idle = json!({ "extends": PARENT, "script": ["echo No image is to be built"] });
        pipeline.insert("nothing-to-build".into(), idle);
    }
    Ok(serde_json::to_string_pretty(&pipeline)?)
}
