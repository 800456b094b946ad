//! Debian packages: an `ar` archive of two tarballs.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::model::ImagePath;
use crate::oci::{Kind, tarball};

const MAX_CONTROL_BYTES: u64 = 32 << 20;

/// The packaged files from which others are generated, such as templates and certificates.
pub type SmallFiles = BTreeMap<ImagePath, Vec<u8>>;

/// The files of the control tarball, by name.
pub type ControlFiles = BTreeMap<String, ControlFile>;

pub struct ControlFile {
    pub content: Vec<u8>,
    pub executable: bool,
}

pub fn control_files(deb: &Path) -> Result<ControlFiles> {
    let mut files = ControlFiles::new();
    let mut total = 0u64;
    tarball::read(member(deb, "control.tar")?, &mut |entry| {
        total = total.saturating_add(entry.meta.size()).saturating_add(512);
        ensure!(total <= MAX_CONTROL_BYTES, "its control files are over the limit of 32 MiB");
        if matches!(entry.meta.kind, Kind::File { .. }) && entry.path.parent().is_root() {
            let (name, executable) = (entry.path.to_string(), entry.meta.mode & 0o111 != 0);
            files.insert(name, ControlFile { content: entry.read_all()?, executable });
        }
        Ok(())
    })?;
    Ok(files)
}

/// The tar stream of the package's files, decompressed.
pub fn data(deb: &Path) -> Result<Box<dyn Read>> {
    member(deb, "data.tar")
}

fn member(deb: &Path, stem: &str) -> Result<Box<dyn Read>> {
    let mut file = fs_err::File::open(deb)?;
    let mut archive = ar::Archive::new(&mut file);
    let header = loop {
        let Some(entry) = archive.next_entry() else { bail!("it is not a Debian package: it has no {stem}") };
        let entry = entry.context("it is not a Debian package")?;
        if entry.header().identifier().starts_with(stem.as_bytes()) {
            let header = entry.header().clone();
            // Dropping the entry would skip its content, and the file must stay at the member's first byte.
            std::mem::forget(entry);
            break header;
        }
    };
    let left = file.metadata()?.len().saturating_sub(file.stream_position()?);
    ensure!(left >= header.size(), "it is cut short inside its {stem}");
    let stream = file.take(header.size());
    // Packages from around Ubuntu 12.04 use raw LZMA, which has no magic number.
    if header.identifier().ends_with(b".lzma") {
        let lzma = liblzma::stream::Stream::new_lzma_decoder(tarball::MAX_XZ_MEMORY)?;
        return Ok(Box::new(liblzma::bufread::XzDecoder::new_stream(BufReader::new(stream), lzma)));
    }
    Ok(tarball::decompress(stream)?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use liblzma::stream::{LzmaOptions, Stream};
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    fn package(name: &str, content: &[u8]) -> Vec<u8> {
        let mut archive = ar::Builder::new(Vec::new());
        for (name, content) in [("debian-binary", &b"2.0\n"[..]), ("control.tar", b"odd"), (name, content)] {
            archive.append(&ar::Header::new(name.into(), content.len() as u64), content).unwrap();
        }
        archive.into_inner().unwrap()
    }

    fn data_of(package: &[u8]) -> Result<Vec<u8>> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(package)?;
        let mut plain = Vec::new();
        data(file.path())?.read_to_end(&mut plain)?;
        Ok(plain)
    }

    fn read_data(name: &str, content: &[u8], cut: usize) -> Result<Vec<u8>> {
        let bytes = package(name, content);
        data_of(&bytes[..bytes.len() - cut])
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn damaged_headers_never_yield_bytes_of_another_member(
            damage in prop::collection::vec((0..196usize, prop::sample::select(&b"0189 -#/\n\xff"[..])), 0..4),
            cut in prop_oneof![Just(0), 0..260usize],
        ) {
            let mut bytes = package("data.tar", &[7; 64]);
            let is_intact = damage.is_empty() && cut == 0;
            damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            match data_of(&bytes[..bytes.len() - cut]) {
                Ok(plain) => prop_assert!([7; 64].starts_with(&plain)),
                Err(error) => prop_assert!(!is_intact && error.to_string().starts_with("it is "), "{error}"),
            }
        }
    }

    #[test]
    fn data_of_every_era_is_decompressed() -> Result<()> {
        let plain = &b"the files"[..];
        let mut lzma = Vec::new();
        let encoder = Stream::new_lzma_encoder(&LzmaOptions::new_preset(0)?)?;
        liblzma::read::XzEncoder::new_stream(plain, encoder).read_to_end(&mut lzma)?;
        assert_eq!(read_data("data.tar", plain, 0)?, plain);
        assert_eq!(read_data("data.tar.lzma", &lzma, 0)?, plain);
        assert_eq!(read_data("data.tar.xz", &liblzma::encode_all(plain, 0)?, 0)?, plain);
        assert_eq!(read_data("data.tar.zst", &zstd::encode_all(plain, 1)?, 0)?, plain);
        Ok(())
    }

    #[test]
    fn what_is_not_a_whole_package_is_named() {
        assert!(read_data("other", b"", 0).unwrap_err().to_string().contains("has no data.tar"));
        assert!(read_data("data.tar", &[0; 100], 50).unwrap_err().to_string().contains("cut short"));
    }
}
