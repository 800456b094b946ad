//! Runs a build's step in a container that idles until the step's files have been read.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bollard::models::{ExecConfig, HostConfigLogConfig};
use itertools::Itertools;
use rustix::process::{getegid, geteuid};

use super::container::Running;
use super::request::host_config;
use super::{Engine, terminal};
use crate::cache::Store;
use crate::model::ImagePath;
use crate::oci::{Kind, tarball};
use crate::runner::host::console::{Console, RawMode};
use crate::runner::host::signals::halt_if_ending;
use crate::runner::job::{Job, Mount, MountKind};
use crate::runner::step::{EndedStep, Found, PROCESSOR_FILES, StepJob, processors};

/// Process 1 reaps orphans, and ends when cudaimg's connection does.
const IDLE: &str = "until (read -r line; exit 0); do :; done";
/// The sandbox's capabilities, and one without which `su` fails in an engine.
const CAPABILITIES: [&str; 8] =
    ["AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"];
/// An engine or its shell sets these variables unasked.
const ENGINES_VARIABLES: &str = "HOSTNAME NVIDIA_VISIBLE_DEVICES SHLVL TERM container \
    ftp_proxy http_proxy https_proxy no_proxy FTP_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY";

pub struct EngineStep {
    running: Running,
    status: i64,
    env: Vec<String>,
    /// Shell commands that run before and after each of the step's.
    before: String,
    after: String,
    /// The listed files, as the engine's tar archive.
    archive: File,
    cache: PathBuf,
}

impl Engine {
    pub(super) fn start_step(
        &self,
        step: &StepJob,
        store: &Store,
        log: &mut dyn Write,
    ) -> Result<EngineStep> {
        let mut job =
            Job { entrypoint: Some(["/bin/sh", "-c", IDLE].map(String::from).into()), ..step.job.clone() };
        // Only the command gets the variables, since NVIDIA's runtime would attach the cards that they ask for.
        let variables = std::mem::take(&mut job.env);
        job.mount(Mount { kind: MountKind::Tmpfs, target: "/sys".into(), ..Mount::default() });
        let mut after = "kill -s KILL -- -1".to_owned();
        let mut with_kept = None;
        if let Some((source, target)) = step.kept.filter(|_| self.info.local && !self.info.remaps_users) {
            let mut job = job.clone();
            job.bind(source, target, false);
            // An engine in another container or machine has no such folder.
            with_kept = self.start_idle(&job).ok();
            if with_kept.is_some() && !self.info.rootless && !geteuid().is_root() {
                let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
                after += &format!("; chown -hR {uid}:{gid} {}", shlex::try_quote(target)?);
            }
        }
        let running = with_kept.map_or_else(|| self.start_idle(&job), Ok)?;

        let unset = ENGINES_VARIABLES.split(' ').filter(|name| !variables.contains_key(*name)).join(" ");
        let (files, count) = (PROCESSOR_FILES.join(" "), processors());
        let before = format!(
            "umask 022; unset {unset}; for file in {files}; do mkdir -p ${{file%/*}}; printf %s {} >$file; done",
            shlex::try_quote(&count)?
        );
        let archive = store.writing(tempfile::tempfile_in(store.temp_dir()))?;
        let env = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let mut ended =
            EngineStep { running, status: 0, env, before, after, archive, cache: store.root().into() };
        ended.status = ended.execute(&step.job.entrypoint.clone().unwrap_or_default(), Console::NONE, log)?;
        // A container that a signal has removed is no failed step.
        halt_if_ending();
        Ok(ended)
    }

    fn start_idle(&self, job: &Job) -> Result<Running> {
        let started = self.start_job(job, &|request| {
            terminal::configure(Console { stdin: true, terminal: false }, request);
            let host = host_config(request);
            host.cap_drop = Some(vec!["ALL".to_owned()]);
            host.cap_add = Some(CAPABILITIES.map(String::from).into());
            host.security_opt.get_or_insert_default().push("no-new-privileges".to_owned());
            host.log_config = Some(HostConfigLogConfig { typ: Some("none".to_owned()), config: None });
        });
        Ok(started.context("the container does not start")?.0)
    }
}

impl EngineStep {
    fn execute(&self, command: &[String], console: Console, output: &mut dyn Write) -> Result<i64> {
        let Self { running: Running { container, .. }, before, after, .. } = self;
        let stdin = if console.stdin { "" } else { "</dev/null" };
        let script = format!(
            "{{ {before}; }} 2>/dev/null; (exec \"$@\") {stdin} 2>&1; status=$?; {{ {after}; }} 2>/dev/null; exit $status"
        );
        let cmd = Some([&["/bin/sh", "-c", &script, "sh"].map(String::from), command].concat());
        container.engine.execute(
            &container.id,
            ExecConfig { cmd, env: Some(self.env.clone()), ..ExecConfig::default() },
            console,
            &mut |chunk| output.write_all(chunk.as_ref()).and_then(|()| output.flush()),
        )
    }
}

impl EndedStep for EngineStep {
    fn status(&self) -> i64 {
        self.status
    }

    fn interact(&mut self, command: &[String]) -> Result<()> {
        let console = Console::of_this_process();
        let _raw = console.terminal.then(RawMode::enter).transpose()?;
        self.execute(command, console, &mut io::stdout()).map(drop)
    }

    /// The whole root is exported, because an engine's own list of changes goes by sizes and times.
    fn list(&mut self, top: &ImagePath, skipped: &[ImagePath]) -> Result<Vec<Found>> {
        let container = &self.running.container;
        let copied = match top.is_root() {
            true => container
                .engine
                .receive(container.engine.docker.export_container(&container.id), &self.archive),
            false => container.download(&format!("/{top}"), &self.archive),
        };
        copied.with_context(|| format!("cannot copy the step's files to {}", self.cache.display()))?;
        self.archive.rewind()?;

        let (mut found, mut places) = (Vec::<Found>::new(), HashMap::new());
        for member in tar::Archive::new(&self.archive).entries_with_seek()? {
            let member = member?;
            let path = top.parent().join(member.path_bytes())?;
            let Some(meta) = tarball::meta_of(&member)? else { continue };
            let entry = match &meta.kind {
                Kind::Hardlink(first) => {
                    // The first name is missing if it is a pipe's or a device's.
                    let Some(&first) = places.get(&top.parent().join(first.as_bytes())?) else { continue };
                    Found { path, ..Found::clone(&found[first]) }
                }
                _ => Found { path, meta, identity: (0, member.raw_file_position()), untouched: false },
            };
            ensure!(!member.header().entry_type().is_gnu_sparse(), "the engine sent a sparse file");
            places.insert(entry.path.clone(), found.len());
            found.push(entry);
        }
        found.retain(|entry| !skipped.iter().any(|folder| entry.path.strip_prefix(folder).is_some()));
        Ok(found)
    }

    fn open(&mut self, file: &Found) -> Result<Box<dyn Read + '_>> {
        self.archive.seek(SeekFrom::Start(file.identity.1))?;
        Ok(Box::new(BufReader::new((&self.archive).take(file.meta.size()))))
    }
}
