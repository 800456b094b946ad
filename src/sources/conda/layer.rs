//! Installs conda packages into layers. No layer depends on those below it, so images share them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;

use super::install::{InstalledConda, Installer};
use super::origin::conda_download;
use super::pins::CondaPackages;
use crate::model::conda::split_file;
use crate::model::{Conda, Pin, Plan};
use crate::net::Download;
use crate::oci::LayerWriter;
use crate::sources::package_set::{PackageLayer, PackageSet};

/// The toolkit and the wheels need layers too.
const MAX_LARGE: usize = 20;

impl PackageSet for CondaPackages {
    type Installed = Vec<InstalledConda>;

    const IS_STACKED: bool = false;
    const COST: u64 = 20;

    fn layers(plan: &Plan) -> Vec<PackageLayer> {
        PackageLayer::by_size(plan.conda_pins(), MAX_LARGE, "conda")
    }

    fn download(plan: &Plan, pin: &Pin) -> Result<Download> {
        Ok(conda_download(plan, pin))
    }

    fn cache_key(plan: &Plan) -> impl Serialize {
        let channels = BTreeSet::from_iter(plan.conda_pins().map(|pin| split_file(pin).0));
        ("conda", plan.conda.as_ref().map(Conda::site_packages), channels)
    }

    fn install(
        plan: &Plan,
        layer: &PackageLayer,
        files: &[PathBuf],
        writer: &mut LayerWriter,
    ) -> Result<Self::Installed> {
        let conda = plan.conda.as_ref().context("the recipe has no `[conda]`")?;
        let mut installer = Installer { conda, epoch: plan.epoch, only: layer.only.as_ref(), writer };
        layer.pins.iter().zip(files).map(|(pin, file)| installer.install(file, pin)).collect()
    }
}
