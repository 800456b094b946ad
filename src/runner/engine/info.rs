//! An engine's version and features.

use std::fmt;

use bollard::models::{SystemInfo, SystemVersion};

use crate::model::Version;

#[derive(Clone, Debug, Default)]
pub struct EngineInfo {
    pub podman: bool,
    /// The version is spelt as the engine reports it, such as `20.10.24+dfsg1`.
    pub version: String,
    pub api: Option<Version>,
    /// Whether the engine is reached by a Unix socket, and so is taken to see this machine's files.
    pub local: bool,
    /// Root in a container is the engine's own user outside.
    pub rootless: bool,
    /// Whether a root daemon maps containers to other uids.
    pub remaps_users: bool,
    /// Whether Docker uses containerd's image store, which is the default from version 29 on.
    pub has_containerd_store: bool,
    pub memory: Option<u64>,
    pub runtimes: Vec<String>,
    /// The folders of CDI specifications; Docker lists none while CDI is off.
    pub cdi_folders: Vec<String>,
    /// The CDI devices that the engine found. Docker lists them from 28.2 on.
    pub cdi_devices: Vec<String>,
}

impl EngineInfo {
    /// Combines the replies to `/version` and `/info`.
    pub fn from_replies(version: SystemVersion, system: SystemInfo, local: bool) -> Self {
        let secured_by = |name| system.security_options.iter().flatten().any(|option| option == name);
        let mut driver = system.driver_status.iter().flatten().flatten();
        let cdi = system.discovered_devices.into_iter().flatten();
        Self {
            podman: version.components.iter().flatten().any(|part| part.name == "Podman Engine"),
            version: version.version.unwrap_or_default(),
            api: version.api_version.and_then(|api| api.parse().ok()),
            local,
            rootless: secured_by("name=rootless"),
            remaps_users: secured_by("name=userns"),
            has_containerd_store: driver.any(|word| word == "io.containerd.snapshotter.v1"),
            memory: system.mem_total.and_then(|bytes| bytes.try_into().ok()),
            runtimes: system.runtimes.unwrap_or_default().into_keys().collect(),
            cdi_folders: system.cdi_spec_dirs.unwrap_or_default(),
            cdi_devices: cdi.filter_map(|device| device.id).collect(),
        }
    }

    /// Parses the numbers at the start of `version`.
    pub fn release(&self) -> Option<Version> {
        self.version.split(['-', '+', '~']).next()?.parse().ok()
    }
}

impl fmt::Display for EngineInfo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = if self.podman { "Podman" } else { "Docker" };
        write!(f, "{name} {}{}", self.version, if self.rootless { " (rootless)" } else { "" })
    }
}
