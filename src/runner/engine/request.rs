//! Turns a job into the engine's request to create a container.

use anyhow::{Result, ensure};
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, PortBinding, PortMap};
use itertools::Itertools;

use crate::runner::job::port::Port;
use crate::runner::job::{Job, MountKind};

/// The container gets no GPU, even where NVIDIA's runtime is the default one.
pub fn request_for(job: &Job) -> ContainerCreateBody {
    let mut env = job.image.env.clone();
    env.insert("NVIDIA_VISIBLE_DEVICES".to_owned(), "void".to_owned());
    env.extend(job.env.clone());
    let mounts = job.mounts.iter().map(|mount| Mount {
        typ: Some(match mount.kind {
            MountKind::Bind => MountType::BIND,
            MountKind::Volume => MountType::VOLUME,
            MountKind::Tmpfs => MountType::TMPFS,
        }),
        source: mount.source.clone(),
        target: Some(mount.target.clone()),
        read_only: Some(mount.read_only),
        ..Default::default()
    });
    // SELinux would deny the host's files and devices, and relabelling files changes them for good.
    let uses_host = !job.mounts.is_empty() || job.gpus.is_some();
    let (bindings, published) = (port_bindings(&job.ports), !job.ports.is_empty());
    ContainerCreateBody {
        exposed_ports: published.then(|| bindings.keys().cloned().collect()),
        image: Some(job.image.id.clone()),
        entrypoint: job.entrypoint.clone(),
        cmd: job.command.clone(),
        working_dir: job.folder.clone(),
        user: job.user.clone(),
        hostname: job.hostname.clone(),
        env: Some(env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        host_config: Some(HostConfig {
            mounts: (!job.mounts.is_empty()).then(|| mounts.collect()),
            security_opt: uses_host.then(|| vec!["label=disable".to_owned()]),
            network_mode: job.network.clone(),
            ipc_mode: job.ipc.clone(),
            port_bindings: published.then_some(bindings),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn port_bindings(ports: &[Port]) -> PortMap {
    let mut bindings = PortMap::new();
    for Port { address, outside, inside, protocol } in ports {
        let host_port = outside.as_ref().map(|ports| [ports.start(), ports.end()].iter().dedup().join("-"));
        let binding = PortBinding { host_ip: address.map(|address| address.to_string()), host_port };
        bindings.entry(format!("{inside}/{protocol}")).or_default().get_or_insert_default().push(binding);
    }
    bindings
}

pub fn host_config(request: &mut ContainerCreateBody) -> &mut HostConfig {
    request.host_config.get_or_insert_default()
}

/// Podman joins a mount's fields with commas, unquoted, and reads them back as CSV.
/// Paths that would break there are passed as `SOURCE:TARGET:MODE` instead.
pub fn respell_for_podman(host: &mut HostConfig) -> Result<()> {
    let has = |mount: &Mount, marks: &[char]| {
        [&mount.source, &mount.target].into_iter().flatten().any(|path| path.contains(marks))
    };
    let Some(mounts) = &mut host.mounts else { return Ok(()) };
    for mount in mounts.extract_if(.., |mount| has(mount, &[',', '"', '\n'])) {
        let possible = mount.typ == Some(MountType::BIND) && !has(&mount, &[':']);
        let (source, target) = (mount.source.unwrap_or_default(), mount.target.unwrap_or_default());
        ensure!(
            possible,
            "Podman cannot mount {source:?} at {target:?}; choose names with no comma, quote or line break"
        );
        let mode = if mount.read_only == Some(true) { "ro" } else { "rw" };
        host.binds.get_or_insert_default().push(format!("{source}:{target}:{mode}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn podman_never_reads_part_of_a_path_as_an_option() {
        let respelt = |sources: &[&str]| {
            let bind = |source: &&str| Mount {
                typ: Some(MountType::BIND),
                source: Some(source.to_string()),
                target: Some("/a".into()),
                ..Default::default()
            };
            let mut host =
                HostConfig { mounts: Some(sources.iter().map(bind).collect()), ..Default::default() };
            respell_for_podman(&mut host).map(|()| (host.binds.unwrap(), host.mounts.unwrap().len()))
        };
        assert_eq!(respelt(&["/a,ro", "/12:00"]).unwrap(), (vec!["/a,ro:/a:rw".to_owned()], 1));
        assert!(respelt(&["/12:00,1"]).unwrap_err().to_string().contains("no comma"));
    }
}
