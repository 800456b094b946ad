//! Resolving through uv, which can answer for any Python and platform, and downloads no wheel to do so.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use itertools::Itertools;
use reqwest::Url;

use super::question::{Question, pass_file};
use crate::model::python::{OfferedWheel, Pylock, machine};
use crate::model::{Pin, Platform, Version};
use crate::net::DownloadProgress;
use crate::net::download::client;

const ANSWER: &str = "pylock.toml";
/// The glibc 2.x that uv has a platform for.
const GLIBCS: [u32; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];

/// For each package, the wheels that suit, best first. `scratch` is an empty folder.
pub fn resolve(question: &Question, scratch: &Path) -> Result<Vec<Vec<OfferedWheel>>> {
    let Question { target, preferred, .. } = question;
    // uv keeps to the versions that its output file has.
    let earlier = preferred.iter().flatten().unique_by(|pin| &pin.name);
    let mut earlier =
        earlier.map(|pin| format!("[[packages]]\nname = {:?}\nversion = {:?}\n", pin.name, pin.version));
    fs_err::write(
        scratch.join(ANSWER),
        format!("lock-version = '1.0'\ncreated-by = 'cudaimg'\n{}", earlier.join("")),
    )?;

    let mut uv = compile(&target.python, target.platform, target.glibc.minor(), scratch);
    uv.current_dir(question.folder);
    uv.args(question.requirements.allows_prereleases.then_some("--prerelease=allow"));
    pass_file(&mut uv, scratch, &question.text(&question.packages()))?;
    pass_file(uv.arg("--constraint"), scratch, &question.constraints().iter().join("\n"))?;
    client::run(&mut uv, scratch, &DownloadProgress::hidden())
        .map_err(|error| question.refusal("uv", error))?;
    Pylock::read(&scratch.join(ANSWER))?.wheels(target, &BTreeSet::new())
}

/// Where uv would download a pinned wheel from. It has no command that does so.
pub fn address(
    pin: &Pin,
    python: &Version,
    platform: Platform,
    options: &[String],
    scratch: &Path,
) -> Result<Url> {
    let mut uv = compile(python, platform, u32::MAX, scratch);
    pass_file(
        uv.arg("--no-deps"),
        scratch,
        &format!("{}\n{}=={}", options.join("\n"), pin.name, pin.version),
    )?;
    client::run(&mut uv, scratch, &DownloadProgress::hidden())?;
    Pylock::read(&scratch.join(ANSWER))?.address(&pin.file).context("its index has no such file")
}

fn compile(python: &Version, platform: Platform, glibc: u32, scratch: &Path) -> Command {
    let glibc = GLIBCS.into_iter().rfind(|&known| known <= glibc).unwrap_or(GLIBCS[0]);
    let mut uv = Command::new("uv");
    uv.args(["pip", "compile", "--quiet", "--color=never", "--no-header", "--only-binary=:all:"]);
    // A requirements file is written for pip, which takes the best version of any index.
    uv.args(["--index-strategy=unsafe-best-match", "--format=pylock.toml"]);
    uv.arg(format!("--python-version={python}"));
    uv.arg(format!("--python-platform={}-manylinux_2_{glibc}", machine(platform)));
    uv.arg("--output-file").arg(scratch.join(ANSWER));
    uv
}
