//! While jobs exist, a signal is either passed on to a job, or removes all jobs and ends the program.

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
    /// Passes on a signal. `SIGWINCH` means that this process's terminal was resized.
    fn signal(&self, _signal: i32) {}

    /// Ends the job, and removes what it leaves. A second call does no harm.
    fn remove(&self);
}

/// A job that is removed when it is dropped, or when a signal ends the program.
pub struct Tracked<T: Signalled>(Arc<T>);

struct Live {
    watching: bool,
    jobs: Vec<Arc<dyn Signalled>>,
    /// The foreground job gets this process's signals.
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

/// Dropping never returns once a signal is ending the program, so a killed job gives no result.
impl<T: Signalled> Drop for Tracked<T> {
    fn drop(&mut self) {
        self.0.remove();
        let is_this = |job: &Arc<dyn Signalled>| std::ptr::addr_eq(Arc::as_ptr(job), Arc::as_ptr(&self.0));
        let mut live = locked(&LIVE);
        live.jobs.retain(|job| !is_this(job));
        live.foreground.take_if(|job| is_this(job));
    }
}

/// Runs `clean_up` if a signal ends the program, after any jobs started later are removed.
pub fn on_fatal_signal(clean_up: impl Fn() + Send + Sync + 'static) -> Result<()> {
    struct Hook<F>(F);
    impl<F: Fn() + Send + Sync + 'static> Signalled for Hook<F> {
        fn remove(&self) {
            self.0()
        }
    }
    Tracked::new(|| Ok(Hook(clean_up))).map(std::mem::forget)
}

/// Never returns once a signal is ending the program.
pub fn halt_if_ending() {
    drop(locked(&LIVE));
}

fn handle(signal: i32) {
    let live = locked(&LIVE);
    match &live.foreground {
        Some(job) => job.signal(signal),
        None if signal == SIGWINCH => {}
        None => {
            // The newest job goes first, since it may be using an older one.
            live.jobs.iter().rev().for_each(|job| job.remove());
            let _ = emulate_default_handler(signal);
        }
    }
}

/// Lists the signals that are passed on to a job. Signals that the caller ignores, as under `nohup`, are left out.
pub fn passed_on() -> Vec<i32> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let all = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];
    all.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0).collect()
}
