//! Wheels as a package set.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;

use super::layer::{InstalledWheel, install_wheels};
use super::origin::python_download;
use super::{groups, pins};
use crate::model::{ImageRequest, Lock, Pin, PinSet, Plan, Python, Table};
use crate::net::{Download, Network};
use crate::oci::LayerWriter;
use crate::sources::package_set::{PackageLayer, PackageNeed, PackageResolver, PackageSet};
use crate::sources::source::Reason;

pub struct PythonPackages;

impl PackageResolver for PythonPackages {
    fn table(&self) -> Table {
        Table::Python
    }

    fn set_name(&self, request: &ImageRequest) -> Option<String> {
        request.python_set()
    }

    fn missing(&self, need: &PackageNeed, set: &PinSet, lock: &Lock) -> Option<(String, Reason)> {
        pins::missing(&need.requests[0], set, lock)
    }

    fn resolve(
        &self,
        need: &PackageNeed,
        _: &PinSet,
        lock: &Lock,
        network: Network,
        update: bool,
    ) -> Result<PinSet> {
        pins::resolve(&need.requests[0], lock, network, update)
    }
}

impl PackageSet for PythonPackages {
    type Installed = Vec<InstalledWheel>;

    const IS_STACKED: bool = false;
    const COST: u64 = 1;

    fn layers(plan: &Plan) -> Vec<PackageLayer> {
        plan.python.as_ref().map(groups::layers).unwrap_or_default()
    }

    fn download(plan: &Plan, pin: &Pin) -> Result<Download> {
        Ok(python_download(plan, python_of(plan)?, pin))
    }

    fn cache_key(plan: &Plan) -> impl Serialize {
        plan.python.as_ref().map(Python::site_packages)
    }

    fn install(
        plan: &Plan,
        layer: &PackageLayer,
        files: &[PathBuf],
        writer: &mut LayerWriter,
    ) -> Result<Vec<InstalledWheel>> {
        install_wheels(writer, python_of(plan)?, layer, files)
    }
}

fn python_of(plan: &Plan) -> Result<&Python> {
    plan.python.as_ref().context("the recipe has no `[python]`")
}
