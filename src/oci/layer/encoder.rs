//! Turns entries into a layer's bytes: a tar, cut into pieces for the pipeline.

use std::io::Read;
use std::mem;

use anyhow::{Context, Result, ensure};
use flate2::{Decompress, FlushDecompress, Status};
use oci_spec::image::MediaType;

use super::description::{Encoding, Layer};
use super::pipeline::{Pipeline, Written};
use super::{compress, header};
use crate::cache::Store;
use crate::model::{Compression, ImagePath, LayerForm};
use crate::oci::elf::{ElfInfo, ElfStreamReader};
use crate::oci::entry::{Body, Meta};

/// The size of the pieces in which a deflate stream is read. The layer's bytes do not depend on it.
const PIECE: u64 = 256 << 10;

pub struct Encoder<'a> {
    store: &'a Store,
    encoding: Encoding,
    chunk: Vec<u8>,
    pipeline: Pipeline,
    /// One inflater serves all entries, because a new one for each would fragment glibc's heap.
    inflater: Decompress,
}

impl<'a> Encoder<'a> {
    pub fn new(store: &'a Store, encoding: Encoding) -> Result<Self> {
        let pipeline = match encoding.form {
            LayerForm::Blob => Pipeline::to_blob(store.blob_writer()?),
            LayerForm::Tree => Pipeline::to_tree(store.new_tree()?),
        };
        Ok(Self { store, encoding, chunk: Vec::new(), pipeline, inflater: Decompress::new(false) })
    }

    /// Writes an entry, and returns its `ElfInfo` if it is an ELF file.
    pub fn add(&mut self, path: &ImagePath, meta: &Meta, body: Body) -> Result<Option<ElfInfo>> {
        self.append(&header::encode(path, meta, self.encoding.epoch))?;
        let (size, mut elf) = (meta.size(), ElfStreamReader::default());
        match body {
            _ if size == 0 => {}
            Body::Deflate { stream, crc32 } => self.inflate(stream, crc32, size, &mut elf)?,
            body => self.copy(&mut body.reader(), size, &mut elf)?,
        }
        self.append(header::padding(size))?;
        Ok(elf.finish())
    }

    /// Puts the layer in the cache. The caller fills in `nodes` and `left_out`.
    pub fn finish(mut self) -> Result<Layer> {
        self.append(header::END_OF_ARCHIVE)?;
        self.flush()?;
        let (written, diff_id, unpacked_size) = self.store.writing(self.pipeline.finish())?;
        let (media_type, (digest, size)) = match written {
            Written::Blob(blob) => {
                (compress::media_type(self.encoding.compression), self.store.commit(blob)?)
            }
            Written::Tree(tree, contents) => {
                self.store.commit_tree(tree, diff_id, &contents)?;
                (MediaType::ImageLayer, (diff_id, unpacked_size))
            }
        };
        let (nodes, left_out) = (Vec::new(), Vec::new());
        Ok(Layer { media_type, digest, size, diff_id, unpacked_size, nodes, left_out })
    }

    fn copy(&mut self, reader: &mut dyn Read, size: u64, elf: &mut ElfStreamReader) -> Result<()> {
        let mut left = size;
        while left > 0 {
            let start = self.chunk.len();
            let count = left.min(self.room() as u64);
            if count > PIECE {
                self.chunk.reserve_exact(self.room());
            }
            let read = reader.take(count).read_to_end(&mut self.chunk).context("the input is damaged")?;
            ensure!(read as u64 == count, "the input ends before the {size} bytes that it states");
            elf.feed(&self.chunk[start..]);
            left -= count;
            self.flush_if_full()?;
        }
        ensure!(reader.read(&mut [0])? == 0, "the input holds more than the {size} bytes that it states");
        Ok(())
    }

    /// A gzip layer copies the deflate stream as a member, and inflates it only for the diff ID and the checks.
    fn inflate(
        &mut self,
        stream: &mut dyn Read,
        crc32: u32,
        size: u64,
        elf: &mut ElfStreamReader,
    ) -> Result<()> {
        let copies_stream =
            (self.encoding.compression, self.encoding.form) == (Compression::Gzip, LayerForm::Blob);
        if copies_stream {
            self.flush()?;
            self.store.writing(self.pipeline.write_only(compress::GZIP_HEADER.to_vec()))?;
        }
        self.inflater.reset(false);
        let mut checksum = crc32fast::Hasher::new();
        let mut status = Status::Ok;
        while status != Status::StreamEnd {
            let mut raw = Vec::with_capacity(PIECE.min(size + 64) as usize);
            stream.take(PIECE).read_to_end(&mut raw)?;
            let start = self.inflater.total_in();
            loop {
                let mut plain = Vec::with_capacity(PIECE.min(size + 1) as usize);
                let unread = &raw[(self.inflater.total_in() - start) as usize..];
                status = self.inflater.decompress_vec(unread, &mut plain, FlushDecompress::None)?;
                ensure!(
                    self.inflater.total_out() <= size,
                    "the input holds more than the {size} bytes that it states"
                );
                let wants_input = plain.len() < plain.capacity();
                checksum.update(&plain);
                elf.feed(&plain);
                if copies_stream {
                    self.store.writing(self.pipeline.hash_only(plain))?
                } else {
                    self.append(&plain)?
                }
                if wants_input || status == Status::StreamEnd {
                    break;
                }
            }
            ensure!(
                !raw.is_empty() || status == Status::StreamEnd,
                "the input ends before the {size} bytes that it states"
            );
            if copies_stream {
                raw.truncate((self.inflater.total_in() - start) as usize);
                self.store.writing(self.pipeline.write_only(raw))?;
            }
        }
        ensure!(
            self.inflater.total_out() == size && checksum.finalize() == crc32,
            "the input is damaged: its size or CRC-32 is not the stated one"
        );
        if copies_stream {
            self.store.writing(self.pipeline.write_only(compress::gzip_trailer(crc32, size)))?;
        }
        Ok(())
    }

    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(self.room()));
            self.chunk.extend_from_slice(now);
            bytes = later;
            self.flush_if_full()?;
        }
        Ok(())
    }

    fn room(&self) -> usize {
        compress::chunk_size(self.encoding.compression) - self.chunk.len()
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.room() == 0 { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        let chunk = mem::take(&mut self.chunk);
        self.store.writing(match self.encoding.form {
            LayerForm::Blob => self.pipeline.hash_and_compress(self.encoding.compression, chunk),
            LayerForm::Tree => self.pipeline.hash_and_write(chunk),
        })
    }
}
