//! Downloads a recipe's inputs into the cache or a mirror folder.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::session::Session;
use crate::assemble::restore_outputs;
use crate::model::{Lock, Selection, Sha256};
use crate::net::Checked;
use crate::net::download::mirror_folder;
use crate::oci;
use crate::sources::{Fetched, fetch_inputs};

/// A mirror folder keeps the first-use pins in this file.
const LOCK_NAME: &str = "pins.lock";

#[derive(Serialize)]
pub struct FetchReport {
    recipe: String,
    pub files: Vec<FetchedFile>,
    pub lock: Option<String>,
    #[serde(skip)]
    pub has_base: bool,
}

#[derive(Serialize)]
pub struct FetchedFile {
    name: String,
    sha256: Sha256,
    pub size: u64,
    path: String,
}

pub fn fetch(
    session: &Session,
    recipe: &str,
    selection: &Selection,
    folder: Option<&Path>,
) -> Result<FetchReport> {
    folder.map(oci::check_output_name).transpose()?;
    let resolved = session.load_and_resolve(recipe, selection)?;
    // The folder is created first, so that a mistyped path is reported before any download.
    folder.map(mirror_folder::create).transpose()?;
    for plan in resolved.plans.iter().filter(|_| !session.config.offline) {
        restore_outputs(plan, session.network(), session.config.steps)?;
    }
    let Fetched { downloads, mut files, bases } = fetch_inputs(&resolved.plans, session.network())?;
    let mut lock = None;
    if let Some(folder) = folder {
        bases.iter().try_for_each(|base| base.save_in_mirror(&session.store, folder))?;
        files = mirror_folder::fill(folder, &downloads, &files)?;
        lock = resolved.private_pins.map(|pins| add_pins(folder, pins)).transpose()?;
    }
    let files = downloads.iter().zip(files).map(|(download, Checked { path, sha256, size })| FetchedFile {
        name: download.name().into(),
        sha256,
        size,
        path: path.display().to_string(),
    });
    let lock = lock.map(|lock| lock.display().to_string());
    Ok(FetchReport { recipe: resolved.recipe, files: files.collect(), lock, has_base: !bases.is_empty() })
}

/// Several recipes may share a folder, and so its lock.
fn add_pins(folder: &Path, pins: Lock) -> Result<PathBuf> {
    let path = folder.join(LOCK_NAME);
    let mut lock = Lock::read_or_empty(&path)?;
    lock.overlay(pins);
    lock.write(&path)?;
    Ok(path)
}
