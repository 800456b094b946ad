//! What a signal does while jobs exist: it is passed on, or it removes them and ends the program.

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::util::locked;

/// A container or process that must not outlive this program.
pub trait Signalled: Send + Sync + 'static {
    /// `SIGWINCH` says that this process's terminal has another size.
    fn signal(&self, signal: i32);

    /// Ends the job, and removes what it leaves. A second call does no harm.
    fn remove(&self);
}

/// A job that is removed when it is dropped, or when a signal ends the program.
pub struct Tracked<T: Signalled>(Arc<T>);

struct Live {
    watching: bool,
    jobs: Vec<Arc<dyn Signalled>>,
    /// The job that stands in for this process, and gets its signals.
    foreground: Option<Arc<dyn Signalled>>,
}

static LIVE: Mutex<Live> = Mutex::new(Live { watching: false, jobs: Vec::new(), foreground: None });

impl<T: Signalled> Tracked<T> {
    /// A signal waits until `create` is done, so nothing is left behind.
    pub fn new(create: impl FnOnce() -> Result<T>) -> Result<Self> {
        let mut live = locked(&LIVE);
        if !live.watching {
            let mut signals = Signals::new(passed_on())?;
            thread::spawn(move || signals.forever().for_each(handle));
            live.watching = true;
        }
        let job = Arc::new(create()?);
        live.jobs.push(job.clone());
        Ok(Self(job))
    }

    /// Passes this process's signals to the job from now on.
    pub fn take_signals(&self) {
        locked(&LIVE).foreground = Some(self.0.clone());
    }
}

impl<T: Signalled> Deref for Tracked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Never returns once a signal is ending the program, so a killed job gives no result.
impl<T: Signalled> Drop for Tracked<T> {
    fn drop(&mut self) {
        self.0.remove();
        let is_this = |job: &Arc<dyn Signalled>| std::ptr::addr_eq(Arc::as_ptr(job), Arc::as_ptr(&self.0));
        let mut live = locked(&LIVE);
        live.jobs.retain(|job| !is_this(job));
        live.foreground.take_if(|job| is_this(job));
    }
}

/// Runs `clean_up` if a signal ends the program, once the jobs that come later are removed.
pub fn on_fatal_signal(clean_up: impl Fn() + Send + Sync + 'static) -> Result<()> {
    struct Hook<F>(F);
    impl<F: Fn() + Send + Sync + 'static> Signalled for Hook<F> {
        fn signal(&self, _: i32) {}

        fn remove(&self) {
            self.0()
        }
    }
    Tracked::new(|| Ok(Hook(clean_up))).map(std::mem::forget)
}

fn handle(signal: i32) {
    let live = locked(&LIVE);
    match &live.foreground {
        Some(job) => job.signal(signal),
        None if signal == SIGWINCH => {}
        None => {
            // A job may be using what was made before it.
            live.jobs.iter().rev().for_each(|job| job.remove());
            let _ = emulate_default_handler(signal);
        }
    }
}

/// The signals that a job gets, but for those that the caller has turned off, as `nohup` does.
pub fn passed_on() -> Vec<i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let all = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];
    all.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0).collect()
}
