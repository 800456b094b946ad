//! What the sandbox and Apptainer share: both run jobs as this user's own processes, over the cache's trees.

mod images;
mod jobs;
mod mounts;
mod ports;
mod prepare;
mod process;
mod spec;

pub use jobs::Daemonless;
pub use process::{CannotExecute, Launcher, Process, Spawner};
pub use spec::{Bind, Spec, archive_of};
