use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

use crate::util::serde_as_text;

/// Dotted numbers: a toolkit, driver, gcc or compute capability. `9.1` equals `9.1.0`.
#[derive(Clone, Debug, schemars::JsonSchema)]
#[schemars(with = "VersionSchema")]
pub struct Version {
    numbers: Vec<u32>,
    /// The text is kept for the leading zeros of drivers such as `450.80.02`.
    text: String,
}

/// A version, with or without quotes.
#[derive(schemars::JsonSchema)]
#[schemars(untagged, rename = "Version")]
#[expect(dead_code, reason = "only describes the JSON Schema")]
pub(super) enum VersionSchema {
    Quoted(String),
    Bare(f64),
}

serde_as_text!(Version);

impl Version {
    pub fn major(&self) -> u32 {
        self.number(0)
    }

    pub fn minor(&self) -> u32 {
        self.number(1)
    }

    /// `9.1` for `9.1.85`.
    pub fn series(&self) -> String {
        format!("{}.{}", self.major(), self.minor())
    }

    /// Whether this is `prefix`, or one of its updates.
    pub fn starts_with(&self, prefix: &Self) -> bool {
        prefix.numbers.iter().enumerate().all(|(position, &number)| self.number(position) == number)
    }

    /// Whether this is at most `max`, or one of its updates: 12.2 is within 12.
    pub fn is_within(&self, max: &Self) -> bool {
        self <= max || self.starts_with(max)
    }

    /// CUDA's own form of the series: 9020 for 9.2.
    pub fn as_cuda_number(&self) -> u32 {
        self.major() * 1000 + self.minor() * 10
    }

    pub(super) fn number(&self, position: usize) -> u32 {
        self.numbers.get(position).copied().unwrap_or(0)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let length = self.numbers.len().max(other.numbers.len());
        (0..length).map(|index| self.number(index)).cmp((0..length).map(|index| other.number(index)))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl FromStr for Version {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split('.').map(|number| number.parse().ok()).collect::<Option<_>>();
        let numbers = numbers.with_context(|| format!("{text:?} is not a version such as 9.1"))?;
        Ok(Self { numbers, text: text.to_owned() })
    }
}
