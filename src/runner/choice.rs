//! Chooses a runner.

use std::sync::Arc;

use anyhow::Result;

use super::apptainer::Apptainer;
use super::daemonless::Daemonless;
use super::engine::{Engine, NoEngine};
use super::interface::Runner;
use super::sandbox::Sandbox;
use crate::cache::Store;
use crate::util::Exit;

const SANDBOX_NOTE: &str = "No container engine answers, so the sandbox is used";
const APPTAINER_NOTE: &str =
    "No container engine answers and the sandbox does not start, so Apptainer is used";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RunnerKind {
    /// Docker or Podman
    Engine,
    /// User namespaces over the cache; needs no daemon and no root
    Sandbox,
    /// Apptainer or Singularity, as clusters have
    Apptainer,
}

/// The user's choices for the programs that a build runs.
#[derive(Clone, Copy, Default)]
pub struct StepOptions {
    pub runner: Option<RunnerKind>,
    pub shell_on_failure: bool,
}

pub struct ChosenRunner {
    pub runner: Box<dyn Runner>,
    pub fallback: Option<Fallback>,
}

/// Explains why the default runner is not the engine.
pub struct Fallback {
    pub note: &'static str,
    /// The reason why no engine answers.
    pub cause: String,
}

/// The cache is opened only for a runner that needs it.
type OpenStore<'a> = &'a dyn Fn() -> Result<Arc<Store>>;

impl ChosenRunner {
    /// Opens the requested runner, or else the first that works here.
    pub fn open(requested: Option<RunnerKind>, store: OpenStore) -> Result<Self> {
        let not_tried = |why: anyhow::Error| Exit::NotTried(format!("{why:#}"));
        let runner: Box<dyn Runner> = match requested {
            None => return Self::first_that_works(store),
            Some(RunnerKind::Engine) => Box::new(Engine::connect()?),
            Some(RunnerKind::Sandbox) => sandbox(store()?).map_err(not_tried)?,
            Some(RunnerKind::Apptainer) => apptainer(store()?).map_err(not_tried)?,
        };
        Ok(Self { runner, fallback: None })
    }

    /// Prefers the sandbox, which loads no image into an engine. Apptainer's root is read-only, so it runs no step.
    pub fn for_steps(requested: Option<RunnerKind>, store: &Arc<Store>) -> Result<Box<dyn Runner>> {
        if let Some(RunnerKind::Engine | RunnerKind::Sandbox) = requested {
            return Ok(Self::open(requested, &|| Ok(store.clone()))?.runner);
        }
        sandbox(store.clone()).or_else(|no_sandbox| match Engine::connect() {
            Ok(engine) => Ok(Box::new(engine) as _),
            Err(NoEngine(no_engine)) => anyhow::bail!(Exit::NotTried(format!(
                "neither the sandbox nor an engine works here.\n- {no_sandbox:#}.\n- {no_engine}"
            ))),
        })
    }

    fn first_that_works(store: OpenStore) -> Result<Self> {
        let no_engine = match Engine::connect() {
            Ok(engine) => return Ok(Self { runner: Box::new(engine), fallback: None }),
            Err(NoEngine(cause)) => cause,
        };
        let store = store()?;
        let (runner, note) = match sandbox(store.clone()) {
            Ok(runner) => (runner, SANDBOX_NOTE),
            Err(no_sandbox) => match apptainer(store) {
                Ok(runner) => (runner, APPTAINER_NOTE),
                Err(no_apptainer) => anyhow::bail!(Exit::NotTried(format!(
                    "no runner works here.\n- {no_engine}\n- {no_sandbox:#}.\n- {no_apptainer:#}.\n\
                     With none, `cudaimg export RECIPE DIR` gives the toolkit as a plain folder"
                ))),
            },
        };
        Ok(Self { runner, fallback: Some(Fallback { note, cause: no_engine }) })
    }
}

fn sandbox(store: Arc<Store>) -> Result<Box<dyn Runner>> {
    Ok(Box::new(Daemonless::new(Sandbox::probe(&store)?, store)))
}

fn apptainer(store: Arc<Store>) -> Result<Box<dyn Runner>> {
    Ok(Box::new(Daemonless::new(Apptainer::find()?, store)))
}
