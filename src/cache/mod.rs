//! The cache: content-addressed, written by rename, and shared by concurrent builds.
//!
//! ```text
//! v1/blobs/<sha256>             downloads, layers, configurations and manifests
//! v1/records/<kind>/<key>.json  what was made from what
//! v1/tmp/                       files being written
//! v1/lock                       shared by every user; pruning takes it alone
//! trees/v1/<diff ID>.<uid>.<gid>/  a layer, unpacked
//! views/                        copies of a working folder, while `each` runs
//! ```

mod blobs;
mod maintain;
mod names;
mod scratch;
mod trees;

pub use blobs::{BlobWriter, Check, Store};
pub use maintain::{CacheFile, CacheFileKind, Limits};
pub use scratch::{Scratch, remove};
pub use trees::{Checksums, NewTree, StoredTree, TreeContents};
