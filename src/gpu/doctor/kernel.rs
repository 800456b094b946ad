//! Runs one kernel through the host's driver, to prove that the driver works.

use std::cmp::Reverse;

use super::{Finding, Level};
use crate::gpu::cuda::{Api, Failure};
use crate::gpu::errors::CudaError;
use crate::gpu::{Card, Host};
use crate::model::Platform;

const ID: &str = "kernel";
const OUT_OF_MEMORY: u32 = 2;
const NO_DEVICE: u32 = 100;
const UNKNOWN: u32 = 999;

impl Host {
    /// Runs a kernel on the card with the most free memory, if there is a driver to run it.
    pub fn try_kernel(&self) -> Option<Finding> {
        self.library(Platform::host(), "libcuda").filter(|_| !self.cards.is_empty())?;
        Some(match self.run_kernel() {
            Ok(card) => {
                Finding::new(ID, Level::Ok, format!("a kernel ran on {card} and gave the right numbers"))
            }
            Err(failure) => explain(&failure),
        })
    }

    fn run_kernel(&self) -> Result<Card, Failure> {
        let api = Api::load()?;
        let listed = |cuda_card: &Card| self.cards.iter().find(|card| card.is_same_as(cuda_card));
        let free_memory = |card: &Card| Reverse(listed(card).and_then(|card| card.free_memory));
        let freest = api.cards()?.into_iter().min_by_key(free_memory);
        let cuda_card = freest.ok_or(Failure::Call { function: "cuDeviceGetCount", code: NO_DEVICE })?;
        api.run_kernel(&cuda_card)?;
        Ok(listed(&cuda_card).unwrap_or(&cuda_card).clone())
    }
}

fn explain(failure: &Failure) -> Finding {
    let finding = |level, cause: &str| Finding::new(ID, level, format!("no kernel ran: {failure}{cause}"));
    match *failure {
        Failure::NoLibrary => finding(Level::Warning, "").remedy(
            "containers get it anyway; for other programs, add the driver's folder to LD_LIBRARY_PATH",
        ),
        Failure::MissingFunction(_) => {
            finding(Level::Warning, "").remedy("try `cudaimg test` with a toolkit of that driver's age")
        }
        Failure::WrongResult => {
            finding(Level::Problem, "").remedy("the card may be faulty: look for `Xid` in dmesg")
        }
        Failure::Call { code: OUT_OF_MEMORY, .. } => {
            finding(Level::Warning, ": the card's memory is full").remedy("`nvidia-smi` shows who uses it")
        }
        Failure::Call { code: UNKNOWN, .. } => finding(Level::Problem, "")
            .remedy("run `nvidia-modprobe -u -c 0`; after a suspend, reload the module nvidia_uvm"),
        Failure::Call { code, .. } => match CudaError::from_code(code) {
            Some(error) => finding(Level::Problem, &format!(": {}", error.cause)).remedy(error.remedy),
            None => finding(Level::Problem, "").remedy("`dmesg | grep NVRM` may say why"),
        },
    }
}
