use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use oci_spec::image::Arch;

use crate::util::{serde_as_text, unknown_name};

/// A processor that CUDA has had a Linux toolkit for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, schemars::JsonSchema)]
pub enum Platform {
    #[schemars(rename = "linux/amd64")]
    Amd64,
    #[schemars(rename = "linux/arm64")]
    Arm64,
    #[schemars(rename = "linux/386")]
    I386,
}

serde_as_text!(Platform);

impl Platform {
    pub const ALL: [Self; 3] = [Self::Amd64, Self::Arm64, Self::I386];

    pub fn host() -> Self {
        if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 }
    }

    pub fn oci_arch(self) -> Arch {
        match self {
            Self::Amd64 => Arch::Amd64,
            Self::Arm64 => Arch::ARM64,
            Self::I386 => Arch::i386,
        }
    }

    pub fn debian_arch(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
            Self::I386 => "i386",
        }
    }

    /// The folder under `targets/` in NVIDIA's toolkits.
    pub fn cuda_target(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-linux",
            Self::Arm64 => "sbsa-linux",
            Self::I386 => "i386-linux",
        }
    }

    /// The toolkit's folder of native libraries.
    pub fn cuda_lib(self) -> &'static str {
        if self == Self::I386 { "lib" } else { "lib64" }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "linux/{}", self.oci_arch())
    }
}

impl FromStr for Platform {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_lowercase().trim_start_matches("linux/") {
            "amd64" | "x86_64" => Self::Amd64,
            "arm64" | "arm64/v8" | "aarch64" => Self::Arm64,
            "386" | "i386" => Self::I386,
            _ => bail!(unknown_name("platform", text, Self::ALL.map(|p| p.to_string()))),
        })
    }
}
