//! Decides whether a toolkit's programs run on a card and its driver.

use std::collections::BTreeSet;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::card::{Card, Driver};
use crate::model::{Arch, Support, Version, recipe};

/// The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    Native,
    /// The driver runs the toolkit's machine code, but refuses its PTX.
    MachineCodeOnly,
    /// The card is newer than the toolkit, so the driver must compile PTX for it.
    ThroughPtx,
    DriverTooOld,
    CardTooOld,
    /// The card needs PTX, which the driver refuses.
    CardTooNew,
}

/// An unknown capability or driver version counts as fitting.
pub fn fit(support: &Support, card: &Card, driver: &Driver) -> Fit {
    let below = |known: &Option<Version>, least| known.as_ref().is_some_and(|known| known < least);
    let needs_ptx = card.capability.as_ref().is_some_and(|cc| support.needs_ptx(cc));
    let refuses_ptx = below(&driver.version, &support.driver_paired);
    if below(&card.capability, &support.cc_min) {
        Fit::CardTooOld
    } else if below(&driver.version, &support.driver_min) || below(&driver.cuda, &support.cuda_min) {
        Fit::DriverTooOld
    } else {
        match (needs_ptx, refuses_ptx) {
            (false, false) => Fit::Native,
            (false, true) => Fit::MachineCodeOnly,
            (true, false) => Fit::ThroughPtx,
            (true, true) => Fit::CardTooNew,
        }
    }
}

/// Returns the capability to compile for, or `None` if the card is too old or its capability unknown.
fn target(support: &Support, card: &Card) -> Option<Version> {
    let capability = card.capability.as_ref().filter(|cc| **cc >= support.cc_min)?;
    if *capability <= support.cc_max {
        return Some(capability.clone());
    }
    // `cc_max` may belong to an embedded chip, whose code runs on no other card.
    format!("{}.0", support.cc_max.major()).parse().ok()
}

/// Lists the architectures that cover all these cards, oldest first.
pub fn architectures(support: &Support, cards: &[Card]) -> Vec<Arch> {
    let targets = cards.iter().filter_map(|card| target(support, card));
    BTreeSet::from_iter(targets.map(Arch::from)).into_iter().collect()
}

/// Lists the shipped versions that run on the card, such as `9.1`: the best fit first, then the newest.
pub fn runnable(card: &Card, driver: &Driver) -> Result<Vec<Version>> {
    let shipped = recipe::shipped()?.into_iter().rev();
    let fits = shipped.map(|loaded| (fit(&loaded.support, card, driver), loaded.version));
    let running = fits.filter(|(fit, _)| fit.runs()).sorted_by_key(|(fit, _)| *fit);
    running.map(|(_, version)| version.series().parse()).collect()
}

impl Fit {
    pub fn runs(self) -> bool {
        matches!(self, Self::Native | Self::MachineCodeOnly | Self::ThroughPtx)
    }

    pub fn explain(self, support: &Support, card: &Card, driver: &Driver) -> String {
        let Support { driver_min, driver_paired, cc_min, cc_max, .. } = support;
        let known = |version: &Option<Version>| version.as_ref().map_or("unknown".into(), Version::to_string);
        let (capability, driver) = (known(&card.capability), known(&driver.version));
        let newer = format!("{card} has capability {capability}, newer than the toolkit's {cc_max}");
        match self {
            Self::Native => format!("the toolkit supports {card} and driver {driver}"),
            Self::MachineCodeOnly => {
                format!(
                    "driver {driver} runs the toolkit's machine code, but its PTX needs driver {driver_paired}"
                )
            }
            Self::ThroughPtx => format!(
                "{newer}, so only PTX runs on it: a library can take minutes to start, and cuBLAS can \
                 report success with wrong numbers, as that of CUDA 9.2 does on an H100"
            ),
            Self::DriverTooOld => {
                format!("driver {driver} is older than the {driver_min} that the toolkit needs")
            }
            Self::CardTooOld => {
                format!("{card} has capability {capability}, but the image starts at {cc_min}")
            }
            Self::CardTooNew => {
                format!("{newer}, and the toolkit's PTX needs driver {driver_paired}, not {driver}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::testing::{card, driver, support, version};

    #[test]
    fn card_and_driver_decide_together() {
        for (capability, number, expected) in [
            ("9.0", "550.54.14", Fit::Native),
            ("9.1", "580.65.06", Fit::Native),
            ("5.0", "525.60.13", Fit::MachineCodeOnly),
            ("12.0", "580.65.06", Fit::ThroughPtx),
            ("12.0", "535.54.03", Fit::CardTooNew),
            ("8.0", "470.256.02", Fit::DriverTooOld),
            ("3.5", "470.256.02", Fit::CardTooOld),
        ] {
            let found = fit(&support(), &card(capability), &driver(number));
            assert_eq!(found, expected, "{capability} {number}");
        }
        let only_cuda = Driver { version: None, cuda: Some(version("11.4")) };
        assert_eq!(fit(&support(), &card("8.0"), &only_cuda), Fit::DriverTooOld);
    }

    #[test]
    fn a_newer_card_gets_code_that_it_can_run() {
        let support = Support { cc_max: version("8.7"), ..support() };
        let target = |capability| target(&support, &card(capability)).map(|cc| cc.to_string());
        assert_eq!(["8.6", "8.9", "12.0"].map(|cc| target(cc).unwrap()), ["8.6", "8.0", "8.0"]);
        assert_eq!(target("3.5"), None);
    }
}
