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
use crate::runner::cuda::driver::{CAPABILITIES, HostDriver};
use crate::runner::job::{AttachMethod, GpuRequest, Job};
use crate::util::Exit;

/// The cards of a job, with all that an engine needs to attach them.
#[derive(Clone, Debug)]
pub struct Gpus {
    pub driver: HostDriver,
    /// The list is empty unless CDI knows every card.
    pub cdi_names: Vec<String>,
}

impl Gpus {
    pub fn new(engine: &EngineInfo, request: GpuRequest, job: &Job) -> Self {
        let GpuRequest { host, cards, .. } = request;
        let mut driver = HostDriver::new(request, job);
        driver.data_files.retain(|_| engine.local);
        let cdi_names = cdi::names(&cdi::devices(engine), cards, cards.len() == host.usable().len());
        Self { driver, cdi_names }
    }

    /// Lists the methods that the engine may support, best first.
    pub fn methods(&self, engine: &EngineInfo) -> Vec<AttachMethod> {
        use AttachMethod::{Cdi, DeviceRequest, Direct, Runtime};
        let since = |found: Option<Version>, needed| {
            found.is_some_and(|found| (found.major(), found.minor()) >= needed)
        };
        // Podman silently ignores options that it does not know, so a successful start would prove nothing.
        let offered = |method: &AttachMethod| match method {
            Cdi => !self.cdi_names.is_empty() && (!engine.podman || since(engine.release(), (5, 4))),
            DeviceRequest => !engine.podman && since(engine.api.clone(), (1, 40)),
            Runtime => !engine.podman && engine.runtimes.iter().any(|name| name == "nvidia"),
            Direct => engine.local && !self.driver.libraries.is_empty(),
        };
        // The container toolkit starts a 32-bit image even where it has only 64-bit libraries to give.
        let order: &[AttachMethod] = match self.driver.platform {
            Platform::I386 => &[Direct, DeviceRequest, Runtime],
            _ => &[Cdi, DeviceRequest, Runtime, Direct],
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
                let device_ids = Some(self.set_toolkit_variables(&mut job));
                // The toolkit's hook mounts no data file.
                self.driver.mount_data_files(&mut job);
                // Any other capability here would replace the variable, and Docker knows only some.
                let capabilities = Some(vec![vec!["gpu".to_owned()]]);
                requested = Some(DeviceRequest { device_ids, capabilities, ..Default::default() });
            }
            AttachMethod::Runtime => {
                runtime = Some("nvidia".to_owned());
                self.set_toolkit_variables(&mut job);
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

    /// Sets the variables that NVIDIA's container toolkit reads, and returns the cards' IDs.
    fn set_toolkit_variables(&self, job: &mut Job) -> Vec<String> {
        let ids = self.driver.cards.iter().map(Card::id).collect_vec();
        job.set("NVIDIA_VISIBLE_DEVICES", ids.join(","));
        job.set(CAPABILITIES, &self.driver.capabilities);
        ids
    }

    /// Engines check a GPU request only when the container starts, so each method is tried in a new container.
    pub fn first_that_works<T>(
        &self,
        engine: &EngineInfo,
        only: Option<AttachMethod>,
        start: impl Fn(AttachMethod) -> Result<T>,
    ) -> Result<T> {
        let mut failures = String::new();
        for method in self.methods(engine) {
            if only.is_none_or(|only| only == method) {
                match start(method) {
                    Ok(started) => return Ok(started),
                    Err(error) => failures += &format!("\n  attached {method}: {error:#}"),
                }
            }
        }
        if !failures.is_empty() {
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
