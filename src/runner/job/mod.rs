//! Describes a job independently of any runner.

pub mod files;
pub mod options;
pub mod output;
pub mod port;
pub mod second_command;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use bytes::Bytes;
use serde::Serialize;

use crate::gpu::{Card, Host};
use crate::model::{Platform, Sha256};
use files::Files;
use port::Port;

/// An image that a runner holds.
#[derive(Clone, Debug)]
pub struct LoadedImage {
    pub id: String,
    pub platform: Platform,
    pub labels: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub folder: Option<String>,
    /// The layers' diff IDs, lowest first.
    pub layers: Vec<Sha256>,
}

/// An unset field takes the image's value, or else the runner's default.
#[derive(Clone)]
pub struct Job<'a> {
    pub image: &'a LoadedImage,
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub folder: Option<String>,
    pub user: Option<String>,
    /// Variables that override the image's.
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
    /// Tar archives to unpack at the root before the start.
    pub archives: Vec<Bytes>,
    pub network: Option<String>,
    pub hostname: Option<String>,
    pub ports: Vec<Port>,
    /// Docker's `--ipc`. With `host`, the job shares memory with this machine's processes.
    pub ipc: Option<String>,
    /// The size of `/dev/shm` defaults to half of the memory, since data loaders and NCCL fill it.
    pub shm_size: Option<u64>,
    pub gpus: Option<GpuRequest<'a>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mount {
    pub kind: MountKind,
    pub source: Option<String>,
    pub target: String,
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MountKind {
    #[default]
    Bind,
    Volume,
    Tmpfs,
}

#[derive(Clone, Copy)]
pub struct GpuRequest<'a> {
    pub host: &'a Host,
    pub cards: &'a [Card],
    /// Whether CUDA must number the cards in this order.
    pub ordered: bool,
    /// Whether the job draws on a display.
    pub display: bool,
    /// With `None`, the first method that works is used.
    pub method: Option<AttachMethod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum AttachMethod {
    /// The Container Device Interface
    Cdi,
    /// What `docker run --gpus` sends
    DeviceRequest,
    /// The runtime named `nvidia`
    Runtime,
    /// The device nodes and the host's driver libraries; needs no NVIDIA container toolkit
    Direct,
}

impl fmt::Display for AttachMethod {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Cdi => "through CDI",
            Self::DeviceRequest => "by a device request",
            Self::Runtime => "through the nvidia runtime",
            Self::Direct => "directly",
        })
    }
}

#[cfg(test)]
impl LoadedImage {
    pub fn blank() -> Self {
        let (id, labels, env, user, entrypoint, cmd, folder, layers) = Default::default();
        Self { id, platform: Platform::Amd64, labels, env, user, entrypoint, cmd, folder, layers }
    }
}

impl<'a> Job<'a> {
    pub fn new(image: &'a LoadedImage) -> Self {
        Self {
            image,
            entrypoint: None,
            command: None,
            folder: None,
            user: None,
            env: BTreeMap::new(),
            mounts: Vec::new(),
            archives: Vec::new(),
            network: None,
            hostname: None,
            ports: Vec::new(),
            ipc: None,
            shm_size: None,
            gpus: None,
        }
    }

    /// Runs `command` in place of the image's own, as root and with no network.
    pub fn isolated(image: &'a LoadedImage, command: Vec<String>, folder: &str) -> Self {
        Self {
            entrypoint: Some(command),
            command: Some(Vec::new()),
            folder: Some(folder.to_owned()),
            user: Some("0:0".to_owned()),
            network: Some("none".to_owned()),
            ..Self::new(image)
        }
    }

    /// Runs a shell script in isolation. The folder is created first, since Podman's `/` is not writable.
    pub fn script(image: &'a LoadedImage, text: &str, arguments: &[String], folder: &str) -> Result<Self> {
        let shell = ["/bin/sh", "-c", text, "sh"].map(String::from);
        let mut files = Files::default();
        files.add_folder(folder)?;
        let command = [&shell, arguments].concat();
        Ok(Self { archives: vec![files.tar()?], ..Self::isolated(image, command, folder) })
    }

    pub fn attach(&mut self, gpus: GpuRequest<'a>) {
        if !gpus.cards.is_empty() {
            for (name, value) in gpus.host.cuda_numbering(gpus.cards, gpus.ordered) {
                self.set(name, value);
            }
            self.gpus = Some(gpus);
        }
    }

    pub fn variable(&self, name: &str) -> Option<&String> {
        self.env.get(name).or(self.image.env.get(name))
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.env.insert(name.to_owned(), value.into());
    }

    /// Puts a folder first on a search path that lacks it.
    pub fn prepend_path(&mut self, variable: &str, folder: &str) {
        match self.variable(variable).filter(|path| !path.is_empty()) {
            Some(path) if path.split(':').any(|listed| listed == folder) => {}
            Some(path) => self.set(variable, format!("{folder}:{path}")),
            None => self.set(variable, folder),
        }
    }

    /// Bind-mounts a path of this machine.
    pub fn bind(&mut self, source: &Path, target: &str, read_only: bool) {
        let source = Some(source.to_string_lossy().into_owned());
        self.mount(Mount { kind: MountKind::Bind, source, target: target.to_owned(), read_only });
    }

    /// Whether a mount covers the path. An engine would write an archive's file at such a path through to the host.
    pub fn has_mount_over(&self, path: &str) -> bool {
        self.mounts.iter().any(|mount| Path::new(path).starts_with(&mount.target))
    }

    /// Adds a mount, in place of any earlier one at the same target.
    pub fn mount(&mut self, mount: Mount) {
        self.mounts.retain(|earlier| earlier.target != mount.target);
        self.mounts.push(mount);
    }

    /// Creates the mount points in `folder`, which the job sees at `place`. An engine would create them as root, and
    /// Apptainer not at all.
    pub(super) fn make_mount_points(&self, folder: &Path, place: &Path) -> Result<()> {
        for Mount { kind, source, target, .. } in &self.mounts {
            let Ok(inside) = Path::new(target).strip_prefix(place) else { continue };
            let point = folder.join(inside);
            let leads_out = inside.iter().any(|part| part == "..")
                || inside.ancestors().any(|part| folder.join(part).is_symlink());
            if leads_out || point.exists() {
                continue;
            }
            let is_file =
                *kind == MountKind::Bind && source.as_ref().is_some_and(|path| !Path::new(path).is_dir());
            create_mount_point(&point, !is_file)?;
        }
        Ok(())
    }
}

/// Creates the empty folder or file on which something will be mounted.
pub fn create_mount_point(path: &Path, is_folder: bool) -> std::io::Result<()> {
    if is_folder {
        return fs_err::create_dir_all(path);
    }
    path.parent().map(fs_err::create_dir_all).transpose()?;
    fs_err::write(path, "")
}
