//! Checks a file against its pin, and explains a mismatch.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use md5::{Digest, Md5};

use super::origin::Download;
use crate::model::{Pin, Sha256};
use crate::util::files;

/// A file that matches its pin.
#[derive(Clone, Debug)]
pub struct Checked {
    pub path: PathBuf,
    pub sha256: Sha256,
    pub size: u64,
}

impl Checked {
    /// `pin`, with this file's SHA-256 and size.
    pub fn complete_pin(&self, pin: &Pin) -> Pin {
        Pin { sha256: Some(self.sha256), size: Some(self.size), ..pin.clone() }
    }
}

/// `source` names the file's origin in messages. `hashed` is the hash and size, if already known.
pub fn check(
    download: &Download,
    path: &Path,
    hashed: Option<(Sha256, u64)>,
    source: &str,
) -> Result<Checked> {
    let pin = &download.pin;
    let (sha256, size) = hashed.map_or_else(|| Sha256::of_file(path), Ok)?;
    let (kind, expected, found) = match (pin.sha256, &pin.md5) {
        (Some(expected), _) => ("SHA-256", expected.to_string(), sha256.to_string()),
        (None, Some(expected)) => ("MD5", expected.clone(), md5_of(path)?),
        (None, None) => ("size", pin.size.unwrap_or(size).to_string(), size.to_string()),
    };
    let file = Checked { path: path.to_owned(), sha256, size };
    if expected != found {
        bail!(
            "{} from {source} does not match its pin\n  expected {kind} {expected}\n  found    {kind} {found}\n{}",
            download.name(),
            explain(download, &file, &found)?
        );
    }
    Ok(file)
}

fn explain(download: &Download, file: &Checked, found_checksum: &str) -> Result<String> {
    let checksums = [&file.sha256.to_string(), found_checksum];
    if let Some(diagnosis) = download.origin.diagnose(&download.pin, &file.path, checksums) {
        return Ok(diagnosis);
    }
    if is_web_page(&file.path)? {
        return Ok(
            "It is an HTML page, such as a login or error page saved in its place; get it again.".into()
        );
    }
    let cause = match download.pin.size {
        Some(pinned) if file.size < pinned => {
            format!("It has {} of the pinned {pinned} bytes, so it is truncated or another file.", file.size)
        }
        Some(pinned) if file.size > pinned => {
            format!("It has {} bytes, more than the pinned {pinned}, so it is another file.", file.size)
        }
        Some(_) => "It has the pinned size, so it was damaged or altered.".to_owned(),
        None => "It is truncated, damaged or another file.".to_owned(),
    };
    Ok([Some(cause), download.origin.remedy(&download.pin, false)].into_iter().flatten().join("\n"))
}

pub fn is_web_page(path: &Path) -> Result<bool> {
    let start = files::first_bytes(fs_err::File::open(path)?, 512)?;
    Ok(files::decode(&start).trim_start().starts_with('<'))
}

fn md5_of(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) = (fs_err::File::open(path)?, Md5::new());
    let mut buffer = vec![0; 256 << 10];
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hex::encode(hasher.finalize()))
}
