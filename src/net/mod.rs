//! HTTP, downloads and registries.

pub mod download;
pub mod http;
mod network;
pub mod registry;
mod reuse;

pub use download::{
    Checked, ClientError, Download, DownloadProgress, Fetcher, Missing, NotFound, Origin, PackageClient,
    Place, Signed, in_parallel, url_below,
};
pub use network::Network;
pub use registry::{Offline, Push, Referrer};
pub use reuse::{BuildCache, EarlierImage, NotInImage, RecordKind};
