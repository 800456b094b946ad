//! Runs each task as soon as its downloads are verified, while other downloads continue.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::model::Sha256;
use crate::net::{Checked, Download, Fetcher};
use crate::util::locked;

/// Each task holds some megabytes and keeps three threads busy. More would only wait for the longest.
const MAX_TASKS: usize = 8;

pub struct Task<'a> {
    pub downloads: Vec<Download>,
    /// The number of leading downloads that must arrive before the task starts.
    pub needed_first: usize,
    pub cost_per_byte: u64,
    pub work: Work<'a>,
}

type Work<'a> = Box<dyn FnOnce(&Arrivals) -> Result<()> + Send + 'a>;

impl Task<'_> {
    fn cost(&self) -> u64 {
        // An installed toolkit has no download, and a runfile may have no size. Both are the largest inputs.
        let sizes = self.downloads.iter().map(|download| download.pin.size.unwrap_or(u64::MAX));
        sizes.reduce(u64::saturating_add).unwrap_or(u64::MAX).saturating_mul(self.cost_per_byte)
    }
}

/// Each download's path once it is verified, or `None` once it has failed.
pub struct Arrivals(HashMap<Option<Sha256>, OnceLock<Option<PathBuf>>>);

impl Arrivals {
    /// Returns `None` if a download has failed, which `run` reports.
    pub fn wait_for(&self, downloads: &[Download]) -> Option<Vec<PathBuf>> {
        downloads.iter().map(|download| self.0[&download.pin.sha256].wait().clone()).collect()
    }

    fn has(&self, download: &Download) -> bool {
        self.0[&download.pin.sha256].get().is_some()
    }
}

/// After a failure no other task or download starts.
pub fn run(fetcher: &Fetcher, mut tasks: Vec<Task>) -> Result<()> {
    // The longest task starts first, since it alone bounds the time on a large machine.
    tasks.sort_by_key(|task| Reverse(task.cost()));
    let downloads = tasks.iter().flat_map(|task| task.downloads.clone()).collect_vec();
    let arrivals =
        Arrivals(downloads.iter().map(|download| (download.pin.sha256, OnceLock::new())).collect());
    // A layer is about as large as the download that it comes from.
    let distinct = downloads.iter().map(|download| &download.pin).unique_by(|pin| pin.sha256);
    let layer_bytes = distinct.filter_map(|pin| pin.size).fold(0, u64::saturating_add);
    let workers = tasks.len().min(rayon::current_num_threads()).min(MAX_TASKS);
    let (waiting, failed) = (Mutex::new(tasks), AtomicBool::new(false));
    let (start, ready) = crossbeam_channel::unbounded::<Task>();

    let worker = || {
        let mut tasks = ready.iter().take_while(|_| !failed.load(Ordering::Relaxed));
        let result = tasks.try_for_each(|task| (task.work)(&arrivals));
        result.inspect_err(|_| failed.store(true, Ordering::Relaxed))
    };
    // The workers are plain threads, because rayon could hand a waiting task another task's blocking wait.
    thread::scope(|scope| {
        let workers = (0..workers).map(|_| scope.spawn(worker)).collect_vec();
        let fetched = fetcher.fetch_with_callback(&downloads, layer_bytes, &|files: &[Checked]| {
            ensure!(!failed.load(Ordering::Relaxed), "a layer could not be made");
            let mut waiting = locked(&waiting);
            for file in files {
                arrivals.0[&Some(file.sha256)].get_or_init(|| Some(file.path.clone()));
            }
            let can_start =
                |task: &mut Task| task.downloads[..task.needed_first].iter().all(|file| arrivals.has(file));
            waiting.extract_if(.., can_start).for_each(|task| drop(start.send(task)));
            Ok(())
        });
        failed.fetch_or(fetched.is_err(), Ordering::Relaxed);
        for file in arrivals.0.values() {
            file.get_or_init(|| None);
        }
        drop(start);
        for worker in workers {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        fetched.map(drop)
    })
}
