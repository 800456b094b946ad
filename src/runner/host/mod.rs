//! The things that a job shares with this machine: user, terminal, display, host name, signals and network settings.

pub mod caller;
pub mod console;
pub mod display;
pub mod hostname;
pub mod shell_mark;
pub mod signals;
pub mod site;
