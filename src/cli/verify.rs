use std::process::ExitCode;

use anyhow::Result;
use itertools::Itertools;

use super::globals::{Globals, StepRunnerOption};
use super::selection::SelectionOptions;
use super::terminal::{print, print_json};
use crate::audit::Verdict;
use crate::ops::verify::{PlatformFinding, Verified, verify};

const MAX_FILES_SHOWN: usize = 100;

#[derive(clap::Args)]
#[command(
    after_help = "Without --recipe, the image is held to the shipped recipe of its version, in the flavour and with the
components that it states. Any other image gives status 3. Repeat the build's --lock, --base, --from and --app.
--platform narrows the check."
)]
pub struct Args {
    /// oci:PATH, engine:NAME or a registry reference
    image: String,
    /// Hold the image to this recipe and the selection [default: a shipped recipe]
    #[arg(long)]
    recipe: Option<String>,
    #[command(flatten)]
    _runner: StepRunnerOption,
    #[command(flatten)]
    selection: SelectionOptions,
}

pub fn run(args: Args, globals: &Globals) -> Result<ExitCode> {
    let verified = verify(&globals.config(), &args.image, args.recipe.as_deref(), &args.selection.into())?;
    let Verified { verdict, platforms, is_whole, .. } = &verified;
    if globals.json {
        print_json(&verified)?;
    } else {
        show(platforms)?;
        let scope = (!is_whole)
            .then(|| format!(" ({} only)", platforms.iter().map(|finding| finding.platform).join(", ")));
        print(conclusion(&verified) + &scope.unwrap_or_default())?;
    }
    Ok(if *verdict == Verdict::Differs { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn show(findings: &[PlatformFinding]) -> Result<()> {
    for PlatformFinding { platform, finding, unsteady_steps } in findings {
        let mut lines = finding.differences.lines(MAX_FILES_SHOWN);
        if finding.across_formats && finding.verdict != Verdict::Repacked {
            let note = "the layers are in another format, so files were compared in place of digests";
            lines.insert(0, note.into());
        }
        lines.extend(unsteady_steps.iter().map(|step| {
            format!(
                "{step} gave other files than in the image, from the same inputs; unless the image was changed, \
                 its command records a time, a random number or the order of parallel jobs"
            )
        }));
        if findings.len() > 1 && !lines.is_empty() {
            lines.insert(0, format!("{platform}:"));
        }
        lines.into_iter().try_for_each(print)?;
    }
    Ok(())
}

fn conclusion(verified: &Verified) -> String {
    let Verified { verdict, digest, rebuilt_digest: rebuilt, platforms, recipe, .. } = verified;
    let is_ambiguous = platforms.iter().any(|platform| !platform.finding.differences.ambiguities.is_empty());
    match verdict {
        Verdict::Identical => format!("verified: {digest} is what its recipe builds ({recipe})"),
        Verdict::Repacked => format!(
            "verified by content: {digest} is {rebuilt} in another format, with the same files and settings ({recipe})"
        ),
        Verdict::SameFiles => {
            format!("verified by content: {digest} has the files and settings of {rebuilt} ({recipe})")
        }
        Verdict::Differs if digest == rebuilt && is_ambiguous => {
            format!("NOT verified: an engine may take another image from it than {digest}")
        }
        Verdict::Differs if digest == rebuilt => format!("NOT verified: the blobs are not those of {digest}"),
        Verdict::Differs => format!("NOT verified: the image is {digest}, but its recipe builds {rebuilt}"),
    }
}
