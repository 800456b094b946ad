use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much of the toolkit an image holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Flavor {
    /// The CUDA runtime library
    Base,
    /// Also the maths libraries
    Runtime,
    /// Also nvcc, headers, tools and a host compiler
    Devel,
}

impl Flavor {
    pub const ALL: [Self; 3] = [Self::Base, Self::Runtime, Self::Devel];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|flavor| flavor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Base => "base",
            Self::Runtime => "runtime",
            Self::Devel => "devel",
        }
    }
}
