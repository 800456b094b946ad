//! Parses a wheel's file name.

use anyhow::{Context, Result, bail, ensure};
use pep508_rs::pep440_rs::Version;
use percent_encoding::percent_decode_str;
use url::Url;

use super::syntax::package_name;

#[derive(Debug)]
pub struct WheelName {
    pub file: String,
    pub name: String,
    pub version: Version,
    /// The leading number of the build tag. Among otherwise equal wheels, the highest wins.
    pub build: u64,
    /// `python`, `abi` and `platform` may each hold several tags, joined by dots.
    pub python: String,
    pub abi: String,
    pub platform: String,
}

impl WheelName {
    pub fn parse(file: &str) -> Result<Self> {
        let read = || {
            let stem = file.strip_suffix(".whl").context("it does not end in .whl")?;
            let is_plain = stem.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+!".contains(c));
            ensure!(is_plain, "it has a sign that no such name has");
            let mut parts: Vec<_> = stem.split('-').collect();
            let build = if parts.len() == 6 { parts.remove(2) } else { "" };
            let [name, version, python, abi, platform] = parts[..] else {
                bail!("it is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl");
            };
            let digits = build.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
            Ok(Self {
                file: file.to_owned(),
                name: package_name(name)?,
                version: version.parse()?,
                build: digits.parse().unwrap_or(0),
                python: python.to_owned(),
                abi: abi.to_owned(),
                platform: platform.to_owned(),
            })
        };
        read().with_context(|| format!("{file:?} is not the name of a wheel"))
    }
}

/// The last part of a URL's path, percent-decoded.
pub fn file_name(url: &Url) -> String {
    percent_decode_str(url.path().rsplit('/').next().unwrap_or_default()).decode_utf8_lossy().into_owned()
}
