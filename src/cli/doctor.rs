use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use itertools::Itertools;

use super::globals::Globals;
use super::target::RunnerOption;
use super::terminal::{print, print_json};
use crate::gpu::{Card, Driver, Finding, Fit, Level};
use crate::model::{Platform, Selection, Version};
use crate::ops::doctor::{Report, Runnable, doctor};
use crate::util::text;

#[derive(clap::Args)]
pub struct Args {
    /// The toolkit to ask about; without it, the versions that run here are listed
    recipe: Option<String>,
    /// A compiled program or library: tells whether the cards can run its kernels; may be repeated
    #[arg(long, value_name = "FILE")]
    program: Vec<PathBuf>,
    /// linux/amd64, linux/arm64 or linux/386 [default: the recipe's]
    #[arg(long, requires = "recipe")]
    platform: Option<Platform>,
    /// Add-ons, which may serve fewer cards than the toolkit
    #[arg(long, value_delimiter = ',', value_name = "A,B", requires = "recipe")]
    with: Vec<String>,
    #[command(flatten)]
    runner: RunnerOption,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let selection =
        Selection { platforms: Vec::from_iter(args.platform), with: args.with, ..Selection::default() };
    let report =
        doctor(&globals.config(), args.recipe.as_deref(), &args.program, &selection, args.runner.runner)?;
    if globals.json { print_json(&report) } else { print(report.text()) }?;
    Ok(ExitCode::from(match report.ready {
        true => 0,
        false if report.has(Level::Problem) => 1,
        false => 3,
    }))
}

impl Report {
    fn text(&self) -> String {
        let warns = self.has(Level::Warning);
        let conclusion = match (&self.toolkit, &self.versions) {
            (Some(version), _) if self.ready && warns => {
                format!("This machine can run CUDA {}, within the limits of the warnings.", version.series())
            }
            (Some(version), _) if self.ready => format!("This machine can run CUDA {}.", version.series()),
            (Some(version), _) => {
                format!("This machine cannot run CUDA {} images on a GPU yet.", version.series())
            }
            (None, Some(versions)) => versions_text(versions),
            (None, None) if self.ready && warns => {
                "This machine can run it, within the limits of the warnings.".into()
            }
            (None, None) if self.ready => "This machine can run it.".into(),
            (None, None) => "This machine cannot run it on a GPU.".into(),
        };
        let findings = self.findings.iter().map(finding_text).join("\n");
        self.hardware_text().into_iter().chain([findings, conclusion]).join("\n\n")
    }

    fn hardware_text(&self) -> Option<String> {
        let or_unknown = |value: Option<String>| value.unwrap_or_else(|| "unknown".into());
        let version = |version: &Option<Version>| or_unknown(version.as_ref().map(Version::to_string));
        let size = |bytes: Option<u64>| or_unknown(bytes.map(|bytes| text::bytes(bytes).to_string()));
        let row = |card: &Card| {
            let Card { name, uuid, capability, free_memory, total_memory, .. } = card.clone();
            [
                card.number(),
                name,
                version(&capability),
                size(free_memory),
                size(total_memory),
                or_unknown(uuid),
            ]
        };
        let table = text::table(
            ["GPU", "NAME", "CAPABILITY", "FREE", "MEMORY", "UUID"],
            self.gpus.iter().chain(&self.mig_instances).map(row),
        );
        let Driver { version: number, cuda } = &self.driver;
        (!self.gpus.is_empty())
            .then(|| format!("Driver {}, for CUDA {}\n{table}", version(number), version(cuda)))
    }
}

fn finding_text(finding: &Finding) -> String {
    let level = format!("{:?}", finding.level).to_lowercase();
    let lines = finding.text.lines().chain(finding.remedy.as_deref());
    format!("{level:<9}{}", lines.format("\n         "))
}

/// Makes a table with a row for each kind of fit. Cards that run the same versions share a row.
fn versions_text(versions: &[Runnable]) -> String {
    if versions.is_empty() {
        return "No CUDA version is known to run on a GPU here.".into();
    }
    let mut rows = Vec::new();
    for (fit, how) in
        [(Fit::Native, "fully"), (Fit::MachineCodeOnly, "without PTX"), (Fit::ThroughPtx, "only as PTX")]
    {
        let fitting = versions.iter().filter(|runnable| runnable.fit == fit);
        let by_gpu = fitting.map(|runnable| (runnable.gpu, &runnable.version)).into_group_map();
        let by_list = by_gpu.into_iter().sorted().map(|(gpu, list)| (list, gpu)).into_group_map();
        for (list, gpus) in by_list.into_iter().sorted_by_key(|(_, gpus)| gpus.clone()) {
            rows.push([gpus.iter().join(","), how.to_owned(), list.iter().join(" ")]);
        }
    }
    text::table(["GPU", "RUNS", "CUDA VERSIONS"], rows)
}
