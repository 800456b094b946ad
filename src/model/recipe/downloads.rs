//! The part of a recipe that says where each source has the toolkit.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::flavor::Flavor;
use super::layout::Layout;
use crate::model::lock::role;
use crate::model::platform::Platform;
use crate::util::Address;

/// A toolkit as wheels.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WheelsSection {
    /// The platforms that `cuda-toolkit` of this version has wheels for.
    pub platforms: Vec<Platform>,
    /// The largest flavour that the wheels can give.
    pub flavor: Option<Flavor>,
    /// What a `devel` image from wheels lacks, in words.
    pub lacks: String,
    /// How the wheels' members are placed; also used for add-ons.
    pub layout: Layout,
}

/// A toolkit as NVIDIA's redistributable archives, one or more for each component.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RedistSection {
    /// The address below which the manifests and archives lie.
    pub url: Address,
    /// The platforms that this release has archives for.
    pub platforms: Vec<Platform>,
    /// What components need beside their own `needs`, where the archives divide the files differently.
    pub needs: BTreeMap<String, Vec<String>>,
    /// How the archives' members are placed.
    pub layout: Layout,
}

/// A toolkit as conda-forge's packages.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CondaForgeSection {
    /// The platforms that conda-forge has this version for.
    pub platforms: Vec<Platform>,
    /// "runtime" for a version whose libraries are the one package `cudatoolkit`.
    pub flavor: Option<Flavor>,
    /// How the packages' files are placed; also used for those of a conda environment.
    pub layout: Layout,
}

/// A toolkit as runfiles.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunfileSection {
    /// NVIDIA's downloads for each platform.
    pub urls: BTreeMap<Platform, RunfileUrls>,
    /// How the payload is placed.
    pub layout: Layout,
}

/// The downloads that make up one toolkit.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunfileUrls {
    pub toolkit: Address,
    /// Applied in this order.
    pub patches: Vec<Address>,
    /// CUPTI and the debugger's API, where they came separately.
    pub tools: Option<Address>,
    /// The samples, where they came separately.
    pub sdk: Option<Address>,
}

impl RunfileUrls {
    /// Each address with its role, in the order of a lock's pins.
    pub fn by_role(&self) -> impl Iterator<Item = (&'static str, &Address)> {
        let Self { toolkit, patches, tools, sdk } = self;
        let urls = [std::slice::from_ref(toolkit), patches, tools.as_slice(), sdk.as_slice()];
        role::ALL.into_iter().zip(urls).flat_map(|(role, urls)| urls.iter().map(move |url| (role, url)))
    }

    /// The address of the file with this name. In a lock of cudaimg 0.1.0, the name may end in a query.
    pub fn of_file(&self, name: &str) -> Option<Address> {
        let name = name.split('?').next().unwrap_or(name);
        self.by_role().map(|(_, url)| url).find(|url| url.file_name() == name).cloned()
    }
}
