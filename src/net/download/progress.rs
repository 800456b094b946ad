use indicatif::ProgressBar;

use crate::util::report;

/// Smaller files get no bar of their own: a base system has over a hundred of them.
const OWN_BAR_BYTES: u64 = 10_000_000;

/// The progress of one download, which also moves the bar of all downloads.
pub struct DownloadProgress {
    own: ProgressBar,
    total: ProgressBar,
}

impl DownloadProgress {
    /// The overall bar for downloads of these sizes; hidden for a single download.
    pub fn total(sizes: impl ExactSizeIterator<Item = Option<u64>>) -> ProgressBar {
        let (count, bytes) = (sizes.len(), sizes.flatten().fold(0, u64::saturating_add));
        match count {
            0 | 1 => ProgressBar::hidden(),
            count => report::progress("Downloading", &format!("{count} files"), Some(bytes)),
        }
    }

    pub fn within(total: &ProgressBar, name: &str, size: Option<u64>) -> Self {
        let is_small = total.length().is_some() && size.is_some_and(|size| size < OWN_BAR_BYTES);
        let own = if is_small { Self::hidden() } else { Self::single(name, size) }.own;
        Self { own, total: total.clone() }
    }

    pub fn single(name: &str, size: Option<u64>) -> Self {
        Self { own: report::progress("Downloading", name, size), total: ProgressBar::hidden() }
    }

    pub fn hidden() -> Self {
        Self { own: ProgressBar::hidden(), total: ProgressBar::hidden() }
    }

    pub fn set(&self, bytes: u64) {
        let before = self.own.position();
        self.own.set_position(bytes);
        match bytes.checked_sub(before) {
            Some(more) => self.total.inc(more),
            None => self.total.dec(before - bytes),
        }
    }
}
