//! Writes a toolkit, or its samples, as a plain folder.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::Serialize;

use super::config::Config;
use super::session::Session;
use crate::assemble::{Environment, NewFolder, export};
use crate::cache::Check;
use crate::gputest::samples;
use crate::model::{Flavor, ImagePath, LoadedRecipe, Plan, SAMPLES, Selection, Version, recipe};
use crate::util::{Exit, files, report};

#[derive(Serialize)]
pub struct Exported {
    pub version: Version,
    pub folder: PathBuf,
    pub activate: PathBuf,
    modulefile: PathBuf,
    pub warnings: Vec<String>,
}

pub fn export(config: &Config, recipe: &str, selection: &Selection, dir: &Path) -> Result<Exported> {
    let loaded = recipe::load(recipe)?;
    let environment = Environment::at(&files::real_path(dir)?)?;
    let folder = NewFolder::start(dir)?;
    let mut image_only = loaded.recipe.packages.clone();
    image_only.extend(loaded.recipe.conda.as_ref().map(|_| "the conda environment".to_owned()));
    image_only.extend(loaded.recipe.python.as_ref().map(|_| "the Python packages".to_owned()));
    image_only.extend((!loaded.recipe.env.is_empty()).then(|| "`env`".to_owned()));
    let plan = unpack_toolkit(&Session::open(config)?, loaded, selection, "", &folder.path())?;
    let modulefile = environment.write(&folder.path(), &plan)?;
    let folder = folder.finish()?;
    let compiler = folder.join("bin/nvcc").exists().then(|| compiler_warning(&plan)).flatten();
    Ok(Exported {
        version: plan.version.clone(),
        activate: folder.join(Environment::SCRIPT),
        modulefile: folder.join(modulefile),
        warnings: left_out_warning(&image_only, &plan).into_iter().chain(compiler).collect(),
        folder,
    })
}

/// Writes cudaimg's samples, and NVIDIA's too if `nvidia` selects a toolkit. Returns their version and folder.
pub fn write_samples(
    config: &Config,
    recipe: &str,
    nvidia: Option<&Selection>,
    dir: &Path,
) -> Result<(Version, PathBuf)> {
    let loaded = recipe::load(recipe)?;
    let (version, folder) = (loaded.version.clone(), NewFolder::start(dir)?);
    samples::write_own(&folder.path())?;
    if let Some(selection) = nvidia {
        write_nvidia_samples(&Session::open(config)?, loaded, selection, &folder.path())
            .context("cannot get NVIDIA's samples (--own leaves them out)")?;
    }
    Ok((version, folder.finish()?))
}

fn write_nvidia_samples(
    session: &Session,
    loaded: LoadedRecipe,
    selection: &Selection,
    dir: &Path,
) -> Result<()> {
    let (version, series) = (loaded.version.clone(), loaded.version.series());
    if samples::comes_from_package(&version) {
        if !selection.from.is_empty() {
            report::warn(format_args!("--from is not used: CUDA {series} comes without samples"));
        }
        samples::write_packaged(dir, &version, &session.store, &session.fetcher)?;
        let left_out = samples::not_in_package(&version).join(", ");
        if !left_out.is_empty() {
            report::note(format_args!("Left out NVIDIA's {left_out}: CUDA {series} cannot compile them."));
        }
        return Ok(());
    }
    let selection =
        Selection { flavor: Some(Flavor::Devel), components: vec![SAMPLES.into()], ..selection.clone() };
    let tree = dir.join(samples::NVIDIA_FOLDER);
    unpack_toolkit(session, loaded, &selection, "samples", &tree)?;
    samples::build_helpers_first(&tree, &version)
}

/// Builds the toolkit with no base, and unpacks its folder `part` into `dir`.
fn unpack_toolkit(
    session: &Session,
    mut loaded: LoadedRecipe,
    selection: &Selection,
    part: &str,
    dir: &Path,
) -> Result<Plan> {
    if selection.base.is_some() || selection.app.is_some() || !selection.packages.is_empty() {
        bail!(Exit::Usage(
            "--base, --app and --packages are for images; a folder holds the toolkit alone".into()
        ));
    }
    let recipe = &mut loaded.recipe;
    (recipe.packages, recipe.env, recipe.labels, recipe.python, recipe.conda) = Default::default();
    (recipe.user, recipe.workdir, recipe.entrypoint, recipe.cmd) = Default::default();
    (recipe.steps, recipe.app) = Default::default();
    let selection = Selection { base: Some("scratch".into()), ..selection.clone() };
    let Ok(mut plan) = session.resolve(&loaded, &selection)?.plans.into_iter().exactly_one() else {
        bail!(Exit::Usage("a folder holds one platform; choose it with --platform".into()));
    };
    if let Some(forwarding) = plan.record.forwarding.take() {
        report::warn(format_args!("only an image forwards {} for newer cards", forwarding.names()));
    }
    let top = ImagePath::new(plan.root())?.join(part)?;
    for report in session.assemble(std::slice::from_ref(&plan), Check::Hash)?.reports {
        for link in export::unpack(&session.store, &report, &top, dir)? {
            report::warn(format_args!("left out the link /{link}, which leads out of the folder"));
        }
    }
    Ok(plan)
}

/// A warning that names the parts of the recipe which only an image can hold.
fn left_out_warning(image_only: &[String], plan: &Plan) -> Option<String> {
    let homes = [plan.root(), "/usr/local/cuda".to_owned()];
    let files = plan.files.iter().map(|file| format!("/{}", file.to));
    let files = files.filter(|file| !homes.iter().any(|home| Path::new(file).starts_with(home)));
    let gl = plan.toolkit.selected.keys().filter(|name| *name == "gl");
    let names = image_only.iter().chain(gl).cloned().chain(files).join(", ");
    (!names.is_empty()).then(|| format!("a folder holds the toolkit alone, so these are left out: {names}"))
}

fn compiler_warning(plan: &Plan) -> Option<String> {
    // Before gcc 7 only the second option is known, and gives the full version.
    let Ok(output) = Command::new("gcc").args(["-dumpfullversion", "-dumpversion"]).output() else {
        return Some("nvcc needs gcc and g++, and there is no gcc on PATH".into());
    };
    let found: Version = String::from_utf8_lossy(&output.stdout).trim().parse().ok()?;
    let newest =
        plan.support.gcc_max.as_ref().filter(|&newest| found > *newest && !found.starts_with(newest))?;
    Some(format!(
        "this machine's gcc {found} is too new: the nvcc of CUDA {} takes gcc {newest} at most. \
         Load an older one, or name it with `nvcc -ccbin`",
        plan.version.series()
    ))
}
