//! HTTP, downloads and registries.

mod cache_from;
pub mod download;
pub mod http;
mod network;
pub mod registry;

pub use cache_from::{BuildCache, CacheImage, NotInImage, RecordKind};
pub use download::{
    Checked, ClientError, Download, DownloadProgress, Fetcher, Missing, NotFound, Origin, PackageClient,
    Place, Signed, in_parallel, url_below,
};
pub use network::Network;
pub use registry::{Offline, Push, Referrer};
