use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use rayon::prelude::*;

use super::check::{Checked, check, is_web_page};
use super::errors::{Miss, Missing, NotFound};
use super::lanes::{self, AT_ONCE};
use super::mirrors::Mirrors;
use super::origin::{Download, Place};
use super::partial::Partial;
use super::progress::DownloadProgress;
use super::room;
use super::transfer::{Http, Transfer};
use crate::model::{Address, Sha256, report};
use crate::store::Store;

/// The limit for a download whose size no pin gives.
const MAX_UNPINNED_BYTES: u64 = 32 << 30;

/// Hears of files as soon as they are checked, from any thread: first of all that are on disk, unless one
/// of the others is sure not to come, and then of each download. Its error stops the downloads.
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

    pub fn mirror_folders(&self) -> &[PathBuf] {
        &self.mirrors.folders
    }

    /// Where each file lies, in the same order. Every one has just been checked against its SHA-256.
    pub fn fetch(&self, downloads: &[Download]) -> Result<Vec<PathBuf>> {
        self.fetch_telling(downloads, 0, &|_| Ok(()))
    }

    /// As `fetch`, but nothing starts unless the cache has room for the downloads and `more_bytes`.
    pub fn fetch_telling(
        &self,
        downloads: &[Download],
        more_bytes: u64,
        on_files: OnFiles,
    ) -> Result<Vec<PathBuf>> {
        if let Some(download) = downloads.iter().find(|download| download.pin.sha256.is_none()) {
            bail!("{} has no SHA-256 in the lock; record one with `cudaimg lock`", download.name());
        }
        Ok(self.obtain_telling(downloads, more_bytes, on_files)?.into_iter().map(|file| file.path).collect())
    }

    /// As `fetch`, for pins that may have only an MD5, or no checksum at all.
    pub fn obtain(&self, downloads: &[Download]) -> Result<Vec<Checked>> {
        self.obtain_telling(downloads, 0, &|_| Ok(()))
    }

    fn obtain_telling(
        &self,
        downloads: &[Download],
        more_bytes: u64,
        on_files: OnFiles,
    ) -> Result<Vec<Checked>> {
        let key = |download: &Download| (download.pin.file.clone(), download.pin.sha256);
        let unique = downloads.iter().unique_by(|download| key(download)).collect_vec();
        let largest_first = unique.iter().sorted_by_key(|download| Reverse(download.pin.size));
        let on_disk = largest_first.par_bridge().map(|it| Ok(self.on_disk(it)?.map(|file| (key(it), file))));
        let mut files: HashMap<_, _> = on_disk.filter_map(Result::transpose).collect::<Result<_>>()?;
        let missing = unique.into_iter().filter(|download| !files.contains_key(&key(download))).collect_vec();
        if self.offline && self.mirrors.servers.is_empty() && !missing.is_empty() {
            return Err(Missing::of(missing).into());
        }
        self.ensure_room(&missing, more_bytes)?;
        on_files(&files.values().cloned().collect_vec())?;
        files.extend(
            self.download_all(&missing, on_files)?.into_iter().map(|(download, file)| (key(download), file)),
        );
        Ok(downloads.iter().map(|download| files[&key(download)].clone()).collect())
    }

    fn ensure_room(&self, missing: &[&Download], more_bytes: u64) -> Result<()> {
        let left = |d: &&Download| d.pin.size.unwrap_or(0).saturating_sub(Partial::bytes_of(&self.store, d));
        // pip holds a wheel twice for a moment, in the room that its layer takes later.
        let pip_copy = missing.iter().filter(|download| download.origin.is_copied()).map(left).max();
        let beside = pip_copy.unwrap_or(0).max(more_bytes);
        room::ensure(
            self.store.root(),
            missing.iter().map(left).fold(beside, u64::saturating_add),
            "--cache-dir",
        )
    }

    /// The copy that `--from` gave, else the cache's, else a mirror folder's.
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
            // A read-only cache keeps it, and a mirror folder may still stand in.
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
        let one = |download: &'a Download| {
            let outcome = self
                .download(download, &DownloadProgress::within(&total, download.name(), download.pin.size))
                .and_then(|file| on_files(std::slice::from_ref(&file)).map(|()| file));
            // Offline, the search goes on, so that all that is missing can be listed.
            let is_fatal = outcome.as_ref().is_err_and(|error| !(self.offline && error.is::<NotFound>()));
            failed.fetch_or(is_fatal, Ordering::Relaxed);
            (download, outcome)
        };
        let outcomes =
            lanes::run(downloads, |download| (!failed.load(Ordering::Relaxed)).then(|| one(download)));
        let outcomes =
            outcomes.into_iter().flatten().sorted_by_key(|(it, _)| (Reverse(it.pin.size), it.name()));

        let (mut files, mut absent) = (Vec::new(), Vec::new());
        for (download, outcome) in outcomes {
            match outcome {
                Ok(file) => files.push((download, file)),
                Err(error) => match error.downcast::<NotFound>()? {
                    answers if self.offline => absent.push((download, answers)),
                    answers => return Err(answers.explain(download)),
                },
            }
        }
        match absent.first() {
            Some((first, answers)) => {
                report::note(format_args!("{}: {answers}", first.name()));
                Err(Missing::of(absent.iter().map(|(download, _)| *download)).into())
            }
            None => Ok(files),
        }
    }

    /// Asks each place in turn. Fails with `Absent` if none has the file.
    pub(super) fn download(&self, download: &Download, meter: &DownloadProgress) -> Result<Checked> {
        let partial = Partial::claim(&self.store, download)?;
        // Another build may have held the claim.
        if let Some(file) = self.cached(download) {
            return Ok(file);
        }
        let max_bytes = download.pin.size.unwrap_or(MAX_UNPINNED_BYTES);
        let mut answers = NotFound::default();
        let places = self.mirrors.places(download, self.offline)?;
        for (number, place) in (1..).zip(&places) {
            let is_last_resort = number == places.len();
            let transfer =
                Transfer { max_bytes, is_last_resort, partial: &partial, store: &self.store, meter };
            // Bytes left by another run or place may be the damaged ones; with no checksum, nothing would tell.
            if download.pin.sha256.is_none() && download.pin.md5.is_none() {
                self.store.writing(partial.clear())?;
            }
            let resumed = partial.len() > 0;
            let outcome = match self.checked_copy(download, place, &transfer)? {
                Err(Miss::Wrong(_)) if resumed => self.checked_copy(download, place, &transfer)?,
                outcome => outcome,
            };
            let may_differ = download.origin.is_index() || place.may_differ();
            match outcome {
                Ok(file) => {
                    answers.warn_of_wrong_bytes();
                    meter.set(file.size);
                    return self.keep(file);
                }
                Err(Miss::Wrong(error)) if !may_differ => return Err(error),
                Err(miss) => answers.0.push((place.to_string(), miss)),
            }
        }
        Err(answers.into())
    }

    fn checked_copy(
        &self,
        download: &Download,
        place: &Place,
        transfer: &Transfer,
    ) -> Result<Result<Checked, Miss>> {
        let file = match self.copy(place, transfer)? {
            Ok(file) => file,
            Err(miss) => return Ok(Err(miss)),
        };
        let checked = if matches!(place, Place::Http(_)) && is_web_page(&file)? {
            Err(Miss::Gone(anyhow!("its answer is a web page")))
        } else {
            let hashed = (file == transfer.partial.path()).then(|| transfer.partial.take_hash()).flatten();
            check(download, &file, hashed, &place.to_string()).map_err(Miss::Wrong)
        };
        if checked.is_err() || file != transfer.partial.path() {
            self.store.writing(transfer.partial.clear())?;
        }
        Ok(checked)
    }

    /// The unchecked copy, or what the place answered instead.
    pub(super) fn copy(&self, place: &Place, transfer: &Transfer) -> Result<Result<PathBuf, Miss>> {
        let Transfer { partial, meter, .. } = transfer;
        let folder = || self.store.writing(partial.client_folder());
        Ok(match place {
            Place::Mirror(url) | Place::Http(url) => {
                self.http.download(url, transfer)?.map(|()| partial.path().to_owned())
            }
            Place::Client(client) => client.download(&folder()?, meter).map_err(Miss::Failed),
            Place::Lookup(lookup) => match lookup.address(&folder()?) {
                Ok(url) => self.copy(&Place::Http(url), transfer)?,
                Err(error) => Err(Miss::Failed(error)),
            },
        })
    }

    /// Moves a file into the cache.
    pub fn keep(&self, file: Checked) -> Result<Checked> {
        let path = self.store.blob_path(file.sha256);
        self.store.writing(fs_err::rename(&file.path, &path))?;
        Ok(Checked { path, ..file })
    }
}

/// Does work that waits on the network, a few items at once, starting them in order.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Result<Vec<R>> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(items.len().clamp(1, AT_ONCE)).build()?;
    let numbered = items.iter().enumerate().par_bridge().map(|(number, item)| (number, work(item)));
    let results = pool.install(|| numbered.collect::<Vec<_>>());
    Ok(results.into_iter().sorted_by_key(|(number, _)| *number).map(|(_, result)| result).collect())
}
