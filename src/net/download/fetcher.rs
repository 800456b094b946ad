use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Error, Result, anyhow, bail};
use itertools::Itertools;
use rayon::prelude::*;

use super::check::{Checked, check, is_web_page};
use super::disk_space;
use super::errors::{Missing, NotFound, PlaceError};
use super::mirrors::Mirrors;
use super::origin::{Download, Place};
use super::partial::Partial;
use super::progress::DownloadProgress;
use super::schedule::{self, PARALLEL_DOWNLOADS};
use super::transfer::{Http, Transfer};
use crate::cache::Store;
use crate::model::Sha256;
use crate::util::{Address, report};

/// The limit for a download whose size no pin gives.
const MAX_UNPINNED_BYTES: u64 = 32 << 30;
const MAX_LIST_BYTES: u64 = 1 << 20;

/// Called from any thread with verified files: first with all that are on disk, then with each download. An
/// error stops the downloads.
pub type OnFiles<'a> = &'a (dyn Fn(&[Checked]) -> Result<()> + Sync);

pub struct Fetcher {
    pub store: Arc<Store>,
    offline: bool,
    pub mirrors: Mirrors,
    http: Http,
}

impl Fetcher {
    pub fn new(store: Arc<Store>, offline: bool, mirrors: &[Address]) -> Result<Self> {
        Ok(Self { store, offline, mirrors: Mirrors::parse(mirrors)?, http: Http::new()? })
    }

    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// The path of each file, in the same order, verified against its SHA-256.
    pub fn fetch(&self, downloads: &[Download]) -> Result<Vec<PathBuf>> {
        self.fetch_with_callback(downloads, 0, &|_| Ok(()))
    }

    /// Like `fetch`, but first checks that the cache has space for the downloads plus `more_bytes`.
    pub fn fetch_with_callback(
        &self,
        downloads: &[Download],
        more_bytes: u64,
        on_files: OnFiles,
    ) -> Result<Vec<PathBuf>> {
        if let Some(download) = downloads.iter().find(|download| download.pin.sha256.is_none()) {
            bail!("{} has no SHA-256 in the lock; record one with `cudaimg lock`", download.name());
        }
        let files = self.obtain(downloads, more_bytes, on_files)?;
        Ok(files.into_iter().map(|file| file.path).collect())
    }

    /// Like `fetch`, for pins that may have only an MD5, or no checksum.
    pub fn fetch_unpinned(&self, downloads: &[Download]) -> Result<Vec<Checked>> {
        self.obtain(downloads, 0, &|_| Ok(()))
    }

    /// The verified file, if the cache or a mirror has it. The download must have no place of its own.
    pub fn existing(&self, download: &Download) -> Result<Option<PathBuf>> {
        let from_server = || self.download(download, &DownloadProgress::hidden());
        match self.on_disk(download)?.map_or_else(from_server, Ok) {
            Err(error) if error.is::<NotFound>() => Ok(None),
            file => Ok(Some(file?.path)),
        }
    }

    fn obtain(&self, downloads: &[Download], more_bytes: u64, on_files: OnFiles) -> Result<Vec<Checked>> {
        let key = |download: &Download| (download.pin.file.clone(), download.pin.sha256);
        let unique = downloads.iter().unique_by(|download| key(download)).collect_vec();
        let largest_first = unique.iter().sorted_by_key(|download| Reverse(download.pin.size));
        let on_disk = largest_first
            .par_bridge()
            .map(|download| Ok(self.on_disk(download)?.map(|file| (key(download), file))));
        let mut files: HashMap<_, _> = on_disk.filter_map(Result::transpose).collect::<Result<_>>()?;
        let missing = unique.into_iter().filter(|download| !files.contains_key(&key(download))).collect_vec();
        if self.offline && self.mirrors.servers.is_empty() && !missing.is_empty() {
            return Err(Missing::of(missing).into());
        }
        self.require_space(&missing, more_bytes)?;
        on_files(&files.values().cloned().collect_vec())?;
        let downloaded = self.download_all(&missing, on_files)?;
        files.extend(downloaded.into_iter().map(|(download, file)| (key(download), file)));
        Ok(downloads.iter().map(|download| files[&key(download)].clone()).collect())
    }

    fn require_space(&self, missing: &[&Download], more_bytes: u64) -> Result<()> {
        let left = |download: &&Download| {
            download.pin.size.unwrap_or(0).saturating_sub(Partial::bytes_of(&self.store, download))
        };
        // pip briefly keeps a second copy of a wheel, which fits in the space reserved for its layer.
        let pip_copy = missing.iter().filter(|download| download.origin.needs_second_copy()).map(left).max();
        let extra = pip_copy.unwrap_or(0).max(more_bytes);
        let needed = missing.iter().map(left).fold(extra, u64::saturating_add);
        disk_space::require(self.store.root(), needed, "--cache-dir")
    }

    /// The first local copy: from `--from`, the cache or a mirror folder.
    fn on_disk(&self, download: &Download) -> Result<Option<Checked>> {
        let in_place = |path: &Path| check(download, path, None, &path.display().to_string());
        if let Some(path) = &download.given {
            return in_place(path).map(Some);
        }
        if let Some(file) = self.cached(download) {
            return Ok(Some(file));
        }
        self.mirrors.file_of(download).as_deref().map(in_place).transpose()
    }

    pub(super) fn cached(&self, download: &Download) -> Option<Checked> {
        let path = self.store.blob_path(download.pin.sha256?);
        let (sha256, size) = Sha256::of_file(&path).ok()?;
        if Some(sha256) != download.pin.sha256 {
            report::warn(format_args!("the cached copy of {} is damaged; getting it again", download.name()));
            // Removal fails in a read-only cache, but a mirror folder may still supply the file.
            let _ = std::fs::remove_file(path);
            return None;
        }
        Some(Checked { path, sha256, size })
    }

    fn download_all<'a>(
        &self,
        downloads: &[&'a Download],
        on_files: OnFiles,
    ) -> Result<Vec<(&'a Download, Checked)>> {
        if downloads.is_empty() {
            return Ok(Vec::new());
        }
        let total = DownloadProgress::total(downloads.iter().map(|download| download.pin.size));
        let failed = AtomicBool::new(false);
        let download_one = |download: &'a Download| {
            let outcome = self
                .download(download, &DownloadProgress::within(&total, download.name(), download.pin.size))
                .and_then(|file| on_files(std::slice::from_ref(&file)).map(|()| file));
            // Offline, continue after a missing file, so that all missing files can be listed.
            let is_fatal = outcome.as_ref().is_err_and(|error| !(self.offline && error.is::<NotFound>()));
            failed.fetch_or(is_fatal, Ordering::Relaxed);
            (download, outcome)
        };
        let outcomes = schedule::run(downloads, |download| {
            (!failed.load(Ordering::Relaxed)).then(|| download_one(download))
        });
        let mut outcomes = outcomes.into_iter().flatten().collect_vec();
        outcomes.sort_by_key(|&(download, _)| (Reverse(download.pin.size), download.name()));

        let (mut files, mut absent) = (Vec::new(), Vec::new());
        for (download, outcome) in outcomes {
            match outcome {
                Ok(file) => files.push((download, file)),
                Err(error) => match error.downcast::<NotFound>()? {
                    failures if self.offline => absent.push((download, failures)),
                    failures => return Err(failures.explain(download)),
                },
            }
        }
        match absent.first() {
            Some((first, failures)) => {
                report::note(format_args!("{}: {failures}", first.name()));
                Err(Missing::of(absent.iter().map(|(download, _)| *download)).into())
            }
            None => Ok(files),
        }
    }

    /// Tries each place in turn. Fails with `NotFound` if none has the file.
    pub(super) fn download(&self, download: &Download, progress: &DownloadProgress) -> Result<Checked> {
        let partial = Partial::lock(&self.store, download)?;
        // Another build may have downloaded the file while this one waited for the lock.
        if let Some(file) = self.cached(download) {
            return Ok(file);
        }
        let max_bytes = download.pin.size.unwrap_or(MAX_UNPINNED_BYTES);
        let mut failures = NotFound::default();
        let places = self.mirrors.places(download, self.offline)?;
        for (number, place) in (1..).zip(&places) {
            let is_last_resort = number == places.len();
            let transfer =
                Transfer { max_bytes, is_last_resort, partial: &partial, store: &self.store, progress };
            // Without a checksum, damage in the bytes from an earlier try would go unnoticed.
            if download.pin.sha256.is_none() && download.pin.md5.is_none() {
                self.store.writing(partial.clear())?;
            }
            let resumed = partial.len() > 0;
            let is_mismatch = |error: &Error| matches!(error.downcast_ref(), Some(PlaceError::Mismatch(_)));
            let mut outcome = self.checked_copy(download, place, &transfer);
            // The damage may be in the part that was resumed, so start again from zero.
            if resumed && outcome.as_ref().is_err_and(is_mismatch) {
                outcome = self.checked_copy(download, place, &transfer);
            }
            if outcome.as_ref().is_err_and(is_mismatch)
                && !download.origin.is_index()
                && !place.tolerates_mismatch()
            {
                return outcome;
            }
            if let Some(file) = failures.record(place, outcome)? {
                progress.set(file.size);
                return self.keep(file);
            }
        }
        Err(failures.into())
    }

    fn checked_copy(&self, download: &Download, place: &Place, transfer: &Transfer) -> Result<Checked> {
        let file = self.copy(place, transfer)?;
        let checked =
            if matches!(place, Place::Http(_)) && !download.origin.may_be_markup() && is_web_page(&file)? {
                Err(PlaceError::Absent(anyhow!("its answer is a web page")))
            } else {
                let hashed =
                    (file == transfer.partial.path()).then(|| transfer.partial.take_hash()).flatten();
                check(download, &file, hashed, &place.to_string()).map_err(PlaceError::Mismatch)
            };
        if checked.is_err() || file != transfer.partial.path() {
            self.store.writing(transfer.partial.clear())?;
        }
        Ok(checked?)
    }

    /// Downloads the file from one place, without checking it.
    pub(super) fn copy(&self, place: &Place, transfer: &Transfer) -> Result<PathBuf> {
        let Transfer { partial, progress, .. } = transfer;
        let folder = || self.store.writing(partial.client_folder());
        match place {
            Place::Mirror(url) | Place::Http(url) => {
                self.http.download(url, transfer)?;
                Ok(partial.path().to_owned())
            }
            Place::Client(client) => {
                Ok(client.download(&folder()?, progress).map_err(PlaceError::Unavailable)?)
            }
            Place::Lookup(lookup) => {
                let url = lookup.address(&folder()?).map_err(PlaceError::Unavailable)?;
                self.copy(&Place::Http(url), transfer)
            }
            Place::ListedAt(url, read_address) => {
                self.store.writing(partial.clear())?;
                let listed = self.http.download(url, &Transfer { max_bytes: MAX_LIST_BYTES, ..*transfer });
                let list = listed.and_then(|()| Ok(fs_err::read(partial.path())?));
                self.store.writing(partial.clear())?;
                self.copy(&Place::Http(read_address(&list?).map_err(PlaceError::Absent)?), transfer)
            }
        }
    }

    /// Moves a file into the cache.
    pub fn keep(&self, file: Checked) -> Result<Checked> {
        let path = self.store.blob_path(file.sha256);
        self.store.writing(fs_err::rename(&file.path, &path))?;
        Ok(Checked { path, ..file })
    }
}

/// Maps `items` through network-bound `work`, a few at a time, and keeps their order.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Result<Vec<R>> {
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(items.len().clamp(1, PARALLEL_DOWNLOADS)).build()?;
    Ok(pool.install(|| items.par_iter().with_max_len(1).map(&work).collect()))
}
