//! The way in which locking asks a Python project's build backend, which runs only in a builder.

use std::sync::Arc;

use anyhow::Result;

use crate::model::{ImageRequest, Lock, Sha256, SourceBuild};
use crate::net::Network;
use crate::oci::Visit;

/// Passes the entries of a source to a visitor.
pub type ReadSource<'a> = &'a dyn Fn(Visit) -> Result<()>;

/// One call of a build backend.
pub struct BackendCall<'a> {
    pub build: &'a SourceBuild,
    pub command: String,
    pub read: ReadSource<'a>,
    /// The hash of the source.
    pub content: Sha256,
}

/// Runs a call in the builder of the given request, whose missing pins it adds to the lock, and returns the answer.
/// Building lies in a later layer of the program than locking, so `cudaimg lock` passes this function down.
pub type CallBackend =
    Arc<dyn Fn(ImageRequest, &mut Lock, &BackendCall, Network) -> Result<String> + Send + Sync>;
