//! The layers of a recipe's own `files`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::builder::{Builder, BuiltLayer};
use super::notes::Notes;
use super::role::LayerRole;
use crate::model::{PinnedOrigin, Plan, PlannedFile};
use crate::oci::{Encoding, Entry, Kind, Layer, LayerWriter, Tree};
use crate::sources::read_origin;
use crate::util::text;

impl Builder<'_> {
    pub(super) fn file_layer(&self, plan: &Plan, file: &PlannedFile, lower: &Tree) -> Result<BuiltLayer<()>> {
        let key = Encoding::of(plan).key(&(file, lower.shape()))?;
        let name = LayerRole::Copy(file.to.clone()).name();
        if let Some(built) = self.cached_layer(key, &name) {
            return Ok(built);
        }
        let from = match &file.from {
            PinnedOrigin::Local(local) => plan.path_of(*local)?.display().to_string(),
            PinnedOrigin::Remote(remote) => remote.pin.name.clone(),
        };
        let mut writer = LayerWriter::new(self.store, Encoding::of(plan), lower)?;
        let mut add =
            |entry: Entry| writer.add(Entry { path: file.to.join(entry.path.as_bytes())?, ..entry });
        read_origin(plan, &file.from, self.network, &mut add)?;
        let layer = writer.finish()?;
        refuse_driver_files(&layer, &from, "take it out of `files`")?;
        self.store_layer(key, &name, Some(layer), ())
    }
}

pub fn refuse_driver_files(layer: &Layer, from: &str, remedy: &str) -> Result<()> {
    let Some(file) = layer.left_out.first() else { return Ok(()) };
    bail!(
        "/{file}, from {from}, is part of NVIDIA's driver; {remedy}, since the host's own is mounted at run time"
    )
}

/// The last layer appends to these files, so a user's copy of one is not lost.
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

/// Fails if a copy would hide a folder, and warns of the files that it replaces.
/// `original` is the image without any `files`.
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

/// Fails if the generated last layer would replace one of the user's files.
pub fn check_kept(copies: &[Layer], settings: &Tree) -> Result<()> {
    for (path, _) in
        copies.iter().flat_map(|copy| &copy.nodes).filter(|(_, node)| node.meta.kind != Kind::Dir)
    {
        ensure!(
            settings.get(path).is_none() || MERGED.iter().any(|merged| path.as_path().starts_with(merged)),
            "cudaimg writes /{path} itself, so the one in `files` would be lost; give yours another name, or leave it out with `exclude`"
        );
    }
    Ok(())
}

/// Warns of a user's links that lead to nothing in the image. A mount may yet supply the target.
pub fn check_links(owner: &str, copies: &[Layer], image: &Tree, notes: &mut Notes) {
    let is_mounted =
        |path: &Path| ["/dev", "/proc", "/run", "/sys"].iter().any(|folder| path.starts_with(folder));
    let mut dangling = BTreeSet::new();
    for (path, node) in copies.iter().flat_map(|copy| &copy.nodes) {
        if let Kind::Symlink(target) = &node.meta.kind
            && image.open(path).is_none()
            && !is_mounted(target.as_path())
        {
            dangling.insert(format!("/{path} (to {target})"));
        }
    }
    if !dangling.is_empty() {
        let links = text::listed(&dangling);
        notes.warnings.insert(format!("these links of {owner} lead to nothing in the image: {links}"));
    }
}
