//! Decompresses packages ahead of their turn, because xz is far slower than the rest of unpacking.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use crate::util::locked;

/// Each decoder holds an xz dictionary, which has 8 MiB in Debian's packages.
const MAX_DECODERS: usize = 4;
const PIECE_BYTES: u64 = 256 << 10;
/// The waiting pieces take 32 MiB at most.
const MAX_WAITING_PIECES: usize = 128;
/// The stream being read may always queue this many pieces, or the others could starve it.
const RESERVED_PIECES: usize = 4;

/// Calls `visit` with streams `0..count` in order, while other threads `open` and read them.
pub fn in_order(
    count: usize,
    open: impl Fn(usize) -> Result<Box<dyn Read>> + Sync,
    mut visit: impl FnMut(usize, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    let queues = (0..count).map(|_| VecDeque::new()).collect();
    let shared = Shared { state: Mutex::new(State { queues, ..State::default() }), changed: Condvar::new() };
    std::thread::scope(|scope| {
        let _release_decoders = CloseOnDrop(&shared);
        for _ in 0..rayon::current_num_threads().min(MAX_DECODERS) {
            scope.spawn(|| {
                while let Some(index) = shared.claim() {
                    if let Err(error) = open(index).and_then(|stream| shared.decode(index, stream)) {
                        shared.push(index, Err(io::Error::other(format!("{error:#}"))));
                    }
                }
            });
        }
        (0..count).try_for_each(|index| {
            let mut stream = Stream { shared: &shared, piece: Cursor::default(), ended: false };
            visit(index, &mut stream)?;
            io::copy(&mut stream, &mut io::sink())?;
            Ok(())
        })
    })
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The pieces of each stream. An empty piece or an error ends a stream.
    queues: Vec<VecDeque<io::Result<Vec<u8>>>>,
    waiting: usize,
    claimed: usize,
    being_read: usize,
    closed: bool,
}

impl Shared {
    fn lock_when(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let state = locked(&self.state);
        self.changed.wait_while(state, |state| !ready(state)).unwrap_or_else(PoisonError::into_inner)
    }

    fn claim(&self) -> Option<usize> {
        let mut state = locked(&self.state);
        state.claimed += 1;
        (!state.closed && state.claimed <= state.queues.len()).then(|| state.claimed - 1)
    }

    fn decode(&self, index: usize, mut stream: impl Read) -> Result<()> {
        loop {
            let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
            let size = stream.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)?;
            if !self.push(index, Ok(piece)) || size == 0 {
                return Ok(());
            }
        }
    }

    /// Queues a piece, and returns whether the reader is still there.
    fn push(&self, index: usize, piece: io::Result<Vec<u8>>) -> bool {
        let mut state = self.lock_when(|state| {
            let is_awaited = state.being_read == index && state.queues[index].len() < RESERVED_PIECES;
            state.closed || is_awaited || state.waiting < MAX_WAITING_PIECES
        });
        state.queues[index].push_back(piece);
        state.waiting += 1;
        self.changed.notify_all();
        !state.closed
    }
}

struct CloseOnDrop<'a>(&'a Shared);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        locked(&self.0.state).closed = true;
        self.0.changed.notify_all();
    }
}

struct Stream<'a> {
    shared: &'a Shared,
    piece: Cursor<Vec<u8>>,
    ended: bool,
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.piece.position() == self.piece.get_ref().len() as u64 {
            let mut state = self.shared.lock_when(|state| !state.queues[state.being_read].is_empty());
            let index = state.being_read;
            let piece = state.queues[index].pop_front().expect("a piece was waited for");
            self.ended = piece.as_ref().map_or(true, Vec::is_empty);
            state.waiting -= 1;
            state.being_read += usize::from(self.ended);
            self.shared.changed.notify_all();
            self.piece = Cursor::new(piece?);
        }
        self.piece.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OVER_THE_BOUND: u64 = PIECE_BYTES * (MAX_WAITING_PIECES as u64 + 9);

    #[test]
    fn streams_come_whole_and_in_order() {
        let sizes = [OVER_THE_BOUND, 0, OVER_THE_BOUND, 5, PIECE_BYTES];
        let mut seen = Vec::new();
        let open = |index| Ok(Box::new(io::repeat(index as u8).take(sizes[index])) as _);
        in_order(sizes.len(), open, |index, stream| {
            let mut bytes = Vec::new();
            stream.read_to_end(&mut bytes)?;
            assert!(bytes == vec![index as u8; bytes.len()]);
            seen.push(bytes.len() as u64);
            Ok(())
        })
        .unwrap();
        assert_eq!(seen, sizes);
    }

    #[test]
    fn an_error_on_either_side_ends_all_work() {
        let endless = |_| Ok(Box::new(io::repeat(0)) as _);
        assert_eq!(in_order(9, endless, |_, _| anyhow::bail!("full")).unwrap_err().to_string(), "full");
        let second_is_bad = |index| match index {
            0 => Ok(Box::new(io::empty()) as _),
            1 => anyhow::bail!("damaged"),
            _ => endless(index),
        };
        assert_eq!(in_order(9, second_is_bad, |_, _| Ok(())).unwrap_err().to_string(), "damaged");
    }
}
