//! Gets pinned files from the cache, mirrors, the machine's pip and apt, or the makers' archives.

mod check;
pub mod client;
mod errors;
mod fetcher;
mod index;
mod lanes;
pub mod mirror_folder;
mod mirrors;
mod origin;
mod partial;
mod progress;
mod room;
mod transfer;

pub use check::Checked;
pub use client::ClientError;
pub use errors::{Missing, NotFound};
pub use fetcher::{Fetcher, in_parallel};
pub use index::Signed;
pub use origin::{Download, Lookup, Origin, PackageClient, Place, url_below};
pub use progress::DownloadProgress;
