//! The versions of the base's software that other packages are chosen for.

use anyhow::{Context, Result};

use super::base_image;
use super::debian::system::ImageSystem;
use crate::model::{ImageRequest, Lock, Table, Version};
use crate::net::Network;

pub fn glibc_of(request: &ImageRequest, lock: &Lock, network: Network) -> Result<Version> {
    let base = &request.base;
    let mut glibc = base.spec.glibc.clone().or_else(|| packaged(request, lock, "libc6"));
    if let Some(image) =
        base.image.as_ref().map(|image| base_image::pinned(image, lock)).transpose()?.flatten()
    {
        glibc = ImageSystem::of(&image, base_image::path_of(&base.image), request.platform, network)?
            .glibc
            .or(glibc);
    }
    glibc.with_context(|| {
        format!(
            "the base {} has no glibc; choose a Debian or Ubuntu base for `[python]` and `[conda]`",
            base.name
        )
    })
}

/// The upstream version of one of the base's packages.
pub fn packaged(request: &ImageRequest, lock: &Lock, name: &str) -> Option<Version> {
    let version = &lock.set(Table::Debs, &request.deb_set()).get(name)?.version;
    version.split(['-', '+', '~']).next()?.parse().ok()
}
