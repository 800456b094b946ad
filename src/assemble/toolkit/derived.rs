//! What can be written only once the whole input has passed: links, empty folders, stubs
//! and the installer's own files.

use std::collections::BTreeMap;
use std::mem;

use anyhow::Result;
use bstr::ByteSlice;
use itertools::Itertools;

use super::owner::{Half, Part};
use super::packer::Packer;
use super::stub::link_stub;
use crate::model::{ImagePath, LinkTarget, Version};
use crate::oci::{Body, Entry, Kind, Meta};

impl Packer<'_> {
    pub(super) fn add_derived(&mut self) -> Result<()> {
        let (folders, links): (Vec<_>, Vec<_>) =
            mem::take(&mut self.held).into_iter().partition(|(_, (_, kind))| *kind == Kind::Dir);
        self.add_links(links)?;
        self.add_soname_links()?;
        self.add_linker_names()?;
        self.add_stubs()?;
        self.add_stub_sonames()?;
        self.add_written_files()?;
        // Deepest first: a folder with anything in it has been made by then.
        for (path, (part, _)) in folders.into_iter().rev() {
            if self.seen.get(&path).is_none() && self.seen.resolve(&path)? == path {
                self.write_bodiless(part, path, Meta::dir())?;
            }
        }
        Ok(())
    }

    /// Turns the links that lead to a key of `moved` to its value.
    pub(super) fn redirect_links(&mut self, moved: &BTreeMap<ImagePath, ImagePath>) -> Result<()> {
        for (path, (part, kind)) in mem::take(&mut self.held) {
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
            self.held.insert(path, (part, kind));
        }
        // A file named `libcublas.so.9.1` is one that programs ask for.
        let is_soname = |path: &ImagePath| path.name().find_iter(".").count() <= 3;
        for (old, new) in moved.iter().filter(|(old, _)| is_soname(old)) {
            if let Some(part) = self.parts.get(new) {
                self.held.insert(old.clone(), (part.clone(), Kind::Symlink(old.link_to(new))));
            }
        }
        Ok(())
    }

    fn add_links(&mut self, links: Vec<(ImagePath, (Part, Kind))>) -> Result<()> {
        // Links lead through one another, so each is judged in a tree that has them all.
        let mut all = self.seen.clone();
        let links = links.into_iter().filter(|(path, _)| !self.is_taken(path)).map(|(path, (part, kind))| {
            let first =
                if let Kind::Hardlink(first) = &kind { Some(self.locate(first.as_bytes())?) } else { None };
            let target = match kind {
                Kind::Symlink(target) => target,
                _ => path.link_to(&first.clone().unwrap_or_default()),
            };
            anyhow::Ok((path, part, target, first))
        });
        let links: Vec<_> = links.try_collect()?;
        for (path, _, target, _) in &links {
            path.parent()
                .prefixes()
                .filter(|folder| self.seen.get(folder).is_none())
                .for_each(|folder| all.insert(folder, Meta::dir().into()));
            all.insert(path.clone(), Meta::symlink(target.clone()).into());
        }
        for (path, part, target, first) in links {
            let inside = path.strip_prefix(&self.root).unwrap_or_default();
            let reached = all.open(&path).map(|(real, _)| real.clone());
            let reached = reached.filter(|real| {
                real.strip_prefix(&self.root).is_some_and(|rest| first.is_none() || !rest.is_root())
            });
            let Some(reached) = reached else {
                self.notes.dangling.insert(inside.to_string());
                continue;
            };
            let meta = match self
                .seen
                .get(&reached)
                .filter(|_| first.is_some() && self.parts.get(&reached) == Some(&part))
            {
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

    /// `libcublas.so.10` beside `libcublas.so.10.2.1`, as `ldconfig` would make it.
    fn add_soname_links(&mut self) -> Result<()> {
        let libraries = self.writers.iter().flat_map(|(part, writer)| {
            let nodes = writer.own().iter().filter(|(path, _)| library_name(path).is_some());
            nodes.filter_map(move |(path, node)| {
                Some((
                    path.parent().join(node.elf.as_ref()?.soname.as_ref()?).ok()?,
                    (part.clone(), path.clone()),
                ))
            })
        });
        let links = libraries
            .filter(|(link, (_, file))| link.parent() == file.parent() && library_name(link).is_some());
        self.link_to_newest(links.collect())
    }

    /// `libcublas.so`, which `-lcublas` needs and wheels lack.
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

    /// `stubs/libcuda.so.1`, which the linker looks for when another library needs the driver.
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
            let Some(part) = owner.map(|part| Part { half: Half::Development, ..part.clone() }) else {
                continue;
            };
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
        // Below another of the input's links, it would land wherever that one leads.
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
