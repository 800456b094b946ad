//! Reads the libraries and symbol versions of ELF files, and writes stubs and forwarders.

mod device_code;
mod forward;
mod info;
mod library;
mod sniff;
mod stub;
mod versions;

pub use device_code::{DeviceCode, Module};
pub use forward::{CANNOT_FORWARD, write_forwarder};
pub use info::{ElfInfo, machine_of};
pub use sniff::ElfStreamReader;
pub use stub::write_stub;
pub use versions::Versions;
