//! Debian's and Ubuntu's packages as a package set.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

use super::apt::package_download;
use super::pins::Packages;
use super::unpack::{UnpackedGroup, unpack_group};
use crate::model::{ImageName, ImageRequest, Lock, PackageGroup, Pin, PinSet, Plan, Table};
use crate::net::{Download, Network, Offline};
use crate::oci::LayerWriter;
use crate::sources::base_image;
use crate::sources::package_set::{PackageLayer, PackageNeed, PackageResolver, PackageSet};
use crate::sources::source::Reason;

pub struct DebianPackages;

impl PackageResolver for DebianPackages {
    fn table(&self) -> Table {
        Table::Debs
    }

    fn set_name(&self, request: &ImageRequest) -> Option<String> {
        (!request.base.package_groups.is_empty()).then(|| request.deb_set())
    }

    fn missing(&self, need: &PackageNeed, set: &PinSet, _: &Lock) -> Option<(String, Reason)> {
        Packages::of_need(need, set).missing(set)
    }

    fn resolve(
        &self,
        need: &PackageNeed,
        set: &PinSet,
        lock: &Lock,
        network: Network,
        update: bool,
    ) -> Result<PinSet> {
        let packages = Packages::of_need(need, set);
        // Offline, the tag may have stayed without a digest.
        let pinned =
            |tag: &ImageName| base_image::pinned(tag, lock)?.ok_or_else(|| anyhow!(Offline(tag.to_string())));
        let image = packages.image.as_ref().map(pinned).transpose()?;
        let resolved = packages.resolve(network, image.as_ref(), set, update);
        resolved.with_context(|| format!("cannot resolve the packages of {}", need.set))
    }

    fn pruned(&self, need: &PackageNeed, set: &PinSet) -> PinSet {
        if need.is_shared { set.clone() } else { Packages::of_need(need, set).pruned(set) }
    }
}

impl PackageSet for DebianPackages {
    type Installed = UnpackedGroup;

    const IS_STACKED: bool = true;
    /// Debian's packages must be decompressed from xz, while a wheel's deflate streams are only copied.
    const COST: u64 = 10;

    fn layers(plan: &Plan) -> Vec<PackageLayer> {
        let layer = |PackageGroup { name, pins }: &PackageGroup| PackageLayer {
            name: format!("{} {name}", plan.system.name),
            pins: pins.clone(),
            only: None,
        };
        plan.system.package_groups.iter().map(layer).collect()
    }

    fn download(plan: &Plan, pin: &Pin) -> Result<Download> {
        Ok(package_download(pin, &plan.locations.archive))
    }

    fn cache_key(plan: &Plan) -> impl Serialize {
        plan.platform
    }

    fn install(
        plan: &Plan,
        layer: &PackageLayer,
        files: &[PathBuf],
        writer: &mut LayerWriter,
    ) -> Result<UnpackedGroup> {
        unpack_group(writer, plan, &layer.pins, files)
    }
}
