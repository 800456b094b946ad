//! Gets pinned files from the cache, mirrors, the machine's pip and apt, or the makers' archives.

mod check;
pub mod client;
mod disk_space;
mod errors;
mod fetcher;
mod index;
pub mod mirror_folder;
mod mirrors;
mod origin;
mod partial;
mod progress;
mod schedule;
mod transfer;

pub use check::Checked;
pub use client::ClientError;
pub use errors::{Missing, NotFound};
pub use fetcher::{Fetcher, in_parallel};
pub use index::Signed;
pub use origin::{Download, Lookup, Origin, PackageClient, Place, url_below};
pub use progress::DownloadProgress;
