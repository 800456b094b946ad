//! Compresses each chunk independently, so that the result is the same on any number of cores.

use std::cell::RefCell;
use std::io;

use libdeflater::{CompressionLvl, Compressor};
use oci_spec::image::MediaType;

use crate::model::Compression;

const ZSTD_LEVEL: i32 = 3;
/// The step is prime, so that the samples do not all hit the same field of a table.
const SAMPLE_STEP: usize = 61;

/// A gzip header with no flags, no time and an unknown operating system.
pub const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];

thread_local! {
    // libdeflate is twice as fast as zlib-rs for the same size, and finds the same matches on every processor.
    static GZIP: RefCell<Compressor> = compressor(1);
    static STORING: RefCell<Compressor> = compressor(0);
}

pub fn media_type(compression: Compression) -> MediaType {
    match compression {
        Compression::Gzip => MediaType::ImageLayerGzip,
        Compression::Zstd => MediaType::ImageLayerZstd,
    }
}

pub fn chunk_size(compression: Compression) -> usize {
    match compression {
        Compression::Gzip => 1 << 20,
        Compression::Zstd => 2 << 20,
    }
}

/// Compresses a chunk into one gzip member or zstd frame.
pub fn pack(compression: Compression, chunk: &[u8]) -> io::Result<Vec<u8>> {
    match compression {
        Compression::Gzip if looks_compressed(chunk) => STORING.with_borrow_mut(|gzip| member(gzip, chunk)),
        Compression::Gzip => GZIP.with_borrow_mut(|gzip| member(gzip, chunk)),
        Compression::Zstd => zstd::bulk::compress(chunk, ZSTD_LEVEL),
    }
}

pub fn gzip_trailer(crc32: u32, size: u64) -> Vec<u8> {
    // Gzip keeps only the low 32 bits of the size.
    [crc32.to_le_bytes(), (size as u32).to_le_bytes()].concat()
}

fn member(gzip: &mut Compressor, chunk: &[u8]) -> io::Result<Vec<u8>> {
    let mut member = vec![0; gzip.gzip_compress_bound(chunk.len())];
    let size = gzip.gzip_compress(chunk, &mut member).map_err(io::Error::other)?;
    member.truncate(size);
    Ok(member)
}

fn compressor(level: i32) -> RefCell<Compressor> {
    RefCell::new(Compressor::new(CompressionLvl::new(level).expect("libdeflate has levels 0 to 12")))
}

/// Whether all byte values are about equally common. Nearly half of a toolkit is compressed device
/// code, on which deflate is slowest and gains nothing.
fn looks_compressed(chunk: &[u8]) -> bool {
    let mut counts = [0_u64; 256];
    chunk.iter().step_by(SAMPLE_STEP).for_each(|&byte| counts[usize::from(byte)] += 1);
    let (samples, squares) =
        (counts.iter().sum::<u64>(), counts.iter().map(|count| count * count).sum::<u64>());
    // True if two samples are equal less than 1.1 times as often as in random bytes.
    squares * 256 * 10 < samples * samples * 11
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn only_what_cannot_shrink_is_stored_and_both_read_back() {
        let mut noise = vec![0; 1 << 20];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let half_zeros = [&noise[..1 << 19], &[0; 1 << 19]].concat();
        for (chunk, is_stored) in [(&noise[..], true), (&half_zeros, false), (b"", false)] {
            assert_eq!(looks_compressed(chunk), is_stored);
            let (member, mut back) = (pack(Compression::Gzip, chunk).unwrap(), Vec::new());
            flate2::read::GzDecoder::new(&member[..]).read_to_end(&mut back).unwrap();
            assert!(back == chunk);
        }
    }
}
