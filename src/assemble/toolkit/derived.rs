//! The entries that can be written only after the whole input is read: links, empty folders, stubs and the
//! files that NVIDIA's installer would write.

use std::collections::BTreeMap;
use std::mem;

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;

use super::owner::{Part, PartKind};
use super::packer::Packer;
use super::stub::link_stub;
use crate::model::{ImagePath, LinkTarget, Version};
use crate::oci::{Body, Entry, Kind, Meta};

impl Packer<'_> {
    pub(super) fn add_derived(&mut self) -> Result<()> {
        let (folders, links): (Vec<_>, Vec<_>) =
            mem::take(&mut self.deferred).into_iter().partition(|(_, (_, kind))| *kind == Kind::Dir);
        self.add_links(links)?;
        self.add_soname_links()?;
        self.add_linker_names()?;
        self.add_stubs()?;
        self.add_stub_sonames()?;
        self.add_written_files()?;
        // The deepest folders go first, so only empty ones are left to write.
        for (path, (part, _)) in folders.into_iter().rev() {
            if self.seen.get(&path).is_none() && self.seen.resolve(&path)? == path {
                self.write_bodiless(part, path, Meta::dir())?;
            }
        }
        Ok(())
    }

    /// Points each link that leads to a key of `moved` at that key's value.
    pub(super) fn redirect_links(&mut self, moved: &BTreeMap<ImagePath, ImagePath>) -> Result<()> {
        for (path, (part, kind)) in mem::take(&mut self.deferred) {
            let target = match &kind {
                Kind::Symlink(target) => {
                    let whole = path.parent().as_path().join(target.as_path());
                    self.seen.resolve_parent(&ImagePath::lexical(&whole.to_string_lossy())).ok()
                }
                Kind::Hardlink(first) => self.locate(first.as_bytes()).ok(),
                _ => None,
            };
            let new = target.and_then(|target| moved.get(&target));
            let kind = new.map_or(kind, |new| Kind::Symlink(path.link_to(new)));
            self.deferred.insert(path, (part, kind));
        }
        // Programs ask for a name as short as `libcublas.so.9.1`, so it stays as a link.
        let is_soname = |path: &ImagePath| path.name().find_iter(".").count() <= 3;
        for (old, new) in moved.iter().filter(|(old, _)| is_soname(old)) {
            if let Some(part) = self.parts.get(new) {
                self.deferred.insert(old.clone(), (part.clone(), Kind::Symlink(old.link_to(new))));
            }
        }
        Ok(())
    }

    fn add_links(&mut self, links: Vec<(ImagePath, (Part, Kind))>) -> Result<()> {
        // Links lead through one another, so each link is resolved in a tree that has them all.
        let mut all = self.seen.clone();
        let mut symlinks = Vec::new();
        for (path, (part, kind)) in links.into_iter().filter(|(path, _)| !self.is_taken(path)) {
            let (target, is_hard) = match kind {
                Kind::Symlink(target) => (target, false),
                Kind::Hardlink(first) => (path.link_to(&self.locate(first.as_bytes())?), true),
                Kind::File { .. } | Kind::Dir => continue,
            };
            for folder in path.parent().prefixes().filter(|folder| self.seen.get(folder).is_none()) {
                all.insert(folder, Meta::dir().into());
            }
            all.insert(path.clone(), Meta::symlink(target.clone()).into());
            symlinks.push((path, part, target, is_hard));
        }
        for (path, part, target, is_hard) in symlinks {
            let inside = path.strip_prefix(&self.root).unwrap_or_default();
            let is_in_toolkit = |real: &ImagePath| {
                real.strip_prefix(&self.root).is_some_and(|rest| !is_hard || !rest.is_root())
            };
            let Some(reached) = all.open(&path).map(|(real, _)| real.clone()).filter(is_in_toolkit) else {
                self.notes.dangling.insert(inside.to_string());
                continue;
            };
            // A hard link cannot cross layers.
            let stays_hard = is_hard && self.parts.get(&reached) == Some(&part);
            let meta = match self.seen.get(&reached).filter(|_| stays_hard) {
                Some(file) if matches!(file.meta.kind, Kind::File { .. }) => {
                    Meta { kind: Kind::Hardlink(reached), ..file.meta.clone() }
                }
                _ if stays_inside(&target, &inside) => Meta::symlink(target),
                _ => Meta::symlink(path.link_to(&reached)),
            };
            self.write_bodiless(part, path, meta)?;
        }
        Ok(())
    }

    /// Adds `libcublas.so.10` beside `libcublas.so.10.2.1`, as `ldconfig` would.
    fn add_soname_links(&mut self) -> Result<()> {
        let mut links = Vec::new();
        for (part, writer) in &self.writers {
            for (path, node) in writer.own().iter().filter(|(path, _)| library_name(path).is_some()) {
                let soname = node.elf.as_ref().and_then(|elf| elf.soname.as_ref());
                let Some(link) = soname.and_then(|soname| path.parent().join(soname).ok()) else { continue };
                if link.parent() == path.parent() && library_name(&link).is_some() {
                    links.push((link, (part.clone(), path.clone())));
                }
            }
        }
        self.link_to_newest(links)
    }

    /// Adds `libcublas.so`, which `-lcublas` needs and wheels lack.
    fn add_linker_names(&mut self) -> Result<()> {
        let files = self.parts.iter().filter(|(path, _)| {
            self.seen.get(path).is_some_and(|node| matches!(node.meta.kind, Kind::File { .. }))
        });
        let links = files.filter_map(|(path, part)| {
            let link = path.parent().join([library_name(path)?.0, b".so"].concat()).ok()?;
            let part = Part::of(self.plan, &part.component, &link, &Kind::Symlink(link.link_to(path)));
            Some((link, (part, path.clone())))
        });
        self.link_to_newest(links.collect())
    }

    fn link_to_newest(&mut self, mut links: Vec<(ImagePath, (Part, ImagePath))>) -> Result<()> {
        links.sort_by_cached_key(|(_, (_, file))| library_name(file).map(|(_, version)| version));
        for (link, (part, file)) in BTreeMap::from_iter(links) {
            if !self.is_taken(&link) {
                self.write_bodiless(part, link, Meta::symlink(LinkTarget::new(file.name())))?;
            }
        }
        Ok(())
    }

    fn add_stubs(&mut self) -> Result<()> {
        for stub in &self.layout.stubs {
            let path = self.locate(&stub.path)?;
            let headers: Vec<_> = stub.headers.iter().map(|header| self.locate(header)).try_collect()?;
            let owner = headers.first().and_then(|header| self.parts.get(header)).cloned();
            let Some(part) = owner.filter(|_| !self.is_taken(&path)) else { continue };
            let texts = headers.iter().filter_map(|header| self.headers.get(header)?.as_deref());
            let texts = texts.chain([stub.declarations.as_bytes()]).collect_vec();
            let library = link_stub(&stub.soname, &texts, stub.platform.unwrap_or(self.plan.platform))?;
            self.write_file(part, path, &library, true)?;
        }
        Ok(())
    }

    /// Adds `stubs/libcuda.so.1`, which the linker looks for when another library needs the driver.
    fn add_stub_sonames(&mut self) -> Result<()> {
        for stub in &self.layout.stubs {
            let path = self.locate(&stub.path)?;
            let link = path.parent().join(&stub.soname)?;
            if let Some(part) = self.parts.get(&path).filter(|_| !self.is_taken(&link)).cloned() {
                self.write_bodiless(part, link, Meta::symlink(LinkTarget::new(path.name())))?;
            }
        }
        Ok(())
    }

    fn add_written_files(&mut self) -> Result<()> {
        for file in &self.layout.write {
            let path = self.locate(&file.path)?;
            let owner = self.parts.get(&self.locate(&file.beside)?).filter(|_| !self.is_taken(&path));
            let Some(owner) = owner else { continue };
            let part = Part { kind: PartKind::Development, ..owner.clone() };
            match &file.link {
                Some(target) => {
                    let link = Meta::symlink(path.link_to(&self.locate(target)?));
                    self.write_bodiless(part, path, link)?;
                }
                None => self.write_file(part, path, file.text.as_bytes(), file.text.starts_with("#!"))?,
            }
        }
        Ok(())
    }

    fn write_bodiless(&mut self, part: Part, path: ImagePath, meta: Meta) -> Result<()> {
        // An entry below one of the input's links would land wherever that link leads.
        if self.seen.resolve_parent(&path)? != path {
            return Ok(());
        }
        self.write(part, Entry { path, meta, body: Body::Empty })
    }
}

/// `libcublas` and 9.1 for `lib64/libcublas.so.9.1`; nothing outside a library folder.
pub fn library_name(path: &ImagePath) -> Option<(&[u8], Version)> {
    let (stem, version) = path.name().split_once_str(".so.")?;
    let in_library_folder = matches!(path.parent().name(), b"lib" | b"lib64");
    (in_library_folder && stem.starts_with(b"lib")).then_some((stem, version.to_str().ok()?.parse().ok()?))
}

/// Whether a link at `inside` keeps working when the toolkit's folder is moved, as `export` does.
fn stays_inside(target: &LinkTarget, inside: &ImagePath) -> bool {
    let ups = target.0.split_str("/").filter(|part| *part == b"..").count();
    !target.0.starts_with(b"/") && ups < inside.parts().count()
}
