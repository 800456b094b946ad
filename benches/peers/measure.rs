//! Times shell commands, each run in an empty folder with an empty cache.

use std::mem::MaybeUninit;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// All that has passed the benchmark's own servers, in both directions.
pub static BYTES_MOVED: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub struct Way {
    name: String,
    programs: &'static [&'static str],
    before: String,
    timed: String,
    clean_up: String,
}

/// Of the processes that a command starts; a daemon does not count.
#[derive(Serialize, Deserialize)]
struct Usage {
    seconds: f64,
    processor_seconds: f64,
    /// The peak of the largest one.
    memory: f64,
}

struct Sample {
    usage: Usage,
    /// By the whole machine, so a daemon's do count.
    written: f64,
    moved: f64,
    image: f64,
}

impl Way {
    pub fn new(name: impl Into<String>, timed: impl Into<String>) -> Self {
        Self { name: name.into(), timed: timed.into(), ..Self::default() }
    }

    pub fn needing(self, programs: &'static [&'static str]) -> Self {
        Self { programs, ..self }
    }

    pub fn after(self, before: impl Into<String>) -> Self {
        Self { before: before.into(), ..self }
    }

    pub fn then(self, clean_up: impl Into<String>) -> Self {
        Self { clean_up: clean_up.into(), ..self }
    }

    fn sample(&self) -> Result<Sample> {
        let step = |script: &str| shell(&format!("cd run; export CUDAIMG_CACHE=$PWD/cache\n{script}"));
        remove("run")?;
        fs_err::create_dir("run")?;
        step(&format!("{}\nsync", self.before))?;
        fs_err::write("run/timed.sh", &self.timed)?;
        let (dirtied, moved) = (bytes_dirtied()?, BYTES_MOVED.load(Ordering::SeqCst));
        let outcome = step(r#"exec "$BENCH" timed"#);
        let (written, moved) = (bytes_dirtied()? - dirtied, BYTES_MOVED.load(Ordering::SeqCst) - moved);
        let cleaned = step(&self.clean_up);
        outcome.and(cleaned)?;
        let usage = serde_json::from_slice(&fs_err::read("run/usage.json")?)?;
        let image = size_of("run/out") + size_of("run/registry");
        remove("run")?;
        Ok(Sample { usage, written, moved: moved as f64, image })
    }
}

/// Runs in a process of its own, since a child's peak memory starts at its parent's.
#[expect(unsafe_code, reason = "getrusage has no safe wrapper")]
pub fn timed() -> Result<()> {
    let started = Instant::now();
    ensure!(Command::new("bash").args(["-e", "timed.sh"]).status()?.success(), "the timed command failed");
    let seconds = started.elapsed().as_secs_f64();
    let mut used = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: it writes one `rusage`, which is all numbers.
    let used = unsafe {
        ensure!(libc::getrusage(libc::RUSAGE_CHILDREN, used.as_mut_ptr()) == 0, "getrusage failed");
        used.assume_init()
    };
    let times = [used.ru_utime, used.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
    let usage =
        Usage { seconds, processor_seconds: times.iter().sum(), memory: used.ru_maxrss as f64 * 1024.0 };
    Ok(fs_err::write("usage.json", serde_json::to_vec(&usage)?)?)
}

/// Runs the ways in turn, `runs` times over, and prints each one's medians beside the first's.
pub fn compare(title: &str, ways: &[Way], runs: usize) -> Result<()> {
    println!("\n### {title}\n");
    let ways = ways.iter().filter(|way| can_run(&way.name, way.programs)).collect_vec();
    let mut samples = ways.iter().map(|_| Vec::new()).collect_vec();
    for _ in 0..runs {
        for (way, samples) in ways.iter().zip(&mut samples) {
            samples.push(way.sample().with_context(|| way.name.clone())?);
        }
    }
    println!(
        "| | Seconds | Range | Ratio | Processor seconds | Memory, MB | Written, MB | Moved, MB | Image, MB |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    let sorted = |samples: &[Sample], of: fn(&Sample) -> f64| {
        samples.iter().map(of).sorted_by(f64::total_cmp).collect_vec()
    };
    let mut first = None;
    for (way, samples) in ways.iter().zip(&samples) {
        let seconds = sorted(samples, |sample| sample.usage.seconds);
        let (middle, least, most) = (seconds[runs / 2], seconds[0], seconds[runs - 1]);
        let median = |of| sorted(samples, of)[runs / 2];
        println!(
            "| {} | {middle:.3} | {least:.2}-{most:.2} | {:.2} | {:.2} | {:.0} | {:.0} | {:.2} | {:.0} |",
            way.name,
            middle / *first.get_or_insert(middle),
            median(|sample| sample.usage.processor_seconds),
            median(|sample| sample.usage.memory) / 1e6,
            median(|sample| sample.written) / 1e6,
            median(|sample| sample.moved) / 1e6,
            median(|sample| sample.image) / 1e6,
        );
    }
    Ok(())
}

/// Says so if not.
pub fn can_run(what: &str, programs: &[&str]) -> bool {
    let absent = programs.iter().filter(|program| !is_on_path(program)).join(", ");
    if !absent.is_empty() {
        println!("Not run, since PATH has no {absent}: {what}.\n");
    }
    absent.is_empty()
}

pub fn is_on_path(program: &str) -> bool {
    shell(&format!("command -v {program}")).is_ok()
}

/// Runs a script with the `cudaimg` under test first on PATH. Its output shows only if it fails.
pub fn shell(script: &str) -> Result<()> {
    let mut bash = Command::new("bash");
    bash.env("PATH", format!("{}/bin:{}", std::env::current_dir()?.display(), std::env::var("PATH")?))
        .env("BENCH", std::env::current_exe()?);
    let output = bash.args(["-ec", script]).output()?;
    ensure!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// An unpacked image may have folders that their owner cannot write to.
pub fn remove(folder: &str) -> Result<()> {
    shell(&format!("rm -rf {folder} || {{ chmod -R u+rwX {folder} && rm -rf {folder}; }}"))
}

fn bytes_dirtied() -> Result<f64> {
    // Some sandboxed kernels have no such counter.
    let counters = fs_err::read_to_string("/proc/vmstat").unwrap_or_default();
    let pages = counters.lines().find_map(|line| line.strip_prefix("nr_dirtied ")).unwrap_or("NaN");
    Ok(pages.parse::<f64>()? * 4096.0)
}

pub fn size_of(folder: &str) -> f64 {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().flat_map(|entry| entry.metadata());
    files.filter(|file| file.is_file()).map(|file| file.len()).sum::<u64>() as f64
}
