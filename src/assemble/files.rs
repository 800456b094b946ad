//! The layers of a recipe's own `files`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::builder::{Builder, CachedLayer};
use super::role::LayerRole;
use super::toolkit::Notes;
use crate::model::{Plan, PlannedFile};
use crate::oci::{Encoding, Entry, Kind, Layer, LayerWriter, Tree};
use crate::sources::OwnFiles;
use crate::util::text;

impl Builder<'_> {
    pub(super) fn file_layer(
        &self,
        plan: &Plan,
        file: &PlannedFile,
        lower: &Tree,
    ) -> Result<CachedLayer<()>> {
        // Only links and folders decide where entries land, so a change to one file leaves the other layers be.
        let shape = lower
            .iter()
            .filter(|(_, node)| matches!(node.meta.kind, Kind::Dir | Kind::Symlink(_)))
            .collect_vec();
        let key = Encoding::of(plan).key(&(file, shape))?;
        let name = LayerRole::Copy(file.to.clone()).name();
        if let Some(made) = self.cached_layer(key, &name) {
            return Ok(made);
        }
        let from = plan.path_of(file.from)?;
        let listing = OwnFiles::again(plan, file.from, self.store)?;
        let mut writer = LayerWriter::new(self.store, Encoding::of(plan), lower)?;
        listing
            .read(&mut |entry| writer.add(Entry { path: file.to.join(entry.path.as_bytes())?, ..entry }))?;
        let layer = writer.finish()?;
        if let Some(part) = layer.left_out.first() {
            bail!(
                "/{part}, from {}, is part of NVIDIA's driver; take it out of `files`, since the host's own is mounted at run time",
                from.display()
            );
        }
        self.keep(key, &name, Some(layer), ())
    }
}

/// Files that the last layer reads and adds to, and so keeps.
const MERGED: [&str; 8] = [
    "etc/environment",
    "etc/group",
    "etc/gshadow",
    "etc/passwd",
    "etc/shadow",
    "etc/ld.so.conf",
    "etc/ssl/certs/ca-certificates.crt",
    "var/lib/dpkg",
];

/// Stops a copy that would hide a folder, and warns of the files that it replaces in `original`, the image without any `files`.
pub fn check_copy(copy: &Layer, lower: &Tree, original: &Tree, notes: &mut Notes) -> Result<()> {
    let mut replaced = BTreeSet::new();
    for (path, node) in copy.nodes.iter().filter(|(_, node)| node.meta.kind != Kind::Dir) {
        let is_same_link = matches!(node.meta.kind, Kind::Symlink(_))
            && lower.get(path).is_some_and(|old| old.meta.kind == node.meta.kind);
        if is_same_link || original.get(path).is_none() {
            continue;
        }
        ensure!(
            !lower.open(path).is_some_and(|(_, old)| old.meta.kind == Kind::Dir),
            "`files` would put a file or link in place of the folder /{path}; end `to` with / to copy into it, or leave it out with `exclude`"
        );
        replaced.insert(format!("/{path}"));
    }
    if !replaced.is_empty() {
        notes.warnings.insert(format!("`files` replaces the image's own {}", text::listed(&replaced)));
    }
    Ok(())
}

/// Stops if the last layer, which cudaimg writes itself, would take the place of one of the user's files.
pub fn check_kept<'a>(copies: impl Iterator<Item = &'a Layer>, settings: &Tree) -> Result<()> {
    for (path, _) in copies.flat_map(|copy| &copy.nodes).filter(|(_, node)| node.meta.kind != Kind::Dir) {
        ensure!(
            settings.get(path).is_none() || MERGED.iter().any(|merged| path.as_path().starts_with(merged)),
            "cudaimg writes /{path} itself, so the one in `files` would be lost; give yours another name, or leave it out with `exclude`"
        );
    }
    Ok(())
}

/// Warns of a user's links that lead to nothing in the image. A mount may yet supply the target.
pub fn check_links(copies: &[Layer], image: &Tree, notes: &mut Notes) {
    let is_mounted =
        |path: &Path| ["/dev", "/proc", "/run", "/sys"].iter().any(|folder| path.starts_with(folder));
    let dangling =
        copies.iter().flat_map(|copy| &copy.nodes).filter_map(|(path, node)| match &node.meta.kind {
            Kind::Symlink(target) if image.open(path).is_none() && !is_mounted(target.as_path()) => {
                Some(format!("/{path} (to {target})"))
            }
            _ => None,
        });
    let dangling = BTreeSet::from_iter(dangling);
    if !dangling.is_empty() {
        notes.warnings.insert(format!(
            "these links of `files` lead to nothing in the image: {}",
            text::listed(&dangling)
        ));
    }
}
