//! Reads the libraries and symbol versions of ELF files, and writes stubs.

mod info;
mod sniff;
mod stub;
mod versions;

pub use info::{ElfInfo, machine_of};
pub use sniff::ElfStreamReader;
pub use stub::write_stub;
pub use versions::Versions;
