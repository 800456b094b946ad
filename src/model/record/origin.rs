//! The origin of some files, as a record holds it: by hash, with no path or address.

use serde::{Deserialize, Serialize};

use crate::model::digest::Sha256;
use crate::model::image_name::Local;
use crate::model::lock::{Lock, Pin};
use crate::model::origin::{RemoteOrigin, Shape};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PinnedOrigin {
    Local(Local),
    Remote(PinnedRemote),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PinnedRemote {
    pub pin: Pin,
    pub shape: Shape,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
}

impl PinnedRemote {
    pub fn of(RemoteOrigin { remote, shape, exclude }: &RemoteOrigin, lock: &Lock) -> Option<Self> {
        Some(Self { pin: remote.pin_in(lock)?.clone(), shape: shape.clone(), exclude: exclude.clone() })
    }
}

impl PinnedOrigin {
    pub fn remote(&self) -> Option<&PinnedRemote> {
        if let Self::Remote(remote) = self { Some(remote) } else { None }
    }

    /// The hash of a local input's names, modes and contents.
    pub fn fingerprint(&self) -> Option<Sha256> {
        if let Self::Local(local) = self { Some(local.sha256) } else { None }
    }
}
