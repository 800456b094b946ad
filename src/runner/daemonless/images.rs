//! Images whose layers lie unpacked in the cache.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rayon::prelude::*;

use crate::cache::{Store, StoredTree};
use crate::model::ImagePath;
use crate::oci::{Image, Variant, layer};
use crate::runner::interface::ImageFiles;
use crate::runner::job::LoadedImage;
use crate::util::{first_bytes, report};

/// Linux stacks 500 folders, and a layer that deletes files takes two.
const MAX_LAYERS: usize = 250;
const MAX_ACCOUNTS_BYTES: u64 = 16 << 20;

/// Unpacks the layers that the cache lacks, on all cores.
pub fn load(store: &Store, image: &Image, variant: &Variant) -> Result<LoadedImage> {
    let (layers, blobs) = (variant.diff_ids()?, variant.manifest.layers());
    ensure!(layers.len() == blobs.len(), "the image's manifest and configuration list different layers");
    ensure!(layers.len() <= MAX_LAYERS, "the image is over the limit of {MAX_LAYERS} layers");
    let to_unpack =
        layers.iter().zip(blobs).unique_by(|(id, _)| *id).filter(|(id, _)| store.tree(**id).is_none());
    let to_unpack = to_unpack.sorted_by_key(|(_, blob)| Reverse(blob.size())).collect_vec();
    if !to_unpack.is_empty() {
        let total = to_unpack.iter().map(|(_, blob)| blob.size()).fold(0, u64::saturating_add);
        let progress = report::progress("Unpacking", "the image", Some(total));
        // The bridge keeps the order, so the longest job starts first.
        to_unpack.into_iter().par_bridge().try_for_each(|(&diff_id, blob)| {
            layer::unpack(store, progress.wrap_read(image.blobs.open(blob)?), diff_id)
                .with_context(|| format!("cannot unpack the layer {}", blob.digest()))
        })?;
    }
    let config = variant.config.config().clone().unwrap_or_default();
    let variables = config.env().iter().flatten().filter_map(|variable| variable.split_once('='));
    Ok(LoadedImage {
        id: variant.manifest.config().digest().to_string(),
        platform: variant.config.architecture().to_string().parse()?,
        labels: config.labels().clone().into_iter().flatten().collect(),
        env: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        user: config.user().clone().filter(|user| !user.is_empty()),
        entrypoint: config.entrypoint().clone().unwrap_or_default(),
        cmd: config.cmd().clone().unwrap_or_default(),
        folder: config.working_dir().clone().filter(|folder| !folder.is_empty()),
        layers,
    })
}

/// Lists the trees that are visible in the image, lowest first.
pub fn trees(store: &Store, image: &LoadedImage) -> Result<Vec<StoredTree>> {
    let mut trees = Vec::new();
    // Only the last occurrence of a repeated layer matters.
    for &diff_id in image.layers.iter().rev().unique().collect_vec().into_iter().rev() {
        let missing = || format!("the tree {diff_id} has left the cache; try again");
        let tree = store.tree(diff_id).with_context(missing)?;
        if tree.contents.deletions.contains(&ImagePath::default()) {
            trees.clear();
        }
        trees.push(tree);
    }
    Ok(trees)
}

impl ImageFiles for Vec<StoredTree> {
    fn occupies(&self, path: &Path) -> Result<bool> {
        Ok(self.iter().any(|tree| occupies(tree, path)))
    }

    fn read_text(&self, path: &str) -> String {
        read_text(self, path)
    }
}

/// Whether a layer has anything but an empty folder at the path, or a file or link on the way there.
fn occupies(tree: &StoredTree, path: &Path) -> bool {
    let in_tree = |path: &Path| tree.files.join(path.strip_prefix("/").unwrap_or(path));
    path.ancestors().any(|part| in_tree(part).symlink_metadata().is_ok_and(|found| !found.is_dir()))
        || in_tree(path).read_dir().is_ok_and(|mut entries| entries.next().is_some())
}

/// Reads a file such as `/etc/passwd`. The text is empty if the file is missing or its path has a symlink.
pub fn read_text(trees: &[StoredTree], path: &str) -> String {
    let path = ImagePath::lexical(path);
    for tree in trees.iter().rev() {
        let is_link = |part: &ImagePath| tree.files.join(part.as_path()).is_symlink();
        if path.prefixes().any(|part| is_link(&part)) {
            break;
        }
        let file = std::fs::File::open(tree.files.join(path.as_path()));
        if let Ok(content) = file.and_then(|file| first_bytes(file, MAX_ACCOUNTS_BYTES)) {
            return String::from_utf8_lossy(&content).into_owned();
        }
        if path.prefixes().any(|part| tree.contents.deletions.contains(&part)) {
            break;
        }
    }
    String::new()
}
