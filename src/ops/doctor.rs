//! Checks whether this machine can run a toolkit.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::config::Config;
use crate::gpu::{Card, Driver, Finding, Fit, Host, Level, Requirements, fit, program_findings};
use crate::model::{ImageRequest, Narrowing, Selection, Version, recipe};
use crate::runner::{ChosenRunner, RunnerKind};

#[derive(Serialize)]
pub struct Report {
    /// Whether no finding is a problem, and nothing is missing.
    pub ready: bool,
    pub driver: Driver,
    pub gpus: Vec<Card>,
    pub mig_instances: Vec<Card>,
    pub findings: Vec<Finding>,
    /// The versions that run here, if no recipe was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub versions: Option<Vec<Runnable>>,
    #[serde(skip)]
    pub toolkit: Option<Version>,
}

#[derive(Serialize)]
pub struct Runnable {
    pub version: String,
    pub gpu: u32,
    pub fit: Fit,
}

impl Report {
    pub fn has(&self, level: Level) -> bool {
        self.findings.iter().any(|finding| finding.level == level)
    }
}

pub fn doctor(
    config: &Config,
    recipe: Option<&str>,
    programs: &[PathBuf],
    selection: &Selection,
    runner: Option<RunnerKind>,
) -> Result<Report> {
    let loaded = recipe.map(recipe::load).transpose()?;
    let requests = loaded.as_ref().map(|loaded| ImageRequest::all(loaded, selection)).transpose()?;

    let host = Host::probe();
    // The driver creates missing device nodes when it is used, so the test kernel runs before the other checks.
    let kernel = host.try_kernel();
    let mut findings = host.findings();
    findings.extend(kernel);
    for request in requests.iter().flatten() {
        let narrowings = request.narrowings(config.locks(&request.loaded)?.merged());
        findings.extend(Requirements::of(request).findings(&host)?);
        if host.cards.iter().all(|card| card.capability.is_none()) {
            findings.push(Requirements::of(request).summary(&request.loaded.version));
        }
        findings.extend(narrowings.iter().map(|narrowing| addon_finding(narrowing, &host.cards)));
    }
    findings.push(runner_finding(runner, config));
    // A recipe for several platforms repeats most findings.
    let findings = findings.into_iter().unique_by(|finding| finding.text.clone()).collect_vec();

    let findings = [vec![findings], programs.iter().map(|path| program_findings(path, &host)).try_collect()?]
        .concat()
        .concat();

    let ready = !findings.iter().any(|finding| matches!(finding.level, Level::Problem | Level::Missing));
    let versions = (loaded.is_none() && programs.is_empty()).then(|| runnable(&host)).transpose()?;
    let toolkit = loaded.map(|loaded| loaded.version);
    let Host { driver, cards: gpus, instances: mig_instances, .. } = host;
    Ok(Report { ready, driver, gpus, mig_instances, findings, versions, toolkit })
}

fn addon_finding(narrowing: &Narrowing, cards: &[Card]) -> Finding {
    let is_left_out = |card: &&Card| card.capability.as_ref().is_some_and(|cc| *cc < narrowing.cc_min);
    let left_out = cards.iter().filter(is_left_out).collect_vec();
    if left_out.is_empty() {
        return Finding::new("add-on", Level::Ok, narrowing.to_string());
    }
    let level = if left_out.len() == cards.len() { Level::Problem } else { Level::Warning };
    let text = format!("{} is too old for {}", left_out.iter().join(", "), narrowing.addon);
    Finding::new("card-too-old", level, text).remedy(narrowing.to_string())
}

fn runner_finding(kind: Option<RunnerKind>, config: &Config) -> Finding {
    match ChosenRunner::open(kind, &|| config.store().map(Arc::new)) {
        Ok(ChosenRunner { fallback: Some(fallback), .. }) => {
            Finding::new("runner", Level::Ok, format!("{}; {}", fallback.note, fallback.cause))
        }
        Ok(ChosenRunner { runner, .. }) if runner.runs_from_trees() => {
            Finding::new("runner", Level::Ok, format!("{runner} can run images"))
        }
        Ok(ChosenRunner { runner, .. }) => Finding::new("engine", Level::Ok, format!("{runner} answers")),
        Err(why) => {
            let why = format!("{why:#}");
            let (cause, remedy) = why.split_once('\n').unwrap_or((&why, "Choose another --runner"));
            Finding::new("no-engine", Level::Missing, cause).remedy(remedy)
        }
    }
}

fn runnable(host: &Host) -> Result<Vec<Runnable>> {
    let mut versions = Vec::new();
    for loaded in recipe::shipped()? {
        // An error means that the version has nothing for this processor.
        let Ok(requests) = ImageRequest::all(&loaded, &Selection::default()) else { continue };
        if requests.iter().all(|request| Requirements::of(request).on_system(host).is_empty()) {
            let cards = host.cards.iter().filter(|card| card.capability.is_some());
            let fits = cards.map(|card| (card.index, fit(&loaded.support, card, &host.driver)));
            for (gpu, fit) in fits.filter(|(_, fit)| fit.runs()) {
                versions.push(Runnable { version: loaded.version.series(), gpu, fit });
            }
        }
    }
    Ok(versions)
}
