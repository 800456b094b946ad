//! Turns a job into a spec, by resolving the defaults and users that an engine would.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::images::read_text;
use super::mounts;
use super::spec::Spec;
use crate::cache::{Store, StoredTree};
use crate::runner::cuda::driver::HostDriver;
use crate::runner::host::hostname::{machine_name, missing_hosts};
use crate::runner::job::files::Files;
use crate::runner::job::{AttachMethod, Job};
use crate::util::Exit;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn spec_of(mut job: Job, layers: Vec<StoredTree>, store: &Store, scratch: &Path) -> Result<Spec> {
    let image = job.image;
    let (uid, gid, home) = account(job.user.as_ref().or(image.user.as_ref()), &layers)?;
    for (name, value) in [("PATH", DEFAULT_PATH), ("HOME", &home)] {
        if job.variable(name).is_none() {
            job.set(name, value);
        }
    }
    let mut devices = Vec::new();
    if let Some(request) = job.gpus {
        let driver = HostDriver::new(request, &job);
        if let Some(method) = request.method.filter(|method| *method != AttachMethod::Direct) {
            bail!(Exit::NotTried(format!("only an engine can attach a GPU {method}; leave out --attach")));
        }
        ensure!(
            !driver.libraries.is_empty(),
            Exit::NotTried(format!(
                "this machine has no libcuda for {}; `cudaimg doctor` says what is missing, and `--gpus none` goes without",
                image.platform
            ))
        );
        driver.mount(&mut job);
        devices = driver.nodes;
    }
    let command = match (&job.entrypoint, &job.command) {
        (Some(entrypoint), command) => [&entrypoint[..], command.as_deref().unwrap_or_default()].concat(),
        (None, command) => [&image.entrypoint[..], command.as_ref().unwrap_or(&image.cmd)].concat(),
    };

    let scratch = fs_err::canonicalize(scratch)?;
    let (own_network, own_ipc) = own_namespaces(job.network.as_deref(), job.ipc.as_deref())?;
    let names = name_service(own_network, job.hostname.as_deref())?.tar()?;
    let mut archives = Vec::new();
    for (index, archive) in std::iter::once(&names).chain(&job.archives).enumerate() {
        let path = scratch.join(format!("{index}.tar"));
        store.writing(fs_err::write(&path, archive))?;
        archives.push(path);
    }
    Ok(Spec {
        scratch,
        layers,
        archives,
        mounts: mounts::resolve(&job.mounts, store)?,
        devices,
        command,
        env: image.env.clone().into_iter().chain(job.env).collect(),
        folder: Path::new("/").join(job.folder.as_ref().or(image.folder.as_ref()).map_or("", String::as_str)),
        uid,
        gid,
        own_network,
        own_ipc,
        shm_size: job.shm_size,
        hostname: job.hostname,
        ..Spec::default()
    })
}

/// Returns whether a job gets its own network namespace, and its own IPC namespace.
pub fn own_namespaces(network: Option<&str>, ipc: Option<&str>) -> Result<(bool, bool)> {
    let needs_engine = |option, value, others| {
        Exit::Usage(format!("{option} {value} needs an engine; without one, choose {others}"))
    };
    let own_network = match network {
        None | Some("host" | "default") => false,
        Some("none") => true,
        Some(other) => bail!(needs_engine("--network", other, "host or none")),
    };
    let own_ipc = match ipc {
        None | Some("private" | "shareable" | "none") => true,
        Some("host") => false,
        Some(other) => bail!(needs_engine("--ipc", other, "host or private")),
    };
    Ok((own_network, own_ipc))
}

/// Copies this machine's `hosts` and `resolv.conf`. With no network, the host name resolves to loopback.
fn name_service(own_network: bool, hostname: Option<&str>) -> Result<Files> {
    let read = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    let mut hosts = match own_network {
        true => "127.0.0.1 localhost\n::1 localhost\n".to_owned(),
        false => read("/etc/hosts"),
    };
    if let Some(name) = hostname.map(String::from).or(own_network.then(machine_name)) {
        hosts += &format!("\n127.0.0.1 {name}\n");
    }
    for (name, address) in missing_hosts(&hosts).into_iter().filter(|_| !own_network) {
        hosts += &format!("\n{address} {name}\n");
    }
    let mut files = Files::default();
    files.add("/etc/hosts", hosts, false)?;
    files.add(
        "/etc/resolv.conf",
        if own_network { String::new() } else { read("/etc/resolv.conf") },
        false,
    )?;
    Ok(files)
}

/// Looks up the uid, gid and home of `USER[:GROUP]`. Each part is a name or a number.
fn account(user: Option<&String>, layers: &[StoredTree]) -> Result<(u32, u32, String)> {
    let user = user.map_or("0", String::as_str);
    let (user, group) = user.split_once(':').map_or((user, None), |(user, group)| (user, Some(group)));
    let fields = |file, name: &str| -> Vec<String> {
        let has_name_or_id = |line: &&str| line.split(':').step_by(2).take(2).any(|field| field == name);
        let text = read_text(layers, file);
        text.lines()
            .filter(has_name_or_id)
            .take(1)
            .flat_map(|line| line.split(':'))
            .map(String::from)
            .collect()
    };
    let id = |name: &str, fields: &[String]| {
        let id = name.parse().ok().or_else(|| fields.get(2)?.parse().ok());
        id.with_context(|| format!("the image's user or group {name:?} has no account in it"))
    };
    let known = fields("/etc/passwd", user);
    let gid = match group {
        Some(group) => id(group, &fields("/etc/group", group))?,
        None => known.get(3).and_then(|gid| gid.parse().ok()).unwrap_or(0),
    };
    Ok((id(user, &known)?, gid, known.get(5).cloned().unwrap_or_else(|| "/".to_owned())))
}
