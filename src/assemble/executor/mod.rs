//! Runs programs during a build: a step goes in, and the files that it wrote come out.

mod changes;
mod lower;
mod output;
mod results;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use oci_spec::image::MediaType;
use rayon::prelude::*;
use serde::Serialize;

use super::builder::Builder;
use super::config;
use crate::model::{ImagePath, LayerForm, Platform, Sha256};
use crate::oci::{Image, Layer, Visit};
use crate::runner::step::{EndedStep, HOST_NAME, Owners, StepJob};
use crate::runner::{ChosenRunner, Files, Job, LoadedImage, Runner, SiteSettings, on_fatal_signal};
use crate::util::{Exit, locked, report};
use lower::Lower;
use output::Log;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SHELL: &str = "export TERM=\"${TERM:-xterm}\"; command -v bash >/dev/null && exec bash; exec sh";

/// A command that runs as root, with no GPU and nothing else of this machine.
pub struct Step<'a> {
    /// The name in messages, such as "step `server`".
    pub name: String,
    pub platform: Platform,
    /// The layers of the system that the command runs in.
    pub root: Vec<&'a Layer>,
    /// The layers that the command works on, which lie over `root`.
    pub inputs: Vec<&'a Layer>,
    pub command: Vec<String>,
    /// `PATH` and `HOME` have defaults.
    pub env: BTreeMap<String, String>,
    /// The working folder, which is created if no layer has it.
    pub folder: &'a str,
    pub capture: Capture<'a>,
    /// Whether the command has this machine's network, proxies and certificates.
    pub network: bool,
    /// A folder of this machine, and the path at which the command can write to it. The folder is never
    /// captured, and an engine that cannot mount it goes without.
    pub kept: Option<(PathBuf, &'a str)>,
}

#[derive(Clone, Copy, Serialize)]
pub enum Capture<'a> {
    /// The content of a new folder: relative to that folder, and owned by root.
    Folder(&'a str),
    /// All that differs from `root` and `inputs`, for `LayerWriter::add_change`. Deletions are whiteouts, and
    /// new files in `/tmp` are left out.
    Changes,
}

impl Step<'_> {
    /// The key covers everything that the step's result can depend on, except the network.
    pub fn cache_key(&self) -> Result<Sha256> {
        let layers = self.layers().map(|layer| layer.diff_id).collect_vec();
        let Self { platform, command, env, folder, capture, network, .. } = self;
        Sha256::of_json(&(platform, layers, command, env, folder, capture, network))
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.root.iter().chain(&self.inputs).copied()
    }
}

pub struct Executor<'a> {
    builder: &'a Builder<'a>,
    runner: Box<dyn Runner>,
}

impl<'a> Executor<'a> {
    /// Fails with `Exit::NotTried` if the machine has no runner. Every runner gives the same entries.
    pub fn open(builder: &'a Builder) -> Result<Self> {
        Ok(Self { builder, runner: ChosenRunner::for_steps(builder.steps.runner, builder.store)? })
    }

    /// The form of layer that the runner starts soonest from.
    pub fn layer_form(&self) -> LayerForm {
        if self.runner.runs_from_trees() { LayerForm::Tree } else { LayerForm::Blob }
    }

    /// Passes the captured entries to `visit`, sorted. Of a file's several names, all but the first are hard links.
    pub fn run(&self, step: &Step, visit: Visit) -> Result<()> {
        self.run_against(step, &step.layers().collect_vec(), visit)
    }

    /// Like `run`, but the changes are those that turn `baseline` into the file system that the step leaves.
    pub fn run_against(&self, step: &Step, baseline: &[&Layer], visit: Visit) -> Result<()> {
        let store = Arc::downgrade(self.builder.store);
        on_fatal_signal(move || store.upgrade().iter().for_each(|store| store.abandon()))?;
        let image = self.load(step)?;
        let result = self.run_in(&image, step, baseline, visit);
        if !step.inputs.is_empty() {
            // An engine would keep an image for every edit of a source. Another build may still be using this one.
            let _ = self.runner.discard(&image.id);
        }
        result
    }

    fn run_in(&self, image: &LoadedImage, step: &Step, baseline: &[&Layer], visit: Visit) -> Result<()> {
        let lower = Lower::of(step.layers());
        let job = self.job_of(image, step, &lower)?;
        let mut log = Log::create(self.builder.store, &step.name)?;
        let ended = self.runner.run_step(&job, self.builder.store, &mut log);
        if !ended.as_ref().is_ok_and(|ended| ended.status() == 0) {
            self.check_platform(image, step)?;
        }
        let mut ended = ended.with_context(|| format!("cannot run {}", step.name))?;
        if ended.status() != 0 {
            return self.fail(step, log, &mut *ended);
        }
        drop(log);
        let kept = step.kept.iter().map(|(_, path)| ImagePath::new(path)).try_collect()?;
        match step.capture {
            Capture::Folder(folder) => {
                results::visit_folder(&mut *ended, &ImagePath::new(folder)?, kept, visit)
            }
            Capture::Changes => {
                drop(lower);
                changes::visit(self.builder, &step.layers().collect_vec(), baseline, &mut *ended, kept, visit)
            }
        }
    }

    fn job_of<'j>(&self, image: &'j LoadedImage, step: &'j Step, lower: &Lower) -> Result<StepJob<'j>> {
        let (captured, owners) = match step.capture {
            Capture::Folder(folder) => (Some(folder), Owners::Ignored),
            Capture::Changes => (None, Owners::Tracked(lower.lost_in_unpacking())),
        };
        let mut folders = Files::default();
        for folder in captured.into_iter().chain([step.folder]) {
            let real = lower.tree.resolve(&ImagePath::new(folder)?)?;
            for missing in real.prefixes().filter(|path| lower.tree.get(path).is_none()) {
                folders.add_folder(&missing.to_string())?;
            }
        }
        let mut job = Job::isolated(image, step.command.clone(), step.folder);
        job.set("PATH", DEFAULT_PATH);
        job.set("HOME", "/root");
        job.env.extend(step.env.clone());
        job.hostname = Some(HOST_NAME.to_owned());
        job.archives.push(folders.tar()?);
        if step.network {
            job.network = Some("host".to_owned());
            SiteSettings::of_this_machine().share(&mut job, &*self.runner)?;
        }
        if let Some((folder, _)) = &step.kept {
            self.builder.store.writing(fs_err::create_dir_all(folder))?;
        }
        Ok(StepJob { job, kept: step.kept.as_ref().map(|(folder, path)| (folder.as_path(), *path)), owners })
    }

    /// Tells the lack of an emulator from a step's own failure.
    fn check_platform(&self, image: &LoadedImage, Step { name, platform, .. }: &Step) -> Result<()> {
        let empty = Job::isolated(image, ["/bin/sh", "-c", ":"].map(String::from).into(), "/");
        let runs =
            || self.runner.run(&empty, Duration::from_secs(60), None).is_ok_and(|run| run.status == Some(0));
        ensure!(
            *platform == Platform::host() || runs(),
            Exit::NotTried(format!(
                "cannot run {name}, since this machine runs no programs for {platform}; \
                 build on one that does, or install an emulator such as qemu-user-static"
            ))
        );
        Ok(())
    }

    fn fail(&self, step: &Step, log: Log, ended: &mut dyn EndedStep) -> Result<()> {
        /// Steps that fail at the same time take turns at the terminal.
        static TERMINAL: Mutex<()> = Mutex::new(());
        let failure = format!("{} failed with status {}", step.name, ended.status());
        let output = log.keep(step.cache_key()?, step.network)?;
        let is_wanted = self.builder.steps.shell_on_failure;
        if !is_wanted && !report::can_ask() {
            bail!("{failure}\n{output}\nWith --shell-on-failure, a shell opens at that point");
        }
        let _turn = locked(&TERMINAL);
        report::note(format_args!("{failure}\n{output}"));
        if is_wanted || report::ask("Open a shell at that point?") {
            report::note("This shell has the files that the step left. Nothing that you do in it is kept.");
            ended.interact(&["/bin/sh", "-c", SHELL].map(String::from))?;
        }
        bail!(failure)
    }

    fn load(&self, step: &Step) -> Result<LoadedImage> {
        if self.runner.runs_from_trees() {
            self.check_trees(step)?;
        } else if !step.inputs.is_empty() {
            // The engine keeps the root's layers for the next build.
            self.load_layers(step.platform, &step.root)?;
        }
        self.load_layers(step.platform, &step.layers().collect_vec())
    }

    /// The step's result goes into the digest, so every unpacked file that it can read is checked first.
    fn check_trees(&self, step: &Step) -> Result<()> {
        let Builder { store, check, form, .. } = *self.builder;
        let layers = step.layers().collect_vec();
        layers.par_iter().try_for_each(|layer| store.intact_tree(layer.diff_id).map(drop))?;
        let is_cached =
            |layer: &&Layer| store.tree(layer.diff_id).is_some() || store.holds(layer.digest, check);
        ensure!(
            form == LayerForm::Blob || layers.iter().all(is_cached),
            "an unpacked layer in the cache was damaged, and has been discarded; run the command again"
        );
        Ok(())
    }

    fn load_layers(&self, platform: Platform, layers: &[&Layer]) -> Result<LoadedImage> {
        let config = config::with_layers(platform, layers.iter().copied())?.build()?;
        let config = self.builder.put(MediaType::ImageConfig, &config)?;
        let root =
            self.builder.put_manifest(config, layers.iter().map(|layer| layer.descriptor()).collect())?;
        self.runner.load(&Image { root, blobs: Arc::new(self.builder.network.cache.clone()) }, platform, &[])
    }
}
