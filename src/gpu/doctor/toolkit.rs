//! Findings about one toolkit's requirements.

use anyhow::Result;
use itertools::Itertools;

use super::{Finding, Level};
use crate::gpu::fit::{Fit, fit, runnable};
use crate::gpu::{Card, Host};
use crate::model::{ForwardTarget, ImageRequest, Platform, Support, Version};

/// From Hopper on, the driver runs no 32-bit programs.
const FIRST_CAPABILITY_WITHOUT_32_BITS: u32 = 9;
/// 64-bit programs on an older glibc call into the kernel's vsyscall page.
const FIRST_GLIBC_WITHOUT_VSYSCALL: (u32, u32) = (2, 14);
/// Each generation of cards starts at this compute capability.
const GENERATIONS: [((u32, u32), &str); 11] = [
    ((1, 0), "Tesla"),
    ((2, 0), "Fermi"),
    ((3, 0), "Kepler"),
    ((5, 0), "Maxwell"),
    ((6, 0), "Pascal"),
    ((7, 0), "Volta"),
    ((7, 5), "Turing"),
    ((8, 0), "Ampere"),
    ((8, 9), "Ada"),
    ((9, 0), "Hopper"),
    ((10, 0), "Blackwell"),
];

pub struct Requirements {
    pub support: Support,
    pub platform: Platform,
    pub glibc: Option<Version>,
    pub version: Version,
}

impl Requirements {
    pub fn of(ImageRequest { loaded, platform, base, .. }: &ImageRequest) -> Self {
        Self {
            support: loaded.support.clone(),
            platform: *platform,
            glibc: base.spec.glibc.clone(),
            version: loaded.version.clone(),
        }
    }

    pub fn findings(&self, host: &Host) -> Result<Vec<Finding>> {
        let fits =
            |card| fit(&self.support, card, &host.driver).runs() && !self.is_32_bit_and_refused_by(card);
        let unfit = Level::problem_unless(host.cards.iter().any(fits));
        let cards: Vec<_> = host.cards.iter().map(|card| self.on_card(host, card, unfit)).try_collect()?;
        Ok([cards, self.on_system(host)].concat())
    }

    /// Describes the driver and cards that the toolkit needs, for a machine with no card to check.
    pub fn summary(&self, toolkit: &Version) -> Finding {
        let Support { driver_min, driver_paired, cc_min, cc_max, .. } = &self.support;
        let for_ptx = (driver_paired > driver_min).then(|| format!(" ({driver_paired} for its PTX)"));
        let text = format!(
            "CUDA {} needs driver {driver_min} or later{},\n\
             and a card of compute capability {cc_min} ({}) to {cc_max} ({});\n\
             a newer card runs only its PTX",
            toolkit.series(),
            for_ptx.unwrap_or_default(),
            generation(cc_min),
            generation(cc_max),
        );
        Finding::new("needs", Level::Note, text)
    }

    /// Returns the findings that hold for every card.
    pub fn on_system(&self, host: &Host) -> Vec<Finding> {
        [self.libraries_32_bit(host), self.vsyscall(host)].into_iter().flatten().collect()
    }

    fn on_card(&self, host: &Host, card: &Card, unfit: Level) -> Result<Finding> {
        if self.is_32_bit_and_refused_by(card) {
            return Ok(Finding::new("card-too-new", unfit, format!("{card} runs no 32-bit program"))
                .remedy("use --platform linux/amd64, or a card from before Hopper"));
        }
        let fit = fit(&self.support, card, &host.driver);
        let finding = |id, level| Finding::new(id, level, fit.explain(&self.support, card, &host.driver));
        let alternative = || {
            anyhow::Ok(match runnable(card, &host.driver)?.first() {
                Some(version) => format!("use CUDA {version}"),
                None => "use another card".to_owned(),
            })
        };
        Ok(match fit {
            Fit::Native if card.capability.is_none() => {
                let text = format!("the driver suits the toolkit, but does not tell whether {card} does");
                Finding::new("toolkit", Level::Warning, text)
            }
            Fit::Native => finding("toolkit", Level::Ok),
            Fit::MachineCodeOnly => finding("ptx-too-new", Level::Warning).remedy(
                "compile for the card's own architecture, as `cudaimg run` does, or upgrade the driver",
            ),
            Fit::ThroughPtx if let Some(target) = self.forward_target(card) => {
                let text = format!(
                    "{card} is newer than the toolkit, so a program's own kernels need PTX, and its library \
                     calls go to CUDA {}",
                    target.release.series()
                );
                Finding::new("card-too-new", Level::Warning, text).remedy(
                    "ask about your program with --program; for `docker run`, build with --architectures",
                )
            }
            Fit::ThroughPtx => finding("card-too-new", Level::Warning)
                .remedy(format!("embed PTX and check the libraries' results, or {}", alternative()?)),
            Fit::DriverTooOld => {
                finding("driver-too-old", unfit).remedy(format!("upgrade the driver, or {}", alternative()?))
            }
            Fit::CardTooOld => finding("card-too-old", unfit).remedy(alternative()?),
            Fit::CardTooNew => finding("card-too-new", unfit).remedy(alternative()?),
        })
    }

    fn forward_target(&self, card: &Card) -> Option<&ForwardTarget> {
        let target = ForwardTarget::find(&self.version, &self.support, self.platform, &card.capability)?;
        self.glibc.as_ref().is_none_or(|glibc| *glibc >= target.glibc).then_some(target)
    }

    fn is_32_bit_and_refused_by(&self, card: &Card) -> bool {
        let is_too_new =
            card.capability.as_ref().is_some_and(|cc| cc.major() >= FIRST_CAPABILITY_WITHOUT_32_BITS);
        self.platform == Platform::I386 && is_too_new
    }

    fn libraries_32_bit(&self, host: &Host) -> Option<Finding> {
        let module = host.driver.version.as_ref().filter(|_| self.platform == Platform::I386)?;
        let libcuda = host.library(Platform::I386, "libcuda");
        let is_usable = libcuda.is_some_and(|file| file.version().is_none_or(|version| version == *module));
        (!is_usable).then(|| {
            Finding::new("no-32-bit-driver", Level::Problem, format!("a linux/386 image needs the 32-bit libcuda of driver {module}"))
                .remedy("install libcuda1:i386 or libnvidia-compute:i386, or give NVIDIA's installer --install-compat32-libs")
        })
    }

    fn vsyscall(&self, host: &Host) -> Option<Finding> {
        let glibc = self.glibc.as_ref()?;
        let is_old = (glibc.major(), glibc.minor()) < FIRST_GLIBC_WITHOUT_VSYSCALL;
        let is_off = !host.root.text("/proc/self/maps")?.contains("[vsyscall]");
        (is_old && is_off && self.platform == Platform::Amd64).then(|| {
            let text = format!("vsyscall is off, so programs on the image's glibc {glibc} crash");
            Finding::new("vsyscall", Level::Problem, text)
                .remedy("boot with vsyscall=emulate, or use --platform linux/386")
        })
    }
}

fn generation(capability: &Version) -> &'static str {
    let found = GENERATIONS.iter().rfind(|(lowest, _)| *lowest <= (capability.major(), capability.minor()));
    found.unwrap_or(&GENERATIONS[0]).1
}

#[cfg(test)]
mod tests {
    use super::super::Level::*;
    use super::*;
    use crate::gpu::doctor::assert_found;
    use crate::gpu::testing::{Machine, card, support, version};

    fn findings(machine: &Machine, capabilities: &[&str], platform: Platform, glibc: &str) -> Vec<Finding> {
        let host = Host { cards: capabilities.iter().map(|cc| card(cc)).collect(), ..machine.host() };
        Requirements { support: support(), platform, glibc: Some(version(glibc)), version: version("12.4") }
            .findings(&host)
            .unwrap()
    }

    #[test]
    fn cards_and_drivers_that_do_not_fit_get_a_version_that_does() {
        let machine = Machine::working();
        let on = |capabilities| findings(&machine, capabilities, Platform::Amd64, "2.36");
        assert_found(&on(&["7.5"]), &[("toolkit", Ok)], "");
        assert_found(&on(&["12.0"]), &[("card-too-new", Warning)], "use CUDA 13.0");
        assert_found(&on(&["12.0"]), &[("card-too-new", Warning)], "success with wrong numbers");
        assert_found(&on(&["3.5"]), &[("card-too-old", Problem)], "starts at 5.0");
        assert_found(&on(&["3.5", "7.5"]), &[("card-too-old", Warning), ("toolkit", Ok)], "");
        machine.file("/sys/module/nvidia/version", "535.54.03");
        assert_found(&on(&["7.5"]), &[("ptx-too-new", Warning)], "550.54.14");
        assert_found(&on(&["12.0"]), &[("card-too-new", Problem)], "");
        machine.file("/sys/module/nvidia/version", "470.256.02");
        assert_found(&on(&["7.5"]), &[("driver-too-old", Problem)], "525.60.13");
    }

    #[test]
    fn a_386_image_needs_32_bit_libraries_of_the_same_driver() {
        let machine = Machine::working();
        let on = |capability| findings(&machine, &[capability], Platform::I386, "2.11");
        machine.library("/usr/lib32", "libcuda.so.470.256.02", Platform::I386);
        assert_found(&on("7.5"), &[("toolkit", Ok), ("no-32-bit-driver", Problem)], "libcuda1:i386");
        machine.library("/usr/lib32", "libcuda.so.580.65.06", Platform::I386);
        assert_found(&on("7.5"), &[("toolkit", Ok)], "");
        assert_found(&on("9.0"), &[("card-too-new", Problem)], "no 32-bit program");
    }

    #[test]
    fn an_old_glibc_runs_where_vsyscall_is_on() {
        let machine = Machine::bare();
        machine
            .file("/proc/self/maps", "ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0 [vsyscall]\n");
        assert_found(&findings(&machine, &[], Platform::Amd64, "2.11"), &[], "");
    }
}
