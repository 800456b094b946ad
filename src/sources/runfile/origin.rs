//! The messages for a runfile that cannot be downloaded, or does not match its pin.

use std::path::Path;

use anyhow::Result;

use super::reader::Runfile;
use crate::model::{Lock, Pin, Sha256, Version};
use crate::net::{Origin, Place};
use crate::util::Address;

/// A runfile's address at NVIDIA; `None` for a user's own file.
pub struct RunfileOrigin(pub Option<Address>);

impl Origin for RunfileOrigin {
    fn places(&self, pin: &Pin) -> Result<Vec<Place>> {
        self.0.places(pin)
    }

    /// Says what the file is instead: another pinned runfile, a web page, a driver or a damaged copy.
    fn diagnose(&self, pin: &Pin, file: &Path, checksums: [&str; 2]) -> Option<String> {
        let has_checksum = |other: &&Pin| {
            let mut known = other.sha256.iter().map(Sha256::to_string).chain(other.md5.clone());
            known.any(|checksum| checksums.contains(&checksum.as_str()))
        };
        for (name, set) in &Lock::shipped().runfiles {
            if let Some(other) = set.pins.iter().find(has_checksum) {
                return Some(format!("It is {}, the {} runfile of CUDA {name}.", other.file, other.name));
            }
        }
        let flaw = Runfile::open(file, pin.file_name())
            .and_then(|runfile| pin.version.parse().map_or(Ok(()), |version| runfile.diagnose(&version)));
        flaw.err().map(|flaw| format!("{flaw:#}"))
    }

    fn remedy(&self, pin: &Pin, is_gone: bool) -> Option<String> {
        if !is_gone {
            let command = "cudaimg lock RECIPE --from FILE --lock my.lock";
            return Some(format!("To build from a runfile of your own, pin it: {command}"));
        }
        let version = pin.version.parse().map(|version: Version| version.series());
        let toolkit = version.map_or("this version".into(), |version| format!("CUDA {version}"));
        Some(format!(
            "The recipe's address no longer gives this file. Any other build of {toolkit} in NVIDIA's \
             toolkit archive can stand in; give --from for it and for each patch:\n  \
             cudaimg lock  RECIPE --from FILE --lock my.lock\n  \
             cudaimg build RECIPE --from FILE --lock my.lock"
        ))
    }
}
