//! Runs jobs as containers.

use std::fmt;
use std::io::Write;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::RemoveImageOptions;
use bstr::ByteSlice;

use super::attach::Gpus;
use super::container::Running;
use super::request::{host_config, request_for};
use super::{Engine, terminal};
use crate::cache::Store;
use crate::model::Platform;
use crate::oci::Image;
use crate::runner::host::caller::Caller;
use crate::runner::host::console::Console;
use crate::runner::host::hostname::{machine_name, missing_hosts};
use crate::runner::interface::{Collect, Finished, ImageFiles, RunError, Runner};
use crate::runner::job::port::Port;
use crate::runner::job::{AttachMethod, Job, LoadedImage};
use crate::runner::step::{EndedStep, StepJob};

const STATUS_PREFIX: &str = "\ncudaimg: the script ended with ";
/// Bounds the life of a container whose `cudaimg` was killed.
const LINGER_SECONDS: u32 = 3600;

impl Runner for Engine {
    fn load(&self, image: &Image, platform: Platform, names: &[String]) -> Result<LoadedImage> {
        self.load_variant(image, image.for_platform(platform)?, names)
    }

    fn image(&self, name: &str) -> Result<LoadedImage> {
        self.named(name)
    }

    fn sees_host_files(&self) -> bool {
        self.info.local
    }

    /// The files are read from a container that is never started.
    fn files_of(&self, image: &LoadedImage) -> Result<Box<dyn ImageFiles>> {
        Ok(Box::new(
            self.create(request_for(&Job { command: Some(vec!["true".into()]), ..Job::new(image) }))?,
        ))
    }

    fn check_options(&self, network: Option<&str>, _ipc: Option<&str>, ports: &[Port]) -> Result<()> {
        let mut on_host = ports.iter().filter(|_| network == Some("host"));
        on_host.try_for_each(|port| port.check_on_host_network(false, "choose another --network"))
    }

    fn run(&self, job: &Job, limit: Duration, collect: Option<Collect>) -> Result<Finished, RunError> {
        let lingers = collect.is_some();
        let confine = |request: &mut ContainerCreateBody| {
            host_config(request).cap_drop = Some(vec!["ALL".to_owned()]);
            host_config(request).security_opt.get_or_insert_default().push("no-new-privileges".to_owned());
            if lingers {
                linger(request);
            }
        };
        let (mut running, attached) = self.start_job(job, &confine).map_err(RunError::NotStarted)?;
        let started = Instant::now();
        let ended = |output: &mut Vec<u8>| lingers.then(|| take_status(output))?;
        let (status, output) = running.finish(limit, ended).map_err(RunError::Broken)?;
        let took = started.elapsed();
        if let Some(Collect { path, into }) = collect.filter(|_| status == Some(0)) {
            running.container.download(path, into).map_err(RunError::Broken)?;
        }
        Ok(Finished { status, output, took, attached })
    }

    fn interact(&self, job: &Job, on_start: &dyn Fn(Option<AttachMethod>)) -> Result<i64> {
        let console = Console::of_this_process();
        let (running, attached) = self.start_as_caller(job, console)?;
        on_start(attached);
        running.interact(console)
    }

    fn run_logged(&self, job: &Job, log: &mut (dyn Write + Send)) -> Result<i64> {
        self.start_as_caller(job, Console::NONE)?.0.log(log)
    }

    fn run_step(&self, step: &StepJob, store: &Store, log: &mut dyn Write) -> Result<Box<dyn EndedStep>> {
        Ok(Box::new(self.start_step(step, store, log)?))
    }

    fn keeps(&self, name: &str) -> bool {
        !matches!(self.inspect(name), Ok(None))
    }

    fn discard(&self, name: &str) -> Result<()> {
        self.call(self.docker.remove_image(name, None::<RemoveImageOptions>, None)).map(drop)
    }
}

impl Engine {
    fn start_as_caller(&self, job: &Job, console: Console) -> Result<(Running, Option<AttachMethod>)> {
        // Under a rootless engine, root in the container is the caller outside.
        let caller = if self.info.rootless { Caller::default() } else { Caller::of_this_process()? };
        let mut job = job.clone();
        let image = caller.needs_account(&job).then(|| self.files_of(job.image)).transpose()?;
        let read = |path: &str| image.as_ref().map(|image| image.read_text(path)).unwrap_or_default();
        caller.become_user(&mut job, console.terminal, &read)?;
        drop(image);
        let start = |init: Option<bool>| {
            self.start_job(&job, &|request| {
                terminal::configure(console, request);
                host_config(request).group_add = Some(caller.groups.iter().map(u32::to_string).collect());
                host_config(request).userns_mode = self.info.remaps_users.then(|| "host".to_owned());
                host_config(request).init = init;
            })
        };
        // Process 1 ignores Ctrl-C by default, so an init runs first. Podman's init is an optional package.
        let lacks_init = |error: &anyhow::Error| format!("{error:#}").contains("container-init binary");
        let started =
            start(Some(true)).or_else(|error| if lacks_init(&error) { start(None) } else { Err(error) });
        if job.gpus.is_some() { started } else { started.context("the container does not start") }
    }

    /// Docker lists a container's name in `/etc/hosts` only on a network of its own making.
    fn make_own_name_resolve(&self, job: &Job, request: &mut ContainerCreateBody) {
        let hosts = match job.network.as_deref() {
            Some("none") => {
                vec![(request.hostname.get_or_insert_with(machine_name).clone(), Ipv4Addr::LOCALHOST.into())]
            }
            Some("host") if self.info.local => {
                let own = job.hostname.iter().map(|name| (name.clone(), Ipv4Addr::LOCALHOST.into()));
                let missing = missing_hosts(&std::fs::read_to_string("/etc/hosts").unwrap_or_default());
                missing.into_iter().chain(own).collect()
            }
            _ => return,
        };
        host_config(request).extra_hosts =
            Some(hosts.iter().map(|(name, address)| format!("{name}:{address}")).collect());
    }

    pub(super) fn start_job(
        &self,
        job: &Job,
        adjust: &dyn Fn(&mut ContainerCreateBody),
    ) -> Result<(Running, Option<AttachMethod>)> {
        let start = |mut request| {
            adjust(&mut request);
            self.make_own_name_resolve(job, &mut request);
            // Podman refuses a size for a shared /dev/shm.
            if matches!(job.ipc.as_deref(), None | Some("private" | "shareable")) {
                let size = job.shm_size.or(self.info.memory.map(|all| all / 2));
                host_config(&mut request).shm_size = size.map(|size| size.try_into().unwrap_or(i64::MAX));
            }
            self.start(request, &job.archives)
        };
        let Some(gpu_request) = job.gpus else { return Ok((start(request_for(job))?, None)) };
        let gpus = Gpus::new(&self.info, gpu_request, job);
        gpus.first_that_works(&self.info, gpu_request.method, |method| {
            Ok((start(gpus.attach(method, job.clone()))?, Some(method)))
        })
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.info.fmt(f)
    }
}

/// Keeps the container alive after its command. Podman unmounts an ended container even while it
/// is being read, and then reports the truncated copy as complete.
fn linger(request: &mut ContainerCreateBody) {
    let outer = format!("\"$@\" 2>&1; echo \"{STATUS_PREFIX}$?\"; exec sleep {LINGER_SECONDS}");
    request.entrypoint.get_or_insert_default().splice(..0, ["/bin/sh", "-c", &outer, "sh"].map(String::from));
}

/// Removes the status line from the output once the line is complete, and returns the status.
fn take_status(output: &mut Vec<u8>) -> Option<i64> {
    let start = output.find(STATUS_PREFIX)?;
    let (status, _) = output[start + STATUS_PREFIX.len()..].split_once_str("\n")?;
    let status = status.to_str().ok()?.parse().ok()?;
    output.truncate(start);
    Some(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_is_read_only_when_its_line_is_whole() {
        let mut output = format!("made\n{STATUS_PREFIX}7").into_bytes();
        assert_eq!(take_status(&mut output), None);
        output.extend(b"7\n");
        assert_eq!((take_status(&mut output), output.as_slice()), (Some(77), b"made\n".as_slice()));
    }
}
