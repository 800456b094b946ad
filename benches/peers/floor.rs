//! The least that any tool must do: inflate once, and hash the input, the tar and the blob.
//! The job reads each byte once, checks no CRC, writes nothing, and shares its work among all cores.

use std::cmp::Reverse;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::{Decompress, FlushDecompress, Status};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

const BUFFER: usize = 256 << 10;

fn wheels_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files: Vec<_> =
        fs_err::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "whl"));
    files.sort_by_key(|file| Reverse(file.metadata().map_or(0, |file| file.len())));
    Ok(files)
}

pub fn run(folder: &Path) -> Result<()> {
    wheels_in(folder)?.iter().par_bridge().try_for_each(|wheel| {
        let mut archive = zip::ZipArchive::new(BufReader::new(fs_err::File::open(wheel)?))?;
        let (mut input, mut blob, mut tar) = (Sha256::new(), Sha256::new(), Sha256::new());
        let (mut raw, mut plain, mut inflater) = (vec![0; BUFFER], vec![0; BUFFER], Decompress::new(false));
        for index in 0..archive.len() {
            let mut member = archive.by_index_raw(index)?;
            let is_deflated = member.compression() == zip::CompressionMethod::Deflated;
            inflater.reset(false);
            while let count @ 1.. = member.read(&mut raw)? {
                // A blob is as large as its wheel.
                input.update(&raw[..count]);
                blob.update(&raw[..count]);
                if is_deflated {
                    inflate(&mut inflater, &raw[..count], &mut plain, &mut tar)?;
                } else {
                    tar.update(&raw[..count]);
                }
            }
        }
        std::hint::black_box([input, blob, tar].map(Sha256::finalize));
        Ok(())
    })
}

fn inflate(inflater: &mut Decompress, mut raw: &[u8], plain: &mut [u8], tar: &mut Sha256) -> Result<()> {
    loop {
        let (read, written) = (inflater.total_in(), inflater.total_out());
        let status = inflater.decompress(raw, plain, FlushDecompress::None)?;
        raw = &raw[(inflater.total_in() - read) as usize..];
        let count = (inflater.total_out() - written) as usize;
        tar.update(&plain[..count]);
        if count < plain.len() || status == Status::StreamEnd {
            return Ok(());
        }
    }
}
