//! Tells nvcc, CMake and PyTorch which cards to compile for.

use itertools::Itertools;

use crate::model::{Arch, Platform, Record};

/// Machine code for one of these runs on every later card of the same generation.
const GENERATIONS: [&str; 11] = ["10", "20", "30", "50", "60", "70", "80", "90", "100", "110", "120"];
/// Only Arm boards have this generation, which CUDA 12 knows by another number.
const THOR: &str = "110";

/// Each architecture gets machine code, and the newest also PTX for the cards that come after it.
pub struct Targets {
    older: Vec<Arch>,
    newest: Arch,
}

impl Targets {
    pub fn of(record: &Record) -> Self {
        let (oldest, limit) = (Arch::from(record.support.cc_min.clone()), &record.support.cc_max);
        let has_thor = record.platform == Platform::Arm64 && record.version.major() >= 13;
        let generations = GENERATIONS.into_iter().filter(|number| has_thor || *number != THOR);
        let known = generations.filter_map(|number| number.parse::<Arch>().ok());
        let known = known.filter(|arch| *arch > oldest && arch.capability <= *limit).collect_vec();
        let newest_known = known.last().unwrap_or(&oldest).clone();

        // A card that is newer than the toolkit gets the newest PTX that there is.
        let possible =
            |arch: &Arch| if arch.capability > *limit { newest_known.clone() } else { arch.clone() };
        let mut older = match &record.architectures[..] {
            [] => std::iter::once(oldest).chain(known).collect_vec(),
            chosen => chosen.iter().map(possible).sorted().dedup().collect(),
        };
        let newest = older.pop().unwrap_or(newest_known);
        Self { older, newest }
    }

    pub fn oldest(&self) -> &Arch {
        self.older.first().unwrap_or(&self.newest)
    }

    pub fn nvcc_flags(&self) -> String {
        self.older
            .iter()
            .map(Arch::machine_code_flag)
            .chain([Arch::flags(std::slice::from_ref(&self.newest))])
            .join(" ")
    }

    pub fn variables(&self) -> [(&'static str, String); 3] {
        let for_cmake = self.older.iter().map(|arch| arch.number() + "-real").chain([self.newest.number()]);
        let for_torch = self.older.iter().map(Arch::dotted).chain([self.newest.dotted() + "+PTX"]);
        [
            ("CUDAARCHS", for_cmake.format(";").to_string()),
            ("TORCH_CUDA_ARCH_LIST", for_torch.format(";").to_string()),
            // Without a card, many PyTorch extensions would build for the CPU alone.
            ("FORCE_CUDA", "1".into()),
        ]
    }
}
