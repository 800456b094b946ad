//! Small trees of files on their way into and out of containers.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use bytes::Bytes;
use tar::{EntryType, Header};

use crate::model::ImagePath;
use crate::oci::{Entry, Kind, Meta, tarball};
use crate::sources::listing;

const MAX_BYTES: u64 = 1 << 30;

/// The entries are held in memory in the order they were added, and are owned by root.
#[derive(Clone, Default)]
pub struct Files {
    entries: Vec<(ImagePath, Meta, Bytes)>,
    bytes_read: u64,
}

impl Files {
    /// Reads a folder of this machine, and places its contents below `root`.
    pub fn from_folder(source: &Path, root: &str) -> Result<Self> {
        let (mut files, root) = (Self::default(), ImagePath::new(root)?);
        listing::Listing::of(source)?.read(&mut |entry| files.add_entry(entry, &root))?;
        Ok(files)
    }

    /// Reads an archive that was collected from `path` in a job, and keeps the files at that path.
    pub fn from_archive(archive: &[u8], path: &str) -> Result<Self> {
        let (mut files, root) = (Self::default(), ImagePath::new(path)?.parent());
        tarball::read(archive, &mut |entry| files.add_entry(entry, &root))?;
        Ok(files)
    }

    pub fn add(&mut self, path: &str, content: impl Into<Bytes>, executable: bool) -> Result<()> {
        let content = content.into();
        self.entries.push((ImagePath::new(path)?, Meta::file(content.len() as u64, executable), content));
        Ok(())
    }

    pub fn add_folder(&mut self, path: &str) -> Result<()> {
        self.entries.push((ImagePath::new(path)?, Meta::dir(), Bytes::new()));
        Ok(())
    }

    /// Adds a hard link to a file, which may be a file of the image.
    pub fn link(&mut self, path: &str, file: &str) -> Result<()> {
        let meta = Meta { kind: Kind::Hardlink(ImagePath::new(file)?), ..Meta::file(0, true) };
        self.entries.push((ImagePath::new(path)?, meta, Bytes::new()));
        Ok(())
    }

    /// Makes every entry writable, since the program may run as any user and write beside itself.
    pub fn writable(mut self) -> Self {
        self.entries.iter_mut().for_each(|(_, meta, _)| meta.mode |= 0o222);
        self
    }

    pub fn get(&self, path: &str) -> Option<&[u8]> {
        let path = ImagePath::new(path).ok()?;
        self.entries.iter().find(|(other, ..)| *other == path).map(|(.., content)| content.as_ref())
    }

    pub fn iter(&self) -> impl Iterator<Item = &(ImagePath, Meta, Bytes)> {
        self.entries.iter()
    }

    pub fn tar(&self) -> Result<Bytes> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, meta, content) in &self.entries {
            let (entry_type, target) = match &meta.kind {
                Kind::File { .. } => (EntryType::Regular, None),
                Kind::Dir => (EntryType::Directory, None),
                Kind::Symlink(target) => (EntryType::Symlink, Some(target.as_path())),
                Kind::Hardlink(first) => (EntryType::Link, Some(first.as_path())),
            };
            let mut header = Header::new_gnu();
            header.set_entry_type(entry_type);
            header.set_mode(meta.mode);
            header.set_size(content.len() as u64);
            header.set_uid(0);
            header.set_gid(0);
            // `make` takes a time of zero for a file that is not there.
            header.set_mtime(1);
            match target {
                Some(target) => archive.append_link(&mut header, path.as_path(), target)?,
                None => archive.append_data(&mut header, path.as_path(), content.as_ref())?,
            }
        }
        Ok(archive.into_inner()?.into())
    }

    fn add_entry(&mut self, entry: Entry, root: &ImagePath) -> Result<()> {
        let Entry { path, meta, body } = entry;
        self.bytes_read += meta.size();
        ensure!(self.bytes_read <= MAX_BYTES, "with {path}, the files are over the limit of 1 GiB");
        let mut meta = meta.normalized();
        if let Kind::Hardlink(first) = &mut meta.kind {
            *first = root.join(first.as_bytes())?;
        }
        let mut content = Vec::new();
        body.reader().read_to_end(&mut content)?;
        self.entries.push((root.join(path.as_bytes())?, meta, content.into()));
        Ok(())
    }
}
