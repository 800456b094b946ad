//! The origin of some files, as a record holds it: by hash, with no path or address.

use serde::{Deserialize, Serialize};

use crate::model::digest::Sha256;
use crate::model::image_name::Local;
use crate::model::lock::{Lock, Pin, Table};
use crate::model::origin::{RemoteOrigin, Shape};
use crate::model::remote::{Remote, RemoteKind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PinnedOrigin {
    Local(Local),
    Remote(Box<PinnedRemote>),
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

impl Remote {
    /// The pin of this address. The version of a git repository's pin is the commit.
    pub fn pin_in<'a>(&self, lock: &'a Lock) -> Option<&'a Pin> {
        let is_usable = |pin: &&Pin| match self.kind {
            RemoteKind::File { sha256: stated } => {
                pin.sha256.is_some() && stated.or(pin.sha256) == pin.sha256
            }
            RemoteKind::Git { .. } => pin.sha256.is_some() && is_commit(&pin.version),
        };
        lock.set(Table::Inputs, &self.set_name()).pins.first().filter(is_usable)
    }
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
