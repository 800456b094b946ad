//! The hashes that a requirement lists for its wheel.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use sha2::Digest;

use crate::model::lock::Pin;

/// Each algorithm with its number of hex digits. pip accepts the first three only in a URL's fragment.
const ALGORITHMS: [(&str, usize); 6] =
    [("md5", 32), ("sha1", 40), ("sha224", 56), ("sha256", 64), ("sha384", 96), ("sha512", 128)];

#[derive(Clone, Debug, PartialEq)]
pub struct WheelHash {
    algorithm: String,
    digits: String,
}

impl WheelHash {
    /// Parses the value of `--hash`.
    pub fn of_option(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some((algorithm @ ("sha256" | "sha384" | "sha512"), digits)) => Self::new(algorithm, digits),
            _ => bail!("pip takes only --hash=sha256:…, sha384:… and sha512:…"),
        }
    }

    /// Parses a pair from a URL's fragment. Returns `None` if the key is not an algorithm.
    pub fn of_fragment((key, value): (&str, &str)) -> Option<Result<Self>> {
        ALGORITHMS.iter().any(|(algorithm, _)| *algorithm == key).then(|| Self::new(key, value))
    }

    fn new(algorithm: &str, digits: &str) -> Result<Self> {
        let is_valid = ALGORITHMS.contains(&(algorithm, digits.len())) && hex::decode(digits).is_ok();
        ensure!(is_valid, "{digits:.140} is not the hex digits of a {algorithm} hash");
        Ok(Self { algorithm: algorithm.to_owned(), digits: digits.to_lowercase() })
    }

    /// Whether the pin alone shows that the wheel has this hash.
    pub fn matches_pin(&self, pin: &Pin) -> bool {
        pin.sha256.is_some_and(|sha256| sha256.to_string() == self.digits)
    }

    /// Whether checking the hash needs the wheel itself. A pin holds only a SHA-256.
    pub fn needs_file(&self) -> bool {
        self.algorithm != "sha256"
    }

    pub fn matches_file(&self, path: &Path) -> Result<bool> {
        let bytes = fs_err::read(path)?;
        let digits = match self.algorithm.as_str() {
            "md5" => hex::encode(md5::Md5::digest(bytes)),
            "sha1" => hex::encode(<sha1::Sha1 as sha1::Digest>::digest(bytes)),
            "sha224" => hex::encode(sha2::Sha224::digest(bytes)),
            "sha256" => hex::encode(sha2::Sha256::digest(bytes)),
            "sha384" => hex::encode(sha2::Sha384::digest(bytes)),
            _ => hex::encode(sha2::Sha512::digest(bytes)),
        };
        Ok(digits == self.digits)
    }
}

impl fmt::Display for WheelHash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm, self.digits)
    }
}
