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
const BUDGET: usize = 48 << 20;

/// Not rayon's global pool: the jobs that run there wait for these threads.
static COMPRESSORS: LazyLock<ThreadPool> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().min(16));
    pool.build().expect("threads can be started")
});

pub struct Pipeline {
    to_hasher: Sender<Arc<Piece>>,
    to_writer: Sender<Packed>,
    hasher: JoinHandle<io::Result<(Sha256, u64)>>,
    writer: Option<JoinHandle<io::Result<Written>>>,
}

enum Packed {
    Ready(Arc<Piece>),
    Coming(Receiver<io::Result<Piece>>),
}

/// The ends of a finished pipeline.
pub struct Drained {
    pub written: Written,
    pub diff_id: Sha256,
    pub unpacked_size: u64,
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

    /// A pipeline to a tree takes only `uncompressed` pieces.
    pub fn to_tree(tree: NewTree) -> Self {
        Self::start(move |packed| {
            let mut unpacker = Unpacker::new(tree.files());
            let contents =
                unpacker.add_tar(&mut Pieces { packed, current: None }).and_then(|()| unpacker.finish());
            Ok(Written::Tree(tree, contents.map_err(|error| io::Error::other(format!("{error:#}")))?))
        })
    }

    fn start(write: impl FnOnce(Receiver<Packed>) -> io::Result<Written> + Send + 'static) -> Self {
        let depth = 2 * COMPRESSORS.current_num_threads() + 2;
        let (to_hasher, plain) = bounded(depth);
        let (to_writer, packed) = bounded(depth);
        let hasher = thread::spawn(move || hash(plain));
        let writer = thread::spawn(move || write(packed));
        Self { to_hasher, to_writer, hasher, writer: Some(writer) }
    }

    /// Tar bytes that still have to be compressed.
    pub fn compress(&mut self, compression: Compression, chunk: Vec<u8>) -> io::Result<()> {
        // Both shares are taken at once here: a compressor must never wait for the budget.
        let mut share = Share::take(2 * chunk.len());
        let packed_share = share.split_off(chunk.len());
        let chunk = Arc::new(Piece { bytes: chunk, _share: share });
        self.send_plain(chunk.clone())?;
        let (done, coming) = bounded(1);
        COMPRESSORS.spawn(move || {
            let packed = compress::pack(compression, &chunk.bytes);
            // Nobody listens once the layer has failed.
            let _ = done.send(packed.map(|bytes| Piece { bytes, _share: packed_share }));
        });
        self.send_packed(Packed::Coming(coming))
    }

    /// Tar bytes that are written as they are.
    pub fn uncompressed(&mut self, chunk: Vec<u8>) -> io::Result<()> {
        let chunk = Arc::new(Piece::new(chunk));
        self.send_plain(chunk.clone())?;
        self.send_packed(Packed::Ready(chunk))
    }

    /// Tar bytes whose compressed form goes to `packed`.
    pub fn plain(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.send_plain(Arc::new(Piece::new(bytes)))
    }

    pub fn packed(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        self.send_packed(Packed::Ready(Arc::new(Piece::new(bytes))))
    }

    pub fn finish(self) -> io::Result<Drained> {
        drop((self.to_hasher, self.to_writer));
        let (diff_id, unpacked_size) = join(Some(self.hasher))?;
        Ok(Drained { written: join(self.writer)?, diff_id, unpacked_size })
    }

    fn send_plain(&self, piece: Arc<Piece>) -> io::Result<()> {
        self.to_hasher.send(piece).map_err(|_| stopped())
    }

    fn send_packed(&mut self, packed: Packed) -> io::Result<()> {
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

impl Packed {
    fn wait(self) -> io::Result<Arc<Piece>> {
        match self {
            Self::Ready(piece) => Ok(piece),
            Self::Coming(coming) => coming.recv().map_err(|_| stopped())?.map(Arc::new),
        }
    }
}

/// The writer's pieces as one stream.
struct Pieces {
    packed: Receiver<Packed>,
    /// With how much of it has been read. A piece that is used up gives its share back at once.
    current: Option<(Arc<Piece>, usize)>,
}

impl Read for Pieces {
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
    _share: Share,
}

impl Piece {
    fn new(bytes: Vec<u8>) -> Self {
        Self { _share: Share::take(bytes.capacity()), bytes }
    }
}

/// A part of `BUDGET`, given back on drop.
struct Share(usize);

static IN_USE: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

impl Share {
    fn take(size: usize) -> Self {
        let in_use = locked(&IN_USE);
        let room = FREED.wait_while(in_use, |in_use| *in_use + size > BUDGET);
        *room.unwrap_or_else(PoisonError::into_inner) += size;
        Self(size)
    }

    fn split_off(&mut self, size: usize) -> Self {
        self.0 -= size;
        Self(size)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *locked(&IN_USE) -= self.0;
        FREED.notify_all();
    }
}
