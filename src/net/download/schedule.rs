//! The order in which downloads start.

use std::cmp::Reverse;
use std::panic::resume_unwind;
use std::sync::Mutex;
use std::thread;

use super::origin::Download;
use crate::util::locked;

/// Independent of `-j`, because downloads wait on the network.
pub const PARALLEL_DOWNLOADS: usize = 6;
const LARGE_BYTES: u64 = 32 << 20;
const MIN_PARALLEL_LARGE: usize = 3;

/// Runs `work` for each download in parallel. Some threads take the large files, largest first; the rest take
/// the small ones in order.
pub fn run<'a, R: Send>(downloads: &[&'a Download], work: impl Fn(&'a Download) -> R + Sync) -> Vec<R> {
    let (mut large, small): (Vec<&Download>, Vec<&Download>) =
        downloads.iter().partition(|download| size_of(download) >= LARGE_BYTES);
    large.sort_by_key(|download| Reverse(size_of(download)));
    let sizes: Vec<_> = large.iter().map(|download| size_of(download)).collect();
    let large_threads = parallel_large_downloads(&sizes);
    let (large, small) = (Mutex::new(large.into_iter()), Mutex::new(small.into_iter()));
    let next = |takes_large: bool| {
        let large = if takes_large { locked(&large).next() } else { None };
        large.or_else(|| locked(&small).next())
    };
    let worker = |number| Vec::from_iter(std::iter::from_fn(|| next(number < large_threads)).map(&work));
    thread::scope(|scope| {
        let threads =
            Vec::from_iter((0..PARALLEL_DOWNLOADS).map(|number| scope.spawn(move || worker(number))));
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

/// Only runfiles can lack a size, and they are large.
fn size_of(download: &Download) -> u64 {
    download.pin.size.unwrap_or(1 << 30)
}

/// Connections share the bandwidth evenly. With more than this many, the largest file would finish last, and
/// its packing could not overlap the other downloads.
fn parallel_large_downloads(largest_first: &[u64]) -> usize {
    let total = largest_first.iter().copied().fold(0, u64::saturating_add);
    let count = largest_first.first().map_or(0, |largest| total / largest);
    (count as usize).clamp(MIN_PARALLEL_LARGE, PARALLEL_DOWNLOADS - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_more_alike_large_files_are_the_more_run_at_once() {
        assert_eq!(parallel_large_downloads(&[]), 3);
        assert_eq!(parallel_large_downloads(&[400, 200, 200, 150, 150, 100, 100, 100]), 3);
        assert_eq!(parallel_large_downloads(&[400, 400, 400, 300, 300]), 4);
        assert_eq!(parallel_large_downloads(&[400; 9]), 5);
    }
}
