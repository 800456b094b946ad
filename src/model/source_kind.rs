//! The names of the sources. The `sources` folder implements them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A form in which NVIDIA publishes toolkits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SourceKind {
    /// NVIDIA's installer, read and never run
    Runfile,
    /// NVIDIA's wheels, from CUDA 11.8 on; with nvcc from 13.0
    Wheels,
    /// NVIDIA's archive for each component, from CUDA 11.4 on
    Redist,
    /// conda-forge's packages: the libraries from CUDA 9.2 on, with nvcc from 12.0
    Conda,
    /// An add-on's tar archive.
    #[schemars(skip)]
    Archive,
    /// An installed toolkit, which `--from` names.
    #[schemars(skip)]
    Folder,
}

impl SourceKind {
    /// The sources that `--source` can name.
    pub const SELECTABLE: [Self; 4] = [Self::Runfile, Self::Wheels, Self::Redist, Self::Conda];
    pub fn name(self) -> &'static str {
        match self {
            Self::Runfile => "runfile",
            Self::Wheels => "wheels",
            Self::Redist => "redist",
            Self::Conda => "conda",
            Self::Archive => "archive",
            Self::Folder => "folder",
        }
    }
}
