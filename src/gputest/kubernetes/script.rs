//! Writes the shell script that runs the samples in a pod, and parses its log.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use crate::gputest::samples::Sample;
use crate::gputest::suite::{command_of, folder_of};
use crate::util::text;

/// `timeout` exits with 124 after SIGTERM, and with 137 after SIGKILL.
const TIMED_OUT: [i64; 2] = [124, 137];
/// `/proc/uptime` counts hundredths of a second.
const CLOCK_STEP: Duration = Duration::from_millis(20);

pub struct Script<'a> {
    pub samples: Vec<&'a Sample>,
    /// The limit applies to each sample.
    pub time_limit: Duration,
    /// The mark starts the script's own log lines. No sample prints it.
    pub mark: &'a str,
}

#[derive(Debug, PartialEq)]
pub struct SampleRun {
    /// The status is `None` if the sample ran out of time.
    pub status: Option<i64>,
    pub took: Duration,
    pub output: String,
}

impl Script<'_> {
    /// `preloaded` holds the name and content of each library to preload.
    pub fn command(&self, preloaded: &[(String, Vec<u8>)]) -> Vec<String> {
        let preload = |(name, content): &(String, Vec<u8>)| {
            format!("preload {name} '{}'\n", content.iter().map(|byte| format!("\\{byte:o}")).join(""))
        };
        let call = |(number, sample): (usize, &&Sample)| {
            let words = [vec![folder_of(sample)], command_of(sample)].concat();
            format!("sample {number} {}\n", words.iter().map(text::quoted).join(" "))
        };
        let calls = preloaded.iter().map(preload).chain(self.samples.iter().enumerate().map(call)).join("");
        let script = format!("{}{calls}", include_str!("script.sh"));
        let seconds = self.time_limit.as_secs().to_string();
        ["/bin/sh", "-c", &script, "sh", self.mark, &seconds].map(String::from).into()
    }

    pub fn total_limit(&self) -> Duration {
        (self.time_limit + Duration::from_secs(10)) * self.samples.len() as u32
    }

    /// Whether the node gave the pod no device of NVIDIA's.
    pub fn saw_no_device(&self, log: &str) -> bool {
        log.contains(&format!("{} no device\n", self.mark))
    }

    /// Returns the samples that ended, by name.
    pub fn read(&self, log: &str) -> BTreeMap<&str, SampleRun> {
        let ended = |part: &str| {
            let (output, last_line) = part.split_once(&format!("\n{} end ", self.mark))?;
            let (number, status, began, ended) = last_line.lines().next()?.split(' ').collect_tuple()?;
            let took = ended.parse::<f64>().ok()? - began.parse::<f64>().ok()?;
            let (status, took) = (status.parse().ok()?, Duration::try_from_secs_f64(took).ok()?);
            let in_time = !TIMED_OUT.contains(&status) || took + CLOCK_STEP < self.time_limit;
            let name = self.samples.get(number.parse::<usize>().ok()?)?.name.as_str();
            Some((name, SampleRun { status: in_time.then_some(status), took, output: output.to_owned() }))
        };
        log.split(&format!("{} begin\n", self.mark)).filter_map(ended).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> [Sample; 2] {
        ["a", "b"].map(Sample::of_framework)
    }

    fn script(samples: &[Sample]) -> Script<'_> {
        Script { samples: samples.iter().collect(), time_limit: Duration::from_secs(5), mark: "MARK" }
    }

    const LOG: &str =
        "MARK begin\nhi\n\nMARK end 0 124 1.00 1.50\nMARK begin\nno newline\nMARK end 1 124 2.00 7.00\n";

    #[test]
    fn a_status_of_124_is_a_timeout_only_at_the_limit() {
        let samples = samples();
        let script = script(&samples);
        let ended = script.read(LOG);
        let expected =
            SampleRun { status: Some(124), took: Duration::from_millis(500), output: "hi\n".into() };
        assert_eq!(ended["a"], expected);
        assert_eq!((ended["b"].status, ended["b"].output.as_str()), (None, "no newline"));
    }

    #[test]
    fn a_damaged_log_gives_no_more_than_the_whole_one() {
        let (samples, mut random) = (samples(), fastrand::Rng::with_seed(17));
        let script = script(&samples);
        for _ in 0..2000 {
            let mut log = LOG.to_owned();
            let (from, other) = (random.usize(..LOG.len()), ["", "-", "9e999", "NaN", "\n", "é"]);
            log.replace_range(from..random.usize(from..=LOG.len()), other[random.usize(..other.len())]);
            assert!(script.read(&log).values().all(|ended| !ended.output.contains("MARK begin\n")), "{log}");
        }
        assert_eq!(script.read(&LOG[..LOG.len() - 20]).into_keys().collect_vec(), ["a"]);
    }
}
