//! The cache: content-addressed, written by rename, and shared by concurrent builds.
//!
//! ```text
//! v1/blobs/<sha256>             downloads, layers, configurations and manifests
//! v1/records/<kind>/<key>.json  the results for given inputs
//! v1/tmp/                       files being written
//! v1/lock                       shared by all commands, exclusive while pruning
//! trees/v1/<diff ID>.<uid>.<gid>/  a layer, unpacked
//! views/                        copies of a working folder, while `each` runs
//! ```

mod maintain;
mod names;
mod records;
mod scratch;
mod store;
mod trees;

pub use maintain::{CacheFile, CacheFileKind, Limits};
pub use scratch::{Scratch, remove};
pub use store::{BlobWriter, Check, Store};
pub use trees::{Checksums, NewTree, StoredTree, TreeContents};
