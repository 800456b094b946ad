//! The user's options for a job, with Docker's spellings and meanings.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::port::Port;
use super::{Job, Mount, MountKind};
use crate::gpu::VISIBLE_DEVICES;
use crate::util::{Exit, nearest, report};

#[derive(Clone, Default)]
pub struct RunOptions {
    pub mounts: Vec<Mount>,
    pub env: Vec<EnvOption>,
    pub network: Option<String>,
    pub ports: Vec<Port>,
    pub ipc: Option<String>,
    pub shm_size: Option<u64>,
}

impl RunOptions {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.ports.is_empty() || self.network.as_deref() != Some("none"),
            Exit::Usage("-p needs a network; leave out `--network none`".to_owned())
        );
        Ok(())
    }

    /// The user's options are applied last, so that they override cudaimg's own.
    pub fn apply(&self, job: &mut Job) {
        self.mounts.iter().for_each(|mount| job.mount(mount.clone()));
        // The host's list has already picked the cards, and its numbers mean other cards in the container.
        let host_list =
            std::env::var(VISIBLE_DEVICES).ok().filter(|_| job.gpus.is_some_and(|gpus| gpus.ordered));
        for EnvOption { name, value } in &self.env {
            if name != VISIBLE_DEVICES || *value != host_list {
                value.iter().for_each(|value| job.set(name, value));
            }
        }
        job.network = self.network.clone().or(job.network.take());
        job.ipc = self.ipc.clone().or(job.ipc.take());
        (job.ports, job.shm_size) = (self.ports.clone(), self.shm_size);
        if job.shm_size.is_some() && job.ipc.as_deref() == Some("host") {
            report::warn("the command shares this machine's /dev/shm, so --shm-size does nothing");
        }
    }
}

/// The option is `NAME=VALUE`, or `NAME` alone to pass on this process's value.
#[derive(Clone, Debug)]
pub struct EnvOption {
    pub name: String,
    pub value: Option<String>,
}

const FIELDS: [&str; 8] = ["type", "source", "src", "target", "destination", "dst", "readonly", "ro"];

/// Parses `PATH`, `SOURCE:TARGET[:ro]` as for `-v`, or `type=bind,source=…,target=…[,readonly]`.
impl FromStr for Mount {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut fields = text.split(',').filter_map(|field| field.split_once('='));
        let has_fields = fields.any(|(key, _)| FIELDS.contains(&key.to_lowercase().as_str()));
        let mut mount = if has_fields { from_fields(text)? } else { from_colons(text)? };
        if mount.kind == MountKind::Bind {
            let source = mount.source.as_deref().context("a bind mount needs a source")?;
            let real = Path::new(source)
                .canonicalize()
                .map_err(|error| anyhow!("cannot mount {source:?}: {error}"))?;
            // A symlink is mounted under the name that the user typed.
            let named = if source.contains("..") { real.clone() } else { std::path::absolute(source)? };
            if mount.target.is_empty() {
                mount.target = named.display().to_string();
            }
            mount.source =
                Some(real.into_os_string().into_string().ok().context("its real path is not UTF-8")?);
        }
        ensure!(!mount.target.is_empty(), "it needs a target");
        let target = mount.target.trim_end_matches('/');
        ensure!(target.starts_with('/'), "the target must be an absolute path, and not / itself");
        Ok(Self { target: target.to_owned(), ..mount })
    }
}

fn from_colons(text: &str) -> Result<Mount> {
    let (source, target, mode) = match text.split(':').collect::<Vec<_>>()[..] {
        [source] => (source, None, "rw"),
        [source, mode @ ("ro" | "rw")] => (source, None, mode),
        [source, target] => (source, Some(target), "rw"),
        [source, target, mode] => (source, Some(target), mode),
        _ => bail!("expected PATH or SOURCE:TARGET[:ro]; for a path with a colon, write type=bind,source=…"),
    };
    // Containers run unlabelled, so SELinux's `z` and `Z` have nothing to do.
    let known = mode.split(',').all(|option| matches!(option, "ro" | "rw" | "z" | "Z"));
    ensure!(known, "unknown mode `{mode}`; choose ro or rw");
    Ok(Mount {
        kind: MountKind::Bind,
        source: Some(source.to_owned()),
        target: target.unwrap_or_default().to_owned(),
        read_only: mode.split(',').any(|option| option == "ro"),
    })
}

fn from_fields(text: &str) -> Result<Mount> {
    let mut mount = Mount { kind: MountKind::Volume, ..Default::default() };
    for field in text.split(',') {
        let (key, value) = field.split_once('=').unwrap_or((field, "true"));
        match (key.to_lowercase().as_str(), value.to_lowercase().as_str()) {
            ("type", "bind") => mount.kind = MountKind::Bind,
            ("type", "volume") => mount.kind = MountKind::Volume,
            ("type", "tmpfs") => mount.kind = MountKind::Tmpfs,
            ("type", _) => bail!("unknown type `{value}`; choose bind, volume or tmpfs"),
            ("source" | "src", _) => mount.source = Some(value.to_owned()),
            ("target" | "destination" | "dst", _) => mount.target = value.to_owned(),
            ("readonly" | "ro", "true" | "1") => mount.read_only = true,
            ("readonly" | "ro", "false" | "0") => mount.read_only = false,
            ("readonly" | "ro", _) => bail!("`{key}` is true or false, not `{value}`"),
            _ => bail!(nearest::unknown_name("field", key, FIELDS)),
        }
    }
    let is_path = mount.source.as_ref().is_some_and(|source| source.contains('/'));
    ensure!(!is_path || mount.kind == MountKind::Bind, "to mount a path, add type=bind");
    Ok(mount)
}

impl FromStr for EnvOption {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name, Some(value.to_owned())),
            None => (text, std::env::var(text).ok()),
        };
        ensure!(!name.is_empty(), "expected NAME or NAME=VALUE");
        Ok(Self { name: name.to_owned(), value })
    }
}

pub fn ipc_mode(text: &str) -> Result<String> {
    let is_known = ["host", "private", "shareable", "none"].contains(&text) || text.starts_with("container:");
    ensure!(is_known, "choose host, private, shareable, none or container:NAME");
    Ok(text.to_owned())
}

/// Docker's units are all powers of 1024, however they are spelt.
pub fn shm_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    let number = lower.strip_suffix("ib").or(lower.strip_suffix('b')).unwrap_or(&lower);
    let unit = if number.ends_with(['k', 'm', 'g', 't', 'p']) { "ib" } else { "b" };
    let size = format!("{number}{unit}").parse::<bytesize::ByteSize>().ok().map(|size| size.0);
    size.filter(|&size| size > 0).context("expected a size such as 512m or 8g")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    fn mount(text: &str) -> Result<(MountKind, String, String, bool)> {
        let Mount { kind, source, target, read_only } = text.parse()?;
        Ok((kind, source.unwrap_or_default(), target, read_only))
    }

    #[test]
    fn both_of_dockers_spellings_work() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().display().to_string();
        let bind = |target: &str, read_only| (MountKind::Bind, path.clone(), target.to_owned(), read_only);
        assert_eq!(mount(&path).unwrap(), bind(&path, false));
        assert_eq!(mount(&format!("{path}:ro")).unwrap(), bind(&path, true));
        assert_eq!(mount(&format!("{path}:/data/:ro,z")).unwrap(), bind("/data", true));
        let with_fields = format!("type=bind,src={path},Target=/data,readonly");
        assert_eq!(mount(&with_fields).unwrap(), bind("/data", true));
        let volume = (MountKind::Volume, "ccache".into(), "/c".into(), false);
        assert_eq!(mount("src=ccache,dst=/c").unwrap(), volume);
    }

    #[test]
    fn a_wrong_mount_is_explained() {
        for (text, why) in [
            ("/no/such/folder:/data", "No such file"),
            ("/:data", "absolute"),
            ("/", "not / itself"),
            ("/:/data:rx", "unknown mode"),
            ("type=bind,sorce=/,target=/d", "did you mean `source`"),
            ("src=/data,dst=/data", "add type=bind"),
            ("type=tmpfs", "needs a target"),
        ] {
            assert!(mount(text).unwrap_err().to_string().contains(why), "{text}");
        }
    }

    #[test]
    fn a_variable_without_a_value_is_this_processs_own() {
        let value = |text: &str| text.parse::<EnvOption>().unwrap().value;
        assert_eq!(value("A=b=c d").as_deref(), Some("b=c d"));
        assert_eq!(value("PATH"), std::env::var("PATH").ok());
        assert_eq!(value("CUDAIMG_NEVER_SET"), None);
        assert!("=x".parse::<EnvOption>().is_err());
    }

    #[test]
    fn sizes_are_in_powers_of_1024() {
        for (text, size) in
            [("64m", 64 << 20), ("1.5GB", 3 << 29), ("2GiB", 2 << 30), ("4096", 4096), ("9b", 9)]
        {
            assert_eq!(shm_size(text).unwrap(), size);
        }
        for text in ["", "0", "-1g", "big", "g"] {
            assert!(shm_size(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_mount_that_parses_has_an_absolute_target(text in "(type=|bind|tmpfs|src=|dst=|ro|[,:/.é=]){0,10}") {
            if let Ok((_, _, target, _)) = mount(&text) {
                prop_assert!(target.starts_with('/'));
            }
        }
    }
}
