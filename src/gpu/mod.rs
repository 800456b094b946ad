//! This machine's cards and driver, and whether a toolkit fits them.

mod card;
mod cuda;
mod doctor;
mod errors;
mod files;
mod fit;
mod host;
mod nvml;
mod pci;
mod probe;
mod root;
mod selector;
#[cfg(any(test, fuzzing))]
pub mod testing;
mod visible;
mod wrong_libraries;

pub use card::{Card, Driver};
pub use doctor::{Finding, Level, Requirements, program_findings};
pub use errors::CudaError;
pub use files::DriverFile;
pub use fit::{Fit, architectures, fit, runnable};
pub use host::Host;
pub use selector::Selector;
pub use visible::{VISIBLE_DEVICES, Visible};
pub use wrong_libraries::WrongLibrary;
