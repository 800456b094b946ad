//! Applies patches to a toolkit. A library is dropped only once a newer one has been written, and every
//! link that led to the old library then leads to the new one.

use std::collections::BTreeMap;
use std::io::Read;
use std::mem;

use anyhow::{Result, bail};
use bstr::ByteSlice;

use super::derived::library_name;
use super::packer::Packer;
use crate::model::{ImagePath, Version};
use crate::oci::{Body, Entry, Kind, Meta};
use crate::sources::UnusablePatch;
use crate::util::files;

/// The path and series that a library's releases share: `lib64/libcublas` and 9.1.
type Series = (ImagePath, String);

#[derive(Default)]
pub struct Patches {
    /// The libraries of the patches read so far. `incoming` has those of the current patch.
    libraries: BTreeMap<Series, Library>,
    incoming: BTreeMap<Series, Library>,
    placed_any: bool,
    /// Each library that was left out, and its replacement.
    superseded: BTreeMap<ImagePath, ImagePath>,
    /// The patches' links to libraries. The toolkit's links go first, since only they are sure to lead somewhere.
    links: Vec<(ImagePath, Meta)>,
}

struct Library {
    path: ImagePath,
    version: Version,
    processor: Processor,
    patch: String,
}

/// The word size and machine of an ELF file; `None` for any other.
type Processor = Option<[u8; 3]>;

impl Patches {
    /// Takes an entry of a patch.
    pub fn add(&mut self, packer: &mut Packer, patch: &str, entry: Entry) -> Result<()> {
        let is_file = matches!(entry.meta.kind, Kind::File { .. });
        let library = entry.path.name().split_once_str(".so").map(|(stem, _)| stem.to_str_lossy());
        packer.notes.patched_libraries.extend(library.clone().map(String::from));
        if packer.destination(&entry.path)?.is_none() {
            return packer.add(entry);
        }
        self.placed_any |= is_file && entry.path.name() != b"EULA.txt";
        if library.is_some() && !is_file {
            self.links.push((entry.path, entry.meta));
            return Ok(());
        }
        if let Some((series, library)) = self.add_unless_superseded(packer, entry)?
            && self.incoming.get(&series).is_none_or(|other| other.version < library.version)
        {
            self.incoming.insert(series, Library { patch: patch.to_owned(), ..library });
        }
        Ok(())
    }

    /// Whether the patch that has just been read placed any file.
    pub fn end_patch(&mut self) -> bool {
        self.libraries.append(&mut self.incoming);
        mem::take(&mut self.placed_any)
    }

    /// Takes an entry of the toolkit itself.
    pub fn add_unpatched(&mut self, packer: &mut Packer, entry: Entry) -> Result<()> {
        if self.libraries.is_empty() {
            packer.add(entry)
        } else {
            self.add_unless_superseded(packer, entry).map(drop)
        }
    }

    pub fn finish(self, packer: &mut Packer) -> Result<()> {
        for (path, meta) in self.links {
            packer.add(Entry { path, meta, body: Body::Empty })?;
        }
        packer.redirect_links(&self.superseded)
    }

    /// Adds the entry unless a patch has replaced it. Returns the library, if the added entry is one.
    fn add_unless_superseded(
        &mut self,
        packer: &mut Packer,
        entry: Entry,
    ) -> Result<Option<(Series, Library)>> {
        let is_candidate =
            matches!(entry.meta.kind, Kind::File { .. }) && entry.path.name().contains_str(".so.");
        let path = if is_candidate { packer.destination(&entry.path)? } else { None };
        let Some((path, (stem, version))) = path.as_ref().and_then(|path| Some((path, library_name(path)?)))
        else {
            return packer.add(entry).map(|()| None);
        };
        let series = (path.parent().join(stem)?, version.series());
        let mut rest = entry.body.reader();
        let start = files::first_bytes(&mut rest, 20)?;
        let processor =
            (start.starts_with(b"\x7fELF") && start.len() == 20).then(|| [start[4], start[18], start[19]]);

        if let Some(newer) = self.libraries.get(&series) {
            if processor.is_none() || processor == newer.processor {
                self.superseded.extend((*path != newer.path).then(|| (path.clone(), newer.path.clone())));
                return Ok(None);
            }
            let cause = format!("its /{} is not a library for the toolkit's processor", newer.path);
            bail!(UnusablePatch { name: newer.patch.clone(), cause });
        }
        let body = Body::Plain(&mut start.chain(rest));
        packer.add(Entry { path: entry.path, meta: entry.meta, body })?;
        Ok(Some((series, Library { path: path.clone(), version, processor, patch: String::new() })))
    }
}
