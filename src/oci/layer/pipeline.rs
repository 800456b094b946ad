//! The threads behind one layer: one hashes the tar, one writes the blob or the tree, and a
//! pool that all layers share compresses. The caller's thread is left to read and inflate.

use std::io::{self, Read, Write};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::compress;
use super::unpack::Unpacker;
use crate::cache::{BlobWriter, NewTree, TreeContents};
use crate::model::{Compression, HashingWriter, Sha256};
use crate::util::locked;

/// The bytes that may wait in all pipelines together, whatever `-j` is.
const MEMORY_BUDGET: usize = 48 << 20;

/// The compressors have their own pool, because the jobs in rayon's global pool wait for them.
static COMPRESSORS: LazyLock<ThreadPool> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().min(16));
    pool.build().expect("threads can be started")
});

pub struct Pipeline {
    to_hasher: Sender<Arc<Piece>>,
    to_writer: Sender<Output>,
    hasher: JoinHandle<io::Result<(Sha256, u64)>>,
    writer: Option<JoinHandle<io::Result<Written>>>,
}

enum Output {
    Ready(Arc<Piece>),
    Pending(Receiver<io::Result<Piece>>),
}

pub enum Written {
    Blob(BlobWriter),
    Tree(NewTree, TreeContents),
}

impl Pipeline {
    pub fn to_blob(mut blob: BlobWriter) -> Self {
        Self::start(move |packed| {
            packed.iter().try_for_each(|next| blob.write_all(&next.wait()?.bytes))?;
            Ok(Written::Blob(blob))
        })
    }

    /// A pipeline to a tree takes only `hash_and_write`.
    pub fn to_tree(tree: NewTree) -> Self {
        Self::start(move |packed| {
            let mut unpacker = Unpacker::new(tree.files());
            let contents =
                unpacker.add_tar(&mut PieceReader { packed, current: None }).and_then(|()| unpacker.finish());
            Ok(Written::Tree(tree, contents.map_err(|error| io::Error::other(format!("{error:#}")))?))
        })
    }

    fn start(write: impl FnOnce(Receiver<Output>) -> io::Result<Written> + Send + 'static) -> Self {
        let depth = 2 * COMPRESSORS.current_num_threads() + 2;
        let (to_hasher, plain) = bounded(depth);
        let (to_writer, packed) = bounded(depth);
        let hasher = thread::spawn(move || hash(plain));
        let writer = thread::spawn(move || write(packed));
        Self { to_hasher, to_writer, hasher, writer: Some(writer) }
    }

    pub fn hash_and_compress(&mut self, compression: Compression, chunk: Vec<u8>) -> io::Result<()> {
        // The output's memory is reserved here too, because a compressor that waited for it could deadlock.
        let mut memory = Reservation::take(2 * chunk.len());
        let packed_memory = memory.split_off(chunk.len());
        let chunk = Arc::new(Piece { bytes: chunk, _memory: memory });
        self.send_to_hasher(chunk.clone())?;
        let (done, pending) = bounded(1);
        COMPRESSORS.spawn(move || {
            let packed = compress::pack(compression, &chunk.bytes);
            // The receiver is gone if the layer has failed.
            let _ = done.send(packed.map(|bytes| Piece { bytes, _memory: packed_memory }));
        });
        self.send_to_writer(Output::Pending(pending))
    }

    pub fn hash_and_write(&mut self, chunk: Vec<u8>) -> io::Result<()> {
        let chunk = Arc::new(Piece::new(chunk));
        self.send_to_hasher(chunk.clone())?;
        self.send_to_writer(Output::Ready(chunk))
    }

    /// Takes tar bytes whose compressed form the caller passes to `write_only`.
    pub fn hash_only(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.send_to_hasher(Arc::new(Piece::new(bytes)))
    }

    pub fn write_only(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.send_to_writer(Output::Ready(Arc::new(Piece::new(bytes))))
    }

    /// Returns the output, its diff ID and its unpacked size.
    pub fn finish(self) -> io::Result<(Written, Sha256, u64)> {
        drop((self.to_hasher, self.to_writer));
        let (diff_id, unpacked_size) = join(Some(self.hasher))?;
        Ok((join(self.writer)?, diff_id, unpacked_size))
    }

    fn send_to_hasher(&self, piece: Arc<Piece>) -> io::Result<()> {
        self.to_hasher.send(piece).map_err(|_| stopped())
    }

    fn send_to_writer(&mut self, packed: Output) -> io::Result<()> {
        // The writer stops early only on an error, which is the one to report.
        self.to_writer.send(packed).or_else(|_| join(self.writer.take()).map(drop))
    }
}

fn hash(plain: Receiver<Arc<Piece>>) -> io::Result<(Sha256, u64)> {
    let mut hashing = HashingWriter::new(io::sink());
    plain.iter().try_for_each(|piece| hashing.write_all(&piece.bytes))?;
    let (_, diff_id, size) = hashing.finish();
    Ok((diff_id, size))
}

impl Output {
    fn wait(self) -> io::Result<Arc<Piece>> {
        match self {
            Self::Ready(piece) => Ok(piece),
            Self::Pending(pending) => pending.recv().map_err(|_| stopped())?.map(Arc::new),
        }
    }
}

/// The writer's pieces as one stream.
struct PieceReader {
    packed: Receiver<Output>,
    /// The piece being read, and the offset in it. A finished piece is dropped at once, to free its memory.
    current: Option<(Arc<Piece>, usize)>,
}

impl Read for PieceReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (piece, start) = match self.current.take() {
            Some(current) => current,
            None => match self.packed.recv() {
                Ok(next) => (next.wait()?, 0),
                Err(_) => return Ok(0),
            },
        };
        let count = (&piece.bytes[start..]).read(buffer)?;
        self.current = (start + count < piece.bytes.len()).then_some((piece, start + count));
        Ok(count)
    }
}

fn join<T>(thread: Option<JoinHandle<io::Result<T>>>) -> io::Result<T> {
    thread.ok_or_else(stopped)?.join().map_err(|_| stopped())?
}

fn stopped() -> io::Error {
    io::Error::other("a thread of the layer's writer has stopped")
}

struct Piece {
    bytes: Vec<u8>,
    _memory: Reservation,
}

impl Piece {
    fn new(bytes: Vec<u8>) -> Self {
        Self { _memory: Reservation::take(bytes.capacity()), bytes }
    }
}

/// A part of `MEMORY_BUDGET`, released on drop.
struct Reservation(usize);

static IN_USE: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

impl Reservation {
    fn take(size: usize) -> Self {
        let in_use = locked(&IN_USE);
        let room = FREED.wait_while(in_use, |in_use| *in_use + size > MEMORY_BUDGET);
        *room.unwrap_or_else(PoisonError::into_inner) += size;
        Self(size)
    }

    fn split_off(&mut self, size: usize) -> Self {
        self.0 -= size;
        Self(size)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *locked(&IN_USE) -= self.0;
        FREED.notify_all();
    }
}
