//! Writes entries straight into a tree of the cache, with no tar in between.

use std::io::{self, BufReader, Read};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use flate2::bufread::DeflateDecoder;
use oci_spec::image::MediaType;

use super::description::Layer;
use super::unpack::{Unpacker, explain_full_disk};
use crate::cache::{NewTree, Store};
use crate::model::{ImagePath, Sha256};
use crate::oci::elf::{ElfInfo, ElfStreamReader};
use crate::oci::entry::{Body, Meta};

const MAX_READ_BYTES: u64 = 256 << 10;

/// Hashing a tar of the files would take a fifth of the time. So the tree is named by the hash of its
/// inputs, which stands in for the diff ID.
pub struct TreeEncoder<'a> {
    store: &'a Store,
    inputs: Sha256,
    time: SystemTime,
    tree: NewTree,
    unpacker: Unpacker,
}

struct Sniffing<'a, R>(R, &'a mut ElfStreamReader);

impl<'a> TreeEncoder<'a> {
    pub fn new(store: &'a Store, epoch: u64, inputs: Sha256) -> Result<Self> {
        let (tree, time) = (store.new_tree()?, SystemTime::UNIX_EPOCH + Duration::from_secs(epoch));
        Ok(Self { store, inputs, time, unpacker: Unpacker::new(tree.files()), tree })
    }

    /// Writes an entry, and returns its `ElfInfo` if it is an ELF file.
    pub fn add(&mut self, path: &ImagePath, meta: &Meta, body: Body) -> Result<Option<ElfInfo>> {
        let (size, mut elf) = (meta.size(), ElfStreamReader::default());
        let (mut content, stated): (Box<dyn Read>, _) = match body {
            Body::Deflate { stream, crc32 } if size > 0 => {
                let stream = BufReader::with_capacity(MAX_READ_BYTES.min(size + 64) as usize, stream);
                (Box::new(DeflateDecoder::new(stream)), Some(crc32))
            }
            body => (body.reader(), None),
        };
        let mut sniffing = Sniffing(content.by_ref().take(size), &mut elf);
        let added = self.unpacker.add(path, meta.clone(), self.time, &mut sniffing);
        let checksum = added.map_err(|error| explain_full_disk(self.store, error))?;
        ensure!(
            stated.is_none_or(|stated| stated == checksum) && (size == 0 || content.read(&mut [0])? == 0),
            "the input is damaged: its size or CRC-32 is not the stated one"
        );
        Ok(elf.finish())
    }

    /// Puts the tree in the cache. The caller fills in `nodes` and `left_out`.
    pub fn finish(self) -> Result<Layer> {
        let contents = self.unpacker.finish()?;
        let (id, size) = (Sha256::of_json(&(self.inputs, contents.fingerprint))?, contents.bytes);
        self.store.commit_tree(self.tree, id, &contents)?;
        let (media_type, nodes, left_out) = (MediaType::ImageLayer, Vec::new(), Vec::new());
        Ok(Layer { media_type, digest: id, size, diff_id: id, unpacked_size: size, nodes, left_out })
    }
}

impl<R: Read> Read for Sniffing<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.feed(&buffer[..count]))
    }
}
