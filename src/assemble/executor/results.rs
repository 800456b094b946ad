//! Turns what a runner has listed into entries.

use std::collections::HashMap;
use std::io;

use anyhow::{Context, Result, ensure};

use crate::model::ImagePath;
use crate::oci::{Body, Entry, Kind, Meta, Visit};
use crate::runner::step::{EndedStep, Found};

pub fn visit_folder(
    step: &mut dyn EndedStep,
    top: &ImagePath,
    kept: Vec<ImagePath>,
    visit: Visit,
) -> Result<()> {
    let mut found =
        step.list(top, &kept).with_context(|| format!("cannot read what the step left in /{top}"))?;
    let is_folder = found.iter().any(|entry| entry.path == *top && entry.meta.kind == Kind::Dir);
    ensure!(is_folder, "the step has replaced the folder /{top}; put the files into it");
    found.retain(|entry| entry.path != *top);
    found.iter_mut().for_each(|entry| entry.meta = entry.meta.clone().normalized());
    visit_sorted(step, found, top, visit)
}

/// A runner lists files in its file system's order, which must not reach a layer.
pub fn visit_sorted(
    step: &mut dyn EndedStep,
    mut found: Vec<Found>,
    top: &ImagePath,
    visit: Visit,
) -> Result<()> {
    found.sort_unstable_by(|one, other| one.path.cmp(&other.path));
    let mut first_names = HashMap::<_, ImagePath>::new();
    for entry in found {
        let path = entry.path.strip_prefix(top).context("the runner listed a file outside the folder")?;
        let mut meta = entry.meta.clone();
        match meta.kind {
            // Empty files stay apart, so whiteouts need no identity.
            Kind::File { size: 1.. } => match first_names.get(&entry.identity) {
                Some(first) => meta = Meta { kind: Kind::Hardlink(first.clone()), ..meta },
                None => {
                    first_names.insert(entry.identity, path.clone());
                    let mut body = step.open(&entry)?;
                    visit(Entry { path, meta, body: Body::Plain(&mut body) })?;
                    io::copy(&mut body, &mut io::sink())?;
                    continue;
                }
            },
            Kind::Symlink(_) => meta.mode = 0o777,
            _ => {}
        }
        visit(Entry { path, meta, body: Body::Empty })?;
    }
    Ok(())
}
