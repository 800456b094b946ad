//! Reads ELF files: their libraries and symbol versions.

mod info;
mod sniff;
mod versions;

pub use info::{ElfInfo, machine_of};
pub use sniff::Sniffer;
pub use versions::Versions;
