//! GPU architectures as nvcc names them.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::version::{Version, VersionSchema};
use crate::util::serde_as_text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, schemars::JsonSchema)]
#[schemars(with = "VersionSchema")]
pub struct Arch {
    pub capability: Version,
    /// The suffix is the `a` of `sm_90a`.
    suffix: String,
}

serde_as_text!(Arch);

impl Arch {
    /// Returns `90` for `sm_90`.
    pub fn number(&self) -> String {
        format!("{}{}{}", self.capability.major(), self.capability.minor(), self.suffix)
    }

    /// Returns `9.0a` for `sm_90a`.
    pub fn dotted(&self) -> String {
        format!("{}{}", self.capability.series(), self.suffix)
    }

    /// Returns the flags for machine code and PTX of each architecture, in a form that every nvcc accepts.
    pub fn flags(architectures: &[Self]) -> String {
        architectures.iter().flat_map(|arch| [arch.machine_code_flag(), arch.ptx_flag()]).join(" ")
    }

    pub fn machine_code_flag(&self) -> String {
        format!("-gencode arch={},code={self}", self.ptx_target())
    }

    pub fn ptx_flag(&self) -> String {
        format!("-gencode arch={0},code={0}", self.ptx_target())
    }

    /// sm_21 is the only architecture with no PTX target of its own.
    fn ptx_target(&self) -> String {
        let number = self.number();
        format!("compute_{}", if number == "21" { "20" } else { &number })
    }
}

impl From<Version> for Arch {
    fn from(capability: Version) -> Self {
        Self { capability, suffix: String::new() }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sm_{}", self.number())
    }
}

impl FromStr for Arch {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let text = text.strip_prefix("sm_").or(text.strip_prefix("compute_")).unwrap_or(&text);
        let digits = text.strip_suffix(['a', 'f']).unwrap_or(text);
        let number = match digits.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}").parse::<u16>(),
            _ => digits.parse(),
        };
        let number = number.ok().filter(|number| *number >= 10).context("expected 90, 9.0 or sm_90")?;
        let capability = format!("{}.{}", number / 10, number % 10).parse()?;
        Ok(Self { capability, suffix: text[digits.len()..].to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_spelling_is_read() {
        for (text, name) in [("90", "sm_90"), ("8.6", "sm_86"), ("SM_90a", "sm_90a"), ("12.0", "sm_120")] {
            assert_eq!(text.parse::<Arch>().unwrap().to_string(), name);
        }
        assert_eq!("100".parse::<Arch>().unwrap().capability.major(), 10);
        for text in ["", "9", "8.10", "hopper", "90; rm"] {
            assert!(text.parse::<Arch>().is_err(), "{text}");
        }
    }

    #[test]
    fn sm_21_takes_the_ptx_of_20() {
        let flags = Arch::flags(&["21".parse().unwrap()]);
        assert_eq!(flags, "-gencode arch=compute_20,code=sm_21 -gencode arch=compute_20,code=compute_20");
    }
}
