//! The real wheels with their members many times over, and a lock that pins them.

use std::io::{BufReader, BufWriter, Read};
use std::path::Path;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use toml::{Table, Value};

const SET: &str = "13.0.2 linux/amd64";

#[derive(Clone, Copy)]
pub struct Growth {
    pub copies: usize,
    /// Members of more bytes are not repeated.
    pub largest_repeated: u64,
}

/// Gives the number of all members.
pub fn write(inputs: &Path, folder: &Path, growth: Growth) -> Result<usize> {
    fs_err::create_dir_all(folder)?;
    let shipped: Table = include_str!("../../toolkits.lock").parse()?;
    let mut pins = shipped["wheels"][SET].as_array().context("the lock has no 13.0")?.clone();
    let mut members = 0;
    for pin in &mut pins {
        let Some(name) = pin.get("file").and_then(Value::as_str).filter(|name| inputs.join(name).is_file())
        else {
            continue;
        };
        let larger = folder.join(name);
        members += repeat(&inputs.join(name), &larger, growth)?;
        pin["size"] = (fs_err::metadata(&larger)?.len() as i64).into();
        pin["sha256"] = sha256_of(&larger)?.into();
    }
    let wheels = Table::from_iter([(SET.to_owned(), pins.into())]);
    let lock = Table::from_iter([("format".to_owned(), 1.into()), ("wheels".to_owned(), wheels.into())]);
    fs_err::write(folder.join("larger.lock"), lock.to_string())?;
    Ok(members)
}

fn repeat(wheel: &Path, larger: &Path, growth: Growth) -> Result<usize> {
    let mut from = zip::ZipArchive::new(BufReader::new(fs_err::File::open(wheel)?))?;
    let mut to = zip::ZipWriter::new(BufWriter::with_capacity(1 << 20, fs_err::File::create(larger)?));
    let mut members = 0;
    for copy in 0..growth.copies {
        for index in 0..from.len() {
            let member = from.by_index_raw(index)?;
            let name = String::from_utf8(member.name_raw().into())?;
            match copy {
                0 => to.raw_copy_file(member)?,
                _ if member.size() > growth.largest_repeated => continue,
                _ => to.raw_copy_file_rename(member, format!("{name}-{copy}"))?,
            }
            members += 1;
        }
    }
    to.finish()?.into_inner()?;
    Ok(members)
}

fn sha256_of(file: &Path) -> Result<String> {
    let (mut file, mut hasher, mut piece) = (fs_err::File::open(file)?, Sha256::new(), vec![0; 1 << 20]);
    while let count @ 1.. = file.read(&mut piece)? {
        hasher.update(&piece[..count]);
    }
    Ok(hex::encode(hasher.finalize()))
}
