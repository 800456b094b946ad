//! Writes, indexes and unpacks layers.

mod compress;
mod description;
mod encoder;
pub(super) mod header;
mod pipeline;
mod read;
mod root_fs;
mod tree;
mod tree_encoder;
mod unpack;
mod writer;

pub use description::{Encoding, Layer};
pub use read::{LayerFiles, ensure_intact, file_key, index, index_key, read_file, stack, visit};
pub use root_fs::RootFs;
pub use tree::{Node, Tree, Whiteout, is_whiteout};
pub use unpack::{Unpacker, unpack};
pub use writer::LayerWriter;
