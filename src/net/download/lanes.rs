//! The order in which downloads start.

use std::cmp::Reverse;
use std::sync::Mutex;
use std::thread;

use super::origin::Download;
use crate::model::locked;

/// Downloads wait on the network, so their number does not follow `-j`.
pub const AT_ONCE: usize = 6;
const LARGE_BYTES: u64 = 32 << 20;
const MIN_LARGE_AT_ONCE: usize = 3;

/// Does `work` for each download, a few at once: large files from the largest on, and beside them the
/// small ones in the order given.
pub fn run<'a, R: Send>(downloads: &[&'a Download], work: impl Fn(&'a Download) -> R + Sync) -> Vec<R> {
    let (mut large, small): (Vec<&Download>, Vec<&Download>) =
        downloads.iter().partition(|download| size_of(download) >= LARGE_BYTES);
    large.sort_by_key(|download| Reverse(size_of(download)));
    let large_lanes = large_at_once(&Vec::from_iter(large.iter().map(|download| size_of(download))));
    let (large, small) = (Mutex::new(large.into_iter()), Mutex::new(small.into_iter()));
    let next = |lane| {
        let large = (lane < large_lanes).then(|| locked(&large).next()).flatten();
        large.or_else(|| locked(&small).next())
    };
    let lane = |lane| Vec::from_iter(std::iter::from_fn(|| next(lane)).map(&work));
    thread::scope(|scope| {
        let lanes = Vec::from_iter((0..AT_ONCE).map(|number| scope.spawn(move || lane(number))));
        lanes
            .into_iter()
            .flat_map(|it| it.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
            .collect()
    })
}

/// Only a runfile's size may be unknown.
fn size_of(download: &Download) -> u64 {
    download.pin.size.unwrap_or(1 << 30)
}

/// Connections share a link evenly. With more than this many, the largest file would be the last to
/// arrive, and all of its packing would come after the download.
fn large_at_once(largest_first: &[u64]) -> usize {
    let total = largest_first.iter().copied().fold(0, u64::saturating_add);
    let count = largest_first.first().map_or(0, |largest| total / largest);
    (count as usize).clamp(MIN_LARGE_AT_ONCE, AT_ONCE - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_more_alike_large_files_are_the_more_run_at_once() {
        assert_eq!(large_at_once(&[]), 3);
        assert_eq!(large_at_once(&[400, 200, 200, 150, 150, 100, 100, 100]), 3);
        assert_eq!(large_at_once(&[400, 400, 400, 300, 300]), 4);
        assert_eq!(large_at_once(&[400; 9]), 5);
    }
}
