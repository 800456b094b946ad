use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use fs_err::os::unix::fs::OpenOptionsExt;
use rayon::prelude::*;

use crate::assemble::image::BuildReport;
use crate::cache::Store;
use crate::model::ImagePath;
use crate::oci::{Entry, Kind, Meta, Tree, tarball};
use crate::util::{locked, report};

/// Unpacks the image's folder `top` into the empty folder `dir`, and returns the links that were left out
/// because they lead out of `top`. Links are written last, so that nothing is written through one.
pub fn unpack(store: &Store, image: &BuildReport, top: &ImagePath, dir: &Path) -> Result<Vec<ImagePath>> {
    let unpacker = Unpacker { top, dir, claims: Mutex::default() };
    let total = image.layers.iter().map(|layer| layer.size).sum();
    let bar = report::progress("unpacking", &format!("/{top}"), Some(total));
    image.layers.par_iter().with_max_len(1).enumerate().try_for_each(|(height, layer)| {
        let blob = bar.wrap_read(fs_err::File::open(store.blob_path(layer.digest))?);
        tarball::read(blob, &mut |entry| unpacker.add(height, entry))
            .with_context(|| format!("unpacking {}", layer.name))
    })?;
    unpacker.link()
}

struct Unpacker<'a> {
    top: &'a ImagePath,
    dir: &'a Path,
    /// The highest layer so far that has each path. Layers are read in parallel, so in no fixed order.
    claims: Mutex<BTreeMap<ImagePath, (usize, Meta)>>,
}

impl Unpacker<'_> {
    fn destination(&self, path: &ImagePath) -> Option<PathBuf> {
        Some(self.dir.join(path.strip_prefix(self.top)?.as_path()))
    }

    fn add(&self, height: usize, entry: Entry) -> Result<()> {
        let Some(file) = self.claim(height, &entry.path, &entry.meta)? else { return Ok(()) };
        let mut writer = BufWriter::with_capacity(256 << 10, file);
        io::copy(&mut entry.body.reader(), &mut writer)?;
        Ok(writer.flush()?)
    }

    /// Records an entry, and creates its file unless it is outside `top` or hidden by a higher layer.
    fn claim(&self, height: usize, path: &ImagePath, meta: &Meta) -> Result<Option<fs_err::File>> {
        let mut claims = locked(&self.claims);
        if claims.get(path).is_some_and(|(higher, _)| *higher > height) {
            return Ok(None);
        }
        let replaced = claims.insert(path.clone(), (height, meta.clone()));
        let Some(place) = self.destination(path) else { return Ok(None) };
        if let Some((_, Meta { kind: Kind::File { .. }, .. })) = replaced {
            fs_err::remove_file(&place)?;
        }
        let folder = if meta.kind == Kind::Dir { &place } else { place.parent().unwrap_or(self.dir) };
        fs_err::create_dir_all(folder)?;
        let open =
            || fs_err::OpenOptions::new().write(true).create_new(true).mode(meta.mode & 0o755).open(&place);
        Ok(matches!(meta.kind, Kind::File { .. }).then(open).transpose()?)
    }

    fn link(&self) -> Result<Vec<ImagePath>> {
        let mut tree = Tree::default();
        for (path, (_, meta)) in locked(&self.claims).iter() {
            tree.insert(path.clone(), meta.clone().into());
        }
        let mut left_out = Vec::new();
        for (path, node) in tree.below(self.top) {
            let target = match &node.meta.kind {
                Kind::Symlink(_) => tree.resolve(path).ok(),
                Kind::Hardlink(first) => Some(first.clone()),
                Kind::File { .. } | Kind::Dir => continue,
            };
            let Some(place) = self.destination(path) else { continue };
            match target.and_then(|target| Some((self.destination(&target)?, target))) {
                None => left_out.push(path.clone()),
                Some((first, _)) if matches!(node.meta.kind, Kind::Hardlink(_)) => {
                    fs_err::hard_link(first, place)?
                }
                Some((_, target)) => fs_err::os::unix::fs::symlink(path.link_to(&target).as_path(), place)?,
            }
        }
        Ok(left_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LinkTarget;
    use crate::oci::Body;

    /// Unpacks `cuda` from `(layer, path, content)`; content that starts with `->` makes a link.
    fn unpacked(entries: &[(usize, &str, &str)]) -> (tempfile::TempDir, Vec<ImagePath>) {
        let (dir, top) = (tempfile::tempdir().unwrap(), ImagePath::new("cuda").unwrap());
        let unpacker = Unpacker { top: &top, dir: dir.path(), claims: Mutex::default() };
        for &(height, path, content) in entries {
            let meta = match content.strip_prefix("->") {
                Some(target) => Meta::symlink(LinkTarget::new(target)),
                None => Meta::file(content.len() as u64, false),
            };
            let (path, body) = (ImagePath::lexical(path), Body::Plain(&mut content.as_bytes()));
            unpacker.add(height, Entry { path, meta, body }).unwrap();
        }
        let left_out = unpacker.link().unwrap();
        (dir, left_out)
    }

    #[test]
    fn the_highest_layer_wins_in_whichever_order_layers_are_read() {
        let (dir, _) = unpacked(&[
            (1, "cuda/a", "new"),
            (0, "cuda/a", "old"),
            (0, "cuda/b", "old"),
            (1, "cuda/b", "->a"),
        ]);
        for name in ["a", "b"] {
            assert_eq!(fs_err::read_to_string(dir.path().join(name)).unwrap(), "new");
        }
    }

    #[test]
    fn links_become_relative_and_none_leads_out() {
        let (dir, left_out) = unpacked(&[
            (0, "cuda/lib/a", "a"),
            (0, "alias", "->cuda"),
            (0, "cuda/bin/absolute", "->/alias/lib/a"),
            (0, "cuda/here", "->."),
            (0, "cuda/out", "->here/.."),
            (0, "cuda/passwd", "->/etc/passwd"),
        ]);
        assert_eq!(dir.path().join("bin/absolute").read_link().unwrap(), Path::new("../lib/a"));
        assert_eq!(left_out, ["cuda/out", "cuda/passwd"].map(ImagePath::lexical));
        assert!(!dir.path().join("out").is_symlink());
    }
}
