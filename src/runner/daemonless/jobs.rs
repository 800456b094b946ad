//! Runs jobs through a launcher.

use std::fmt;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::RecvTimeoutError;

use super::process::{CannotExecute, Launcher, Process, Streams, run_in_foreground};
use super::spec::{Bind, Spec};
use super::{images, ports, prepare};
use crate::cache::Store;
use crate::model::Platform;
use crate::oci::Image;
use crate::runner::engine::Engine;
use crate::runner::host::caller::Caller;
use crate::runner::host::console::Console;
use crate::runner::interface::{Collect, Finished, ImageFiles, RunError, Runner};
use crate::runner::job::files::Files;
use crate::runner::job::output::Output;
use crate::runner::job::port::Port;
use crate::runner::job::{AttachMethod, Job, LoadedImage};
use crate::runner::step::{EndedStep, PROCESSOR_FILES, StepJob, processors};
use crate::util::Exit;

/// The runner keeps the cache open, so that no tree is pruned under a job.
pub struct Daemonless<L> {
    store: Arc<Store>,
    launcher: L,
    /// The first job's ports are relayed until the program ends, and serve the later jobs too.
    published: OnceLock<()>,
}

impl<L: Launcher> Runner for Daemonless<L> {
    fn load(&self, image: &Image, platform: Platform, _names: &[String]) -> Result<LoadedImage> {
        images::load(&self.store, image, &image.for_platform(platform)?)
    }

    fn image(&self, name: &str) -> Result<LoadedImage> {
        let image = Engine::connect()?.save(name, &self.store)?;
        let variants = image.variants()?;
        images::load(&self.store, &image, variants.first().context("the engine gave no image")?)
    }

    fn sees_host_files(&self) -> bool {
        true
    }

    fn runs_from_trees(&self) -> bool {
        true
    }

    fn files_of(&self, image: &LoadedImage) -> Result<Box<dyn ImageFiles>> {
        Ok(Box::new(images::trees(&self.store, image)?))
    }

    fn check_options(&self, network: Option<&str>, ipc: Option<&str>, ports: &[Port]) -> Result<()> {
        prepare::own_namespaces(network, ipc)?;
        ports.iter().try_for_each(|port| port.check_on_host_network(true, "use --runner engine"))
    }

    fn run(&self, job: &Job, limit: Duration, collect: Option<Collect>) -> Result<Finished, RunError> {
        let scratch = self.store.scratch().map_err(RunError::NotStarted)?;
        let start = || {
            let spec =
                prepare::spec_of(job.clone(), images::trees(&self.store, job.image)?, &self.store, &scratch)?;
            let spec = Spec { collect: collect.as_ref().map(|collect| collect.path.into()), ..spec };
            let (pipe, streams) = Streams::piped()?;
            anyhow::Ok((self.launcher.start(&spec, streams)?, spec, pipe))
        };
        let (process, spec, pipe) = start().map_err(RunError::NotStarted)?;
        let started = Instant::now();
        let (status, output) = finish(&process, pipe, limit).map_err(RunError::Broken)?;
        let took = started.elapsed();
        if let Some(Collect { path, into }) = collect.filter(|_| status == Some(0)) {
            let collected = self.launcher.collect(&spec, path.as_ref(), into);
            let failure = || format!("cannot copy {path} out of the job");
            collected.with_context(failure).map_err(RunError::Broken)?;
        }
        Ok(Finished { status, output: output.text(), took, attached: job.gpus.map(|_| AttachMethod::Direct) })
    }

    fn interact(&self, job: &Job, on_start: &dyn Fn(Option<AttachMethod>)) -> Result<i64> {
        let (console, scratch) = (Console::of_this_process(), self.store.scratch()?);
        let spec = self.prepare_as_caller(job, console, &scratch)?;

        // The command writes to this process's own streams, so the note must come first.
        on_start(job.gpus.map(|_| AttachMethod::Direct));
        run_in_foreground(console, |streams| self.launcher.start(&spec, streams))
    }

    fn run_step(&self, step: &StepJob, store: &Store, log: &mut dyn Write) -> Result<Box<dyn EndedStep>> {
        let (scratch, mut job, mut files) = (store.scratch()?, step.job.clone(), Files::default());
        PROCESSOR_FILES.into_iter().try_for_each(|path| files.add(path, processors(), false))?;
        files.add("/etc/hostname", format!("{}\n", job.hostname.as_deref().unwrap_or_default()), false)?;
        job.archives.push(files.tar()?);
        let mut spec = prepare::spec_of(job, images::trees(store, step.job.image)?, store, &scratch)?;
        // The kept folder lies in the cache, which a job's own mounts could only read.
        if let Some((source, target)) = step.kept {
            let source = Some(fs_err::canonicalize(source)?);
            spec.mounts.push(Bind { source, target: target.into(), read_only: false });
        }
        self.launcher.run_step(
            &Spec { fake_root: Some(step.owners.clone()), is_step: true, ..spec },
            scratch,
            log,
        )
    }

    fn run_logged(&self, job: &Job, log: &mut (dyn Write + Send)) -> Result<i64> {
        let status = self.run_into(job, log)?;
        if self.launcher.failure_status() == Some(status) {
            // The command may exit with the same status, so an empty script tells the two apart.
            let shell = ["/bin/sh", "-c", ":"].map(String::from).to_vec();
            let empty = Job { entrypoint: Some(shell), command: None, ..job.clone() };
            let mut output = Output::default();
            let starts = self.run_into(&empty, &mut output)? == 0;
            ensure!(starts, "{} does not start the container: {}", self.launcher, output.text().trim());
        }
        Ok(status)
    }
}

impl<L: Launcher> Daemonless<L> {
    pub fn new(launcher: L, store: Arc<Store>) -> Self {
        Self { store, launcher, published: OnceLock::new() }
    }

    fn run_into(&self, job: &Job, log: &mut (dyn Write + Send)) -> Result<i64> {
        let scratch = self.store.scratch()?;
        let spec = self.prepare_as_caller(job, Console::NONE, &scratch)?;
        let (mut pipe, streams) = Streams::piped()?;
        let process = match self.launcher.start(&spec, streams) {
            Ok(process) => process,
            Err(error) => {
                let CannotExecute { status, why } = error.downcast()?;
                writeln!(log, "error: {why}")?;
                return Ok(status);
            }
        };
        let mut copied = Ok(0);
        let status = thread::scope(|scope| {
            scope.spawn(|| copied = io::copy(&mut pipe, log).inspect_err(|_| process.kill()));
            let status = process.wait();
            // A leftover process would keep the output pipe open.
            process.kill();
            status
        });
        Ok(copied.and(status)?)
    }

    fn prepare_as_caller(&self, job: &Job, console: Console, scratch: &Path) -> Result<Spec> {
        let (caller, mut as_caller) = (Caller::of_this_process()?, job.clone());
        let layers = images::trees(&self.store, job.image)?;
        caller.become_user(&mut as_caller, console.terminal, &|path| images::read_text(&layers, path))?;
        let spec = prepare::spec_of(as_caller, layers, &self.store, scratch)?;
        ensure!(
            spec.uid == caller.uid || self.launcher.changes_user(),
            Exit::NotTried(format!(
                "{} runs a command only as you; choose another --runner for --user",
                self.launcher
            ))
        );
        if self.published.get().is_none() {
            ports::publish(&job.ports)?;
            self.published.get_or_init(|| ());
        }
        let (privileged, pretends_root) =
            (spec.uid == 0 && caller.uid == 0, spec.uid == 0 && caller.uid != 0);
        Ok(Spec { terminal: console.terminal, privileged, pretends_root, ..spec })
    }
}

impl<L: Launcher> fmt::Display for Daemonless<L> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.launcher.fmt(f)
    }
}

/// Returns the job's status and output. The status is `None` if the time limit stopped the job.
fn finish(process: &Process, mut pipe: io::PipeReader, limit: Duration) -> Result<(Option<i64>, Output)> {
    let (mut output, mut timed_out) = (Output::default(), false);
    let (ended, ending) = crossbeam_channel::bounded::<()>(0);
    let status = thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut pipe, &mut output));
        scope.spawn(|| {
            timed_out = ending.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
            // A leftover process would keep the output pipe open.
            process.kill();
        });
        let status = process.wait();
        drop(ended);
        status
    });
    Ok((Some(status?).filter(|_| !timed_out), output))
}
