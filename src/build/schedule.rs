//! Runs each job as soon as its downloads are checked, while the others still come.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::model::{Sha256, locked};
use crate::net::{Checked, Download, Fetcher};

/// Each job holds some megabytes and keeps three threads busy. More would only wait for the longest.
const MAX_JOBS: usize = 8;

pub struct Task<J> {
    pub job: J,
    pub downloads: Vec<Download>,
    /// How many of them, from the first on, must be there before it starts.
    pub needed_first: usize,
}

/// Where each download lies, once it is checked; `None` once it is sure never to come.
pub struct Arrivals(HashMap<Option<Sha256>, OnceLock<Option<PathBuf>>>);

impl Arrivals {
    /// `None` if the downloads have failed, which `run` reports.
    pub fn wait_for(&self, downloads: &[Download]) -> Option<Vec<PathBuf>> {
        downloads.iter().map(|download| self.0[&download.pin.sha256].wait().clone()).collect()
    }

    fn has(&self, download: &Download) -> bool {
        self.0[&download.pin.sha256].get().is_some()
    }
}

/// Of the tasks that can start, the earliest in `tasks` does. After a failure no other job or download starts.
pub fn run<J: Send, R: Send>(
    fetcher: &Fetcher,
    tasks: Vec<Task<J>>,
    work: impl Fn(Task<J>, &Arrivals) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let downloads = tasks.iter().flat_map(|task| task.downloads.clone()).collect_vec();
    let arrivals =
        Arrivals(downloads.iter().map(|download| (download.pin.sha256, OnceLock::new())).collect());
    // A layer is about as large as the download that it comes from.
    let layer_bytes = downloads
        .iter()
        .unique_by(|download| download.pin.sha256)
        .filter_map(|download| download.pin.size)
        .fold(0, u64::saturating_add);
    let workers = tasks.len().min(rayon::current_num_threads()).min(MAX_JOBS);
    let (waiting, failed) = (Mutex::new(tasks), AtomicBool::new(false));
    let (start, ready) = crossbeam_channel::unbounded();

    let worker = || {
        let tasks = ready.iter().take_while(|_| !failed.load(Ordering::Relaxed));
        let results: Result<Vec<R>> = tasks.map(|task| work(task, &arrivals)).collect();
        results.inspect_err(|_| failed.store(true, Ordering::Relaxed))
    };
    // Not on rayon's pool, where a job that waits for its own parallel work could be handed another's wait.
    thread::scope(|scope| {
        let workers = (0..workers).map(|_| scope.spawn(worker)).collect_vec();
        let fetched = fetcher.fetch_telling(&downloads, layer_bytes, &|files: &[Checked]| {
            ensure!(!failed.load(Ordering::Relaxed), "a layer could not be made");
            let mut waiting = locked(&waiting);
            for file in files {
                arrivals.0[&Some(file.sha256)].get_or_init(|| Some(file.path.clone()));
            }
            let can_start =
                |task: &mut Task<J>| task.downloads[..task.needed_first].iter().all(|it| arrivals.has(it));
            waiting.extract_if(.., can_start).for_each(|task| drop(start.send(task)));
            Ok(())
        });
        failed.fetch_or(fetched.is_err(), Ordering::Relaxed);
        for file in arrivals.0.values() {
            file.get_or_init(|| None);
        }
        drop(start);
        let results =
            workers.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        let results = results.flatten_ok().collect::<Result<_>>()?;
        fetched.map(|_| results)
    })
}
