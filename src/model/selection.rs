use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::platform::Platform;
use super::recipe::{Flavor, Recipe};
use super::source_kind::SourceKind;

/// The choices made on the command line; each overrides the recipe's own.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// How much of the toolkit to hold [default: devel]
    #[arg(long, alias = "flavour", ignore_case = true)]
    pub flavor: Option<Flavor>,
    /// Hold only these components and what they need; `list RECIPE` shows them
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub components: Vec<String>,
    /// Add-ons: cudnn, nccl, cusparselt, cutensor, nvshmem, gl; cudnn=9.10 chooses a release
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub with: Vec<String>,
    /// Which of NVIDIA's downloads to use [default: the lock's; else runfile up to 11.7, then wheels, or redist for nvcc before 13.0]
    #[arg(long, ignore_case = true)]
    pub source: Option<SourceKind>,
    /// A runfile on disk (repeat for patches and SDK), or the folder of an installed toolkit
    #[arg(long, value_name = "PATH")]
    pub from: Vec<PathBuf>,
    /// linux/amd64, linux/arm64 or linux/386; several make one index [default: this machine's]
    #[arg(long = "platform", value_delimiter = ',', value_name = "P,P")]
    pub platforms: Vec<Platform>,
    /// scratch, debian12, debian13, ubuntu22.04, ubuntu24.04, oci:DIR or an image reference [default: the recipe's]
    #[arg(long)]
    pub base: Option<String>,
    /// How layers are compressed [default: gzip]
    #[arg(long, ignore_case = true)]
    pub compression: Option<Compression>,
    /// Hold only this compiled program or folder and the libraries that it loads
    #[arg(long, value_name = "PATH")]
    pub app: Option<PathBuf>,
    /// Where the image is written, which is therefore never copied into it.
    #[arg(skip)]
    pub output: Option<PathBuf>,
    /// The sources that go before the default one, so that a lock keeps its toolkit.
    #[arg(skip)]
    pub preferred_sources: Vec<SourceKind>,
}

impl Selection {
    pub fn flavor_of(&self, recipe: &Recipe) -> Flavor {
        self.flavor.or(recipe.flavor).unwrap_or(if self.app.is_some() {
            Flavor::Runtime
        } else {
            Flavor::Devel
        })
    }

    pub fn add_gl(&mut self) {
        if !self.with.iter().any(|name| name.eq_ignore_ascii_case("gl")) {
            self.with.push("gl".to_owned());
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    /// Read by every engine
    #[default]
    Gzip,
    /// Smaller and quicker to unpack; needs Docker 23 or containerd 1.5
    Zstd,
}
