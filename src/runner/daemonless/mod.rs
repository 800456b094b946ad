//! The code that the sandbox and Apptainer share. Both run jobs as this user's processes, over the cache's trees.

mod images;
mod jobs;
mod mounts;
mod ports;
mod prepare;
mod process;
mod spec;

pub use jobs::Daemonless;
pub use process::{CannotExecute, Launcher, Process, Streams, run_in_foreground};
pub use spec::{Bind, Spec, write_tar};
