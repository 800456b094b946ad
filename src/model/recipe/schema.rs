//! The recipe format. The comments on these types are the JSON Schema's descriptions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bases::{Base, Host};
use super::conda::CondaSection;
use super::downloads::{CondaForgeSection, RedistSection, RunfileSection, WheelsSection};
use super::flavor::Flavor;
use super::layout::{Layout, OneOrMany};
use super::python::PythonSection;
use super::repository::RepositorySection;
use super::step::StepSection;
use crate::model::arch::Arch;
use crate::model::container::{HealthcheckSection, Ports, StopSignal};
use crate::model::origin::CopiedFile;
use crate::model::platform::Platform;
use crate::model::source_kind::SourceKind;
use crate::model::version::Version;
use crate::util::Address;

/// A cudaimg recipe.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// The version of the recipe format: 1.
    pub format: Option<u32>,
    /// Recipes to start from: a shipped version such as "13.5" or "current", or a path.
    pub extends: OneOrMany,
    /// The CUDA version. Without `extends`, the recipe extends the shipped one of that version.
    pub version: Option<Version>,
    /// Other names of a shipped recipe.
    pub aliases: Vec<String>,

    /// How much of the toolkit the image holds.
    pub flavor: Option<Flavor>,
    /// Hold only these components, and those they need.
    pub components: Vec<String>,
    /// Add-ons, such as "cudnn", "nccl" and "gl". "cudnn=9.10" chooses a release.
    pub with: Vec<String>,
    /// Which of NVIDIA's downloads the toolkit comes from.
    pub source: Option<SourceKind>,
    /// The platforms to build; by default, this machine's.
    pub platforms: Vec<Platform>,
    /// What the toolkit stands on: a name from `bases`, "scratch", "oci:DIR" or an image reference.
    pub base: Option<String>,
    /// Packages to add from the base's archive.
    pub packages: Vec<String>,
    /// Third parties' apt repositories, which `packages` may come from.
    pub repositories: Vec<RepositorySection>,
    /// Whether the scripts and triggers of `packages` run, as they do by default. Otherwise they are only unpacked.
    pub scripts: Option<bool>,
    /// Whether packages come from the archive's security updates too. By default a new or updated lock has them.
    pub security_updates: Option<bool>,
    /// Files, folders, downloads and git repositories to copy into the image, one layer each.
    pub files: Vec<CopiedFile>,
    /// Python packages. NVIDIA's wheels among them are the toolkit's libraries too.
    pub python: Option<PythonSection>,
    /// A conda environment. NVIDIA's packages in it are the toolkit's files too.
    pub conda: Option<CondaSection>,
    /// Commands that compile or change files during the build, in order.
    pub steps: Vec<StepSection>,
    /// The cards that the image is for, such as "80" or "9.0"; by default, all that the toolkit knows.
    pub architectures: Vec<Arch>,
    /// Hold only this program or folder, which a step makes, and the libraries that it loads.
    pub app: Option<String>,
    /// Environment variables. `$NAME` and `${NAME}` stand for the image's own values.
    pub env: BTreeMap<String, String>,
    /// Image labels.
    pub labels: BTreeMap<String, String>,
    /// The user that containers run as: "1000", "1000:1000" or a name from the base.
    pub user: Option<String>,
    /// The folder that containers start in.
    pub workdir: Option<String>,
    /// The program that containers run, and its first arguments.
    pub entrypoint: Option<Vec<String>>,
    /// The default arguments.
    pub cmd: Option<Vec<String>>,
    /// The ports that containers listen on, as in 8080, "53/udp" or "8000-8010".
    #[schemars(extend("items" = { "type": ["string", "integer"] }), with = "Vec<String>")]
    pub expose: Vec<Ports>,
    /// The folders that get a volume when a container starts.
    pub volumes: Vec<String>,
    pub healthcheck: Option<HealthcheckSection>,
    /// The signal that stops a container, such as "SIGINT".
    #[schemars(extend("type" = ["string", "integer"]), with = "Option<String>")]
    pub stop_signal: Option<StopSignal>,

    /// The compilers, drivers and GPUs that this toolkit works with.
    pub support: Option<Support>,
    /// The sources of this recipe that were built from NVIDIA's real files.
    pub tried: Vec<SourceKind>,
    /// The sources that were built from NVIDIA's real content, packed anew in the source's layout.
    pub tried_repacked: Vec<SourceKind>,
    /// The parts of the toolkit, by name.
    pub component: BTreeMap<String, Component>,
    /// Bases that `base` and `--base` can name.
    pub bases: BTreeMap<String, Base>,
    /// What the toolkit needs of any base.
    pub host: Host,
    /// The toolkit as an archive for each component.
    pub redist: RedistSection,
    /// The toolkit as wheels.
    pub wheels: WheelsSection,
    /// The toolkit as conda-forge's packages.
    pub conda_forge: CondaForgeSection,
    /// The toolkit as runfiles.
    pub runfile: RunfileSection,
    /// How a toolkit that is already installed is read.
    pub folder: Layout,
    /// How the members of an add-on's tar archive are placed.
    pub archive: Layout,
    /// The base's groups of packages that a builder selects.
    #[serde(skip)]
    pub extra_groups: Vec<&'static str>,
}

impl Recipe {
    /// How a source's paths are placed.
    pub fn layout(&self, source: SourceKind) -> &Layout {
        match source {
            SourceKind::Runfile => &self.runfile.layout,
            SourceKind::Wheels => &self.wheels.layout,
            SourceKind::Redist => &self.redist.layout,
            SourceKind::Conda => &self.conda_forge.layout,
            SourceKind::Archive => &self.archive,
            SourceKind::Folder => &self.folder,
        }
    }

    /// The platforms for which a source has the toolkit to download.
    pub fn platforms_of(&self, source: SourceKind) -> Vec<Platform> {
        match source {
            SourceKind::Runfile => self.runfile.urls.keys().copied().collect(),
            SourceKind::Wheels => self.wheels.platforms.clone(),
            SourceKind::Redist => self.redist.platforms.clone(),
            SourceKind::Conda => self.conda_forge.platforms.clone(),
            SourceKind::Archive | SourceKind::Folder => Vec::new(),
        }
    }

    /// The largest flavour that a source can give.
    pub fn fullest_flavor(&self, source: SourceKind) -> Flavor {
        let limit = match source {
            SourceKind::Wheels => self.wheels.flavor,
            SourceKind::Conda => self.conda_forge.flavor,
            _ => None,
        };
        limit.unwrap_or(Flavor::Devel)
    }

    /// Whether the image has a conda environment, which may be only an interpreter.
    pub fn has_conda_packages(&self) -> bool {
        self.conda.is_some() || self.python.as_ref().is_some_and(|python| python.version.is_some())
    }

    /// The source with the smallest download that includes a compiler.
    pub fn best_source(&self) -> SourceKind {
        let has_compiler = |source: &SourceKind| {
            !self.platforms_of(*source).is_empty() && self.fullest_flavor(*source) == Flavor::Devel
        };
        [SourceKind::Wheels, SourceKind::Redist].into_iter().find(has_compiler).unwrap_or(SourceKind::Runfile)
    }

    /// The source of the recipe's own flavour on this machine, with no lock.
    pub fn default_source(&self) -> SourceKind {
        self.source_for(self.flavor.unwrap_or(Flavor::Devel), Platform::host(), &[])
    }

    /// The recipe's `source`, or else the best source that has the flavour. A source in `pinned` is preferred.
    pub fn source_for(&self, flavor: Flavor, platform: Platform, pinned: &[SourceKind]) -> SourceKind {
        // For a toolkit with no wheels, the runfile is the proven source. With Python packages, which bring
        // their own libraries, the runfile comes last because most of its gigabytes would go unused.
        let mut sources = if self.wheels.platforms.is_empty() && self.python.is_none() {
            vec![SourceKind::Runfile, SourceKind::Redist, SourceKind::Wheels]
        } else {
            vec![SourceKind::Wheels, SourceKind::Redist, SourceKind::Runfile]
        };
        // A conda environment brings its libraries from conda, and the rest of the toolkit should match them.
        let has_environment = self.conda.as_ref().is_some_and(|conda| !conda.is_only_python);
        if has_environment || pinned.contains(&SourceKind::Conda) {
            sources.insert(0, SourceKind::Conda);
        }
        sources.sort_by_key(|source| {
            let platforms = self.platforms_of(*source);
            let is_lacking = platforms.is_empty() || flavor > self.fullest_flavor(*source);
            (is_lacking, !platforms.contains(&platform), !pinned.contains(source))
        });
        self.source.unwrap_or(sources[0])
    }
}

/// The compilers, drivers and GPUs that a toolkit works with.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Support {
    /// The newest gcc that nvcc accepts, where that is known.
    pub gcc_max: Option<Version>,
    /// The oldest driver that runs the toolkit's machine code.
    pub driver_min: Version,
    /// The oldest driver that compiles the toolkit's PTX.
    pub driver_paired: Version,
    /// The CUDA version that `driver_min` reports.
    pub cuda_min: Version,
    /// The oldest compute capability that nvcc can target.
    pub cc_min: Version,
    /// The newest compute capability that nvcc can target.
    pub cc_max: Version,
}

impl Support {
    /// Whether a card is too new for the toolkit's machine code, which runs on later cards of the same major number.
    pub fn needs_ptx(&self, capability: &Version) -> bool {
        capability.major() > self.cc_max.major()
    }
}

/// A part of the toolkit that is selected whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Component {
    /// What it is, in a few words.
    pub about: String,
    /// The smaller parts that it groups; selecting one of these names selects it.
    pub includes: Vec<String>,
    /// The file below the toolkit's root by which each of those is known. The build warns if one
    /// was selected by name, and the source lacks it.
    pub known_by: BTreeMap<String, String>,
    /// The smallest flavour that holds it. An add-on has none, and comes by `with`.
    pub flavor: Option<Flavor>,
    /// The first toolkit that has it.
    pub since: Option<Version>,
    /// The first toolkit that no longer has it.
    pub until: Option<Version>,
    /// Components that it cannot work without.
    pub needs: Vec<String>,
    /// Components whose headers it reads at run time. They come with it in every flavour.
    pub headers: Vec<String>,
    /// The wheels that it comes from.
    pub wheels: Vec<String>,
    /// The keys of its archives in NVIDIA's manifest. Any other archive there is never read.
    pub redist: Vec<String>,
    /// The conda packages that it comes from. `{subdir}` is conda's name of the platform.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conda: Vec<String>,
    /// For an add-on that comes from a tar archive: the address below which the lock's files lie.
    pub archive_url: Option<Address>,
    /// The release of an add-on, or its first numbers; by default, the newest that is pinned.
    pub release: Option<Version>,
    /// Older releases of an add-on's wheels that the shipped lock pins too.
    pub older_releases: Vec<Version>,
    /// The oldest compute capability that an add-on serves, by the first release of which that holds.
    pub cc_min: BTreeMap<Version, Version>,
    /// Globs of its paths below the toolkit's root, for runfiles and installed toolkits.
    /// A glob also covers what is inside a folder that it matches. The longest glob wins.
    pub paths: Vec<String>,
    /// Paths below the toolkit's root that must exist; the last part may be a glob.
    pub expect: Vec<String>,
    /// As `expect`, but where one is missing the build only warns. Each may be several, joined by " or ".
    pub main_files: Vec<String>,
    /// Globs of its libraries that are loaded only where the user has added what they need.
    pub plugins: Vec<String>,
    /// The libraries that one of its libraries opens at run time, as globs of file names.
    pub loads: BTreeMap<String, Vec<String>>,
    /// Names of files that programs need at run time, though they look like development files.
    pub runtime_files: Vec<String>,
}

impl Component {
    pub fn is_addon(&self) -> bool {
        self.flavor.is_none()
    }

    /// Whether a toolkit from `source` can have this component.
    pub fn is_in(&self, source: SourceKind) -> bool {
        self.is_addon()
            || match source {
                SourceKind::Wheels => !self.wheels.is_empty(),
                SourceKind::Redist => !self.redist.is_empty(),
                SourceKind::Conda => !self.conda.is_empty(),
                _ => true,
            }
    }

    /// The source of an add-on that has a download of its own.
    pub fn own_source(&self) -> Option<SourceKind> {
        let wheels = (self.is_addon() && !self.wheels.is_empty()).then_some(SourceKind::Wheels);
        self.archive_url.as_ref().map(|_| SourceKind::Archive).or(wheels)
    }
}
