//! The image that `test` and `run` work on.

use serde::{Deserialize, Serialize};

use super::cuda::blocked::BlockedLibraries;
use super::job::LoadedImage;
use crate::gpu::{self, Card, Driver, Fit};
use crate::model::{Support, Version};

/// A loaded image, with its name and its toolkit.
pub struct Target {
    pub name: String,
    pub digest: String,
    pub image: LoadedImage,
    /// The toolkit is `None` if the image names no CUDA version that has a recipe.
    pub toolkit: Option<ImageToolkit>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ImageToolkit {
    pub version: Version,
    pub support: Support,
    /// The list is empty for an image that cudaimg did not build.
    pub components: Vec<String>,
}

impl ImageToolkit {
    pub fn has_nvcc(&self) -> bool {
        self.components.iter().any(|name| name == "nvcc")
    }

    /// Finds the libraries to block on these cards, unless the user allows wrong results.
    pub fn blocked_on(&self, cards: &[Card], allow_wrong_results: bool) -> BlockedLibraries {
        BlockedLibraries::on(&self.version, if allow_wrong_results { &[] } else { cards })
    }

    /// Returns a warning if the card can run only the toolkit's PTX.
    pub fn caveat(&self, card: &Card, driver: &Driver) -> Option<String> {
        let fit = gpu::fit(&self.support, card, driver);
        (fit == Fit::ThroughPtx).then(|| fit.explain(&self.support, card, driver))
    }

    /// If the toolkit cannot run on the card, explains why and names a version that can.
    pub fn obstacle(&self, card: &Card, driver: &Driver) -> Option<String> {
        let fit = gpu::fit(&self.support, card, driver);
        (!fit.runs()).then(|| {
            let others = gpu::runnable(card, driver).unwrap_or_default();
            let remedy = match others.first() {
                Some(best) => format!("CUDA {} runs on it", best.series()),
                None => "no version of CUDA runs on it with this driver".to_owned(),
            };
            format!("{}; {remedy}", fit.explain(&self.support, card, driver))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::testing::{card, driver, support, version};

    #[test]
    fn a_card_newer_than_the_toolkit_has_a_caveat_and_no_obstacle() {
        let toolkit = ImageToolkit { version: version("12.4"), support: support(), components: Vec::new() };
        let driver = driver("580.65.06");
        assert!(toolkit.caveat(&card("12.0"), &driver).unwrap().contains("wrong numbers"));
        assert_eq!(toolkit.obstacle(&card("12.0"), &driver), None);
        assert_eq!(toolkit.caveat(&card("9.0"), &driver), None);
    }
}
