//! ELF files: what they need, and the two that cudaimg writes itself.

mod info;
pub mod ld_cache;
mod sniff;
mod stub;
mod versions;

pub use info::{ElfInfo, machine_of};
pub use sniff::Sniffer;
pub use stub::stub;
pub use versions::Versions;
