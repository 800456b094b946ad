//! The runner that needs only Linux: user namespaces, and an overlay of the cache's trees.
//!
//! ```text
//! cudaimg            launcher.rs  starts itself again, since a process with threads cannot enter a namespace
//! `- helper          helper.rs    makes the namespaces, and stays outside the PID namespace
//!    `- process 1    init.rs      mounts the root, passes on signals and the terminal, and reaps
//!       `- the command
//! ```

mod channel;
mod fake_root;
mod helper;
mod init;
mod join;
mod launcher;
mod pty;
mod results;
mod root;
mod step;
mod syscalls;

pub use helper::serve_if_helper;
pub use join::ShellProcess;
pub use launcher::Sandbox;
