//! The four ways to give a container a GPU.

mod cdi;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Result, bail};
use bollard::models::{ContainerCreateBody, DeviceMapping, DeviceRequest};
use itertools::Itertools;

use super::info::EngineInfo;
use super::request::{host_config, request_for};
use crate::gpu::Card;
use crate::model::{Platform, Version};
use crate::runner::driver::{CAPABILITIES, HostDriver};
use crate::runner::job::{AttachMethod, GpuRequest, Job};
use crate::util::Exit;

/// Some cards, as an engine may attach them.
#[derive(Clone, Debug)]
pub struct Gpus {
    pub driver: HostDriver,
    /// The cards' names in CDI; empty unless it knows them all.
    pub cdi_names: Vec<String>,
}

impl Gpus {
    pub fn new(engine: &EngineInfo, request: GpuRequest, job: &Job) -> Self {
        let GpuRequest { host, cards, .. } = request;
        let mut driver = HostDriver::new(request, job);
        driver.data_files.retain(|_| engine.local);
        Self {
            driver,
            cdi_names: cdi::names(&cdi::devices(engine), cards, cards.len() == host.usable().len()),
        }
    }

    /// The methods that this engine may honour, best first.
    pub fn methods(&self, engine: &EngineInfo) -> Vec<AttachMethod> {
        let since = |found: Option<Version>, needed| {
            found.is_some_and(|found| (found.major(), found.minor()) >= needed)
        };
        // Podman drops what it does not know without an error, so trying would prove nothing.
        let offered = |method: &AttachMethod| match method {
            AttachMethod::Cdi => {
                !self.cdi_names.is_empty() && (!engine.podman || since(engine.release(), (5, 4)))
            }
            AttachMethod::DeviceRequest => !engine.podman && since(engine.api.clone(), (1, 40)),
            AttachMethod::Runtime => !engine.podman && engine.runtimes.iter().any(|name| name == "nvidia"),
            AttachMethod::Direct => engine.local && !self.driver.libraries.is_empty(),
        };
        // The container toolkit starts a 32-bit image even where it has only 64-bit libraries to give.
        let order: &[AttachMethod] = match self.driver.platform {
            Platform::I386 => &[AttachMethod::Direct, AttachMethod::DeviceRequest, AttachMethod::Runtime],
            _ => {
                &[AttachMethod::Cdi, AttachMethod::DeviceRequest, AttachMethod::Runtime, AttachMethod::Direct]
            }
        };
        order.iter().copied().filter(offered).collect()
    }

    pub fn attach(&self, method: AttachMethod, mut job: Job) -> ContainerCreateBody {
        let (mut requested, mut runtime, mut devices) = (None, None, None);
        match method {
            AttachMethod::Cdi => {
                let device_ids = Some(self.cdi_names.clone());
                requested =
                    Some(DeviceRequest { driver: Some("cdi".to_owned()), device_ids, ..Default::default() });
            }
            AttachMethod::DeviceRequest => {
                let device_ids = Some(self.ask_container_toolkit(&mut job));
                // The toolkit's hook mounts no data file.
                self.driver.mount_data_files(&mut job);
                // Any other capability here would replace the variable, and Docker knows only some.
                let capabilities = Some(vec![vec!["gpu".to_owned()]]);
                requested = Some(DeviceRequest { device_ids, capabilities, ..Default::default() });
            }
            AttachMethod::Runtime => {
                runtime = Some("nvidia".to_owned());
                self.ask_container_toolkit(&mut job);
            }
            AttachMethod::Direct => {
                let device = |node: &PathBuf| DeviceMapping {
                    path_on_host: Some(node.display().to_string()),
                    path_in_container: Some(node.display().to_string()),
                    cgroup_permissions: Some("rwm".to_owned()),
                };
                devices = Some(self.driver.nodes.iter().map(device).collect());
                self.driver.mount(&mut job);
            }
        }
        let mut request = request_for(&job);
        let host = host_config(&mut request);
        (host.device_requests, host.runtime, host.devices) =
            (requested.map(|one| vec![one]), runtime, devices);
        request
    }

    /// Sets the variables that NVIDIA's container toolkit reads, and gives the cards' IDs.
    fn ask_container_toolkit(&self, job: &mut Job) -> Vec<String> {
        let ids = self.driver.cards.iter().map(Card::id).collect_vec();
        job.set("NVIDIA_VISIBLE_DEVICES", ids.join(","));
        job.set(CAPABILITIES, &self.driver.capabilities);
        ids
    }

    /// Engines look at a request for GPUs only on starting, so each method takes a container of its own.
    pub fn first_that_works<T>(
        &self,
        engine: &EngineInfo,
        only: Option<AttachMethod>,
        start: impl Fn(AttachMethod) -> Result<T>,
    ) -> Result<T> {
        let mut failures = Vec::new();
        for method in
            self.methods(engine).into_iter().filter(|method| only.is_none_or(|only| only == *method))
        {
            match start(method) {
                Ok(started) => return Ok(started),
                Err(error) => failures.push((method, format!("{error:#}"))),
            }
        }
        if !failures.is_empty() {
            let failures =
                failures.iter().map(|(method, error)| format!("\n  attached {method}: {error}")).join("");
            bail!("the container does not start with a GPU; `cudaimg doctor` may say why{failures}");
        }
        let how = only.map(|method| format!(" {method}")).unwrap_or_default();
        bail!(Exit::NotTried(format!(
            "{} cannot attach a GPU{how} to a {} container here; `cudaimg doctor` says what is missing, \
             and `--gpus none` goes without",
            engine, self.driver.platform
        )))
    }
}
