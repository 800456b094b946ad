//! Finds a step's changes by comparing its whole file system with the layers below, so that the way in which a
//! runner stores changes makes no difference.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::lower::{self, Lower};
use super::results;
use crate::assemble::builder::Builder;
use crate::model::ImagePath;
use crate::oci::layer::{Whiteout, is_whiteout};
use crate::oci::{Kind, Layer, Meta, Tree, Visit};
use crate::runner::SITE_FOLDER;
use crate::runner::step::{EndedStep, Found};

/// Some runner mounts or writes each of these paths.
const RUNNERS_OWN: [&str; 11] = [
    SITE_FOLDER,
    "/.dockerenv",
    "/dev",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/mtab",
    "/etc/resolv.conf",
    "/proc",
    "/run/.containerenv",
    "/run/secrets",
    "/sys",
];

pub fn visit(
    builder: &Builder,
    ran_on: &[&Layer],
    baseline: &[&Layer],
    step: &mut dyn EndedStep,
    kept: Vec<ImagePath>,
    visit: Visit,
) -> Result<()> {
    let lower = Lower::of(baseline.iter().copied());
    // The step's own layers may differ from the baseline in these paths, though the command left them alone.
    let shared = ran_on.iter().zip(baseline).take_while(|(one, other)| one.diff_id == other.diff_id).count();
    let unshared = ran_on[shared..].iter().chain(&baseline[shared..]).flat_map(|layer| &layer.nodes);
    let unshared: HashSet<_> = unshared.map(|(path, _)| path).collect();
    let skipped = RUNNERS_OWN.map(ImagePath::lexical).into_iter().chain(kept).collect_vec();
    let mut found = step.list(&ImagePath::default(), &skipped)?;
    let deleted = deleted(&lower.tree, &found, &skipped);
    let temporary = ImagePath::lexical("/tmp");
    found.retain(|entry| {
        (!entry.untouched || unshared.contains(&entry.path))
            && !entry.path.is_root()
            && entry.path.strip_prefix(&temporary).is_none()
    });
    if let Some(entry) = found.iter().find(|entry| is_whiteout(&entry.path)) {
        bail!("/{} cannot be in an image: a name that starts with `.wh.` deletes files", entry.path);
    }

    let (alike, mut changed): (Vec<_>, Vec<_>) = found.into_iter().partition(|entry| {
        lower.tree.get(&entry.path).is_some_and(|node| looks_alike(&node.meta, &entry.meta))
    });
    let alike = alike.into_iter().filter(|entry| entry.meta.size() > 0).collect_vec();
    let before = lower.hashes(builder, alike.iter().map(|entry| &entry.path))?;
    for entry in alike {
        if before.get(&entry.path) != Some(&lower::hash(step.open(&entry)?)?) {
            changed.push(entry);
        }
    }

    // A runner creates the folders on the way to its own files.
    let for_runner =
        skipped.iter().flat_map(ImagePath::prefixes).filter(|path| lower.tree.get(path).is_none());
    for folder in for_runner.sorted().rev() {
        if !changed.iter().any(|entry| entry.path.parent() == folder) {
            changed.retain(|entry| entry.path != folder || entry.meta.kind != Kind::Dir);
        }
    }
    let whiteout = |path| Found { path, meta: Meta::file(0, false), identity: (0, 0), untouched: false };
    changed.extend(deleted.iter().map(Whiteout::deleting).map(whiteout));
    results::visit_sorted(step, changed, &ImagePath::default(), visit)
}

/// Lists the missing paths whose folder is still there.
fn deleted(lower: &Tree, found: &[Found], skipped: &[ImagePath]) -> Vec<ImagePath> {
    let kinds: HashMap<_, _> = found.iter().map(|entry| (&entry.path, &entry.meta.kind)).collect();
    let skipped: HashSet<_> = skipped.iter().collect();
    let is_folder = |path: ImagePath| path.is_root() || kinds.get(&path) == Some(&&Kind::Dir);
    let missing = lower.iter().map(|(path, _)| path).filter(|path| !kinds.contains_key(path));
    missing.filter(|path| !skipped.contains(path) && is_folder(path.parent())).cloned().collect()
}

/// A link's mode means nothing.
fn looks_alike(old: &Meta, new: &Meta) -> bool {
    let mode = if matches!(new.kind, Kind::Symlink(_)) { old.mode } else { new.mode };
    *old == Meta { mode, ..new.clone() }
}
