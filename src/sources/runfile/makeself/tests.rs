use proptest::prelude::*;

use super::*;
use crate::util::seeded;

pub fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        builder.append_data(&mut header, path, *content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(plain, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

fn wrap(count_line: &str, padding: usize, payloads: &[Vec<u8>]) -> Vec<u8> {
    let list = |each: fn(&Vec<u8>) -> String| payloads.iter().map(each).collect::<Vec<_>>().join(" ");
    let (md5s, sizes) = (list(|p| hex::encode(Md5::digest(p))), list(|p| p.len().to_string()));
    let count_line = count_line.replace('N', &(padding + 5).to_string());
    let padding = "\n".repeat(padding);
    let header = format!("#!/bin/sh\nMD5=\"{md5s}\"\nfilesizes=\"{sizes}\"\n{count_line}\n{padding}exit\n");
    [header.into_bytes(), payloads.concat()].concat()
}

pub fn runfile(files: &[(&str, &[u8])]) -> Vec<u8> {
    wrap(SPELLINGS[0], 0, &[gzip(&tar(files))])
}

const SPELLINGS: [&str; 4] = [
    "offset=$(head -nN $0 | wc -c)",
    "skip=\"N\"",
    "offset=`head -n N \"$0\" | wc -c`",
    "\toffset=`head -N \"$1\" | wc -c`",
];

/// Gives one byte at a time, as the decompressor around a nested runfile may.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}

fn contents(file: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut seen = Vec::new();
    let size = file.len() as u64;
    read("x.run", &mut Trickle(file), size, &Expansion::of_file(size), &mut |entry| {
        seen.push(entry.read_all()?);
        Ok(())
    })?;
    Ok(seen)
}

fn refusal(file: &[u8]) -> String {
    format!("{:#}", contents(file).unwrap_err())
}

#[test]
fn each_kind_of_bad_file_has_its_own_message() {
    let good = runfile(&[("a", b"content")]);
    let mut plain = wrap(SPELLINGS[0], 0, &[tar(&[("a", b"content")])]);
    let place = plain.find("content").unwrap();
    plain[place] ^= 1;
    let endless = [b"#!/bin/sh\n".as_slice(), &vec![b'#'; 2 << 20]].concat();
    let cases: [(&[u8], &str); 10] = [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html>\n<title>404</title>", "is a web page"),
        (b"PK\x03\x04", "does not start as a shell script"),
        (b"#!/bin/sh\necho hello\n", "has no makeself header"),
        (b"#! /bin/sh\nskip=9\nlabel=\"NVIDIA Accelerated Graphics Driver for Linux\"\n", "NVIDIA's driver"),
        (&good.replace("\n", "\r\n"), "CRLF"),
        (&good[..60], "ends inside its header"),
        (&good[..good.len() - 1], "is truncated: it has"),
        (&plain, "download it again: its MD5"),
        (&endless, "limit of 1 MiB"),
    ];
    for (file, expected) in cases {
        assert!(refusal(file).contains(expected), "{expected:?} is not in {:?}", refusal(file));
    }
}

#[test]
fn the_consumers_own_error_is_not_called_damage() {
    let file = runfile(&[("a", b"")]);
    let size = file.len() as u64;
    let outcome =
        read("x.run", &mut &*file, size, &Expansion::of_file(size), &mut |_| bail!("the disk is full"));
    assert_eq!(format!("{:#}", outcome.unwrap_err()), "the disk is full");
}

#[test]
fn a_bomb_is_refused_by_its_header_or_as_it_inflates() {
    let bomb = |kind, size, zeros| {
        let mut header = tar::Header::new_gnu();
        header.set_path("zeros").unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_size(size);
        header.set_cksum();
        wrap(SPELLINGS[0], 0, &[gzip(&[header.as_bytes(), &vec![0; zeros][..]].concat())])
    };
    assert!(refusal(&bomb(tar::EntryType::Regular, 1 << 40, 0)).contains("limit of 200 times"));

    // A pipe's entry is skipped, so only the count of inflated bytes can catch this bomb.
    let file = bomb(tar::EntryType::Fifo, 1 << 20, 1 << 20);
    let expansion = Expansion { limit: 1 << 19, ..Expansion::of_file(0) };
    let outcome = read("x.run", &mut &*file, file.len() as u64, &expansion, &mut |_| Ok(()));
    assert!(outcome.unwrap_err().to_string().contains("limit of 200 times"));
}

const HEADER_LINE: &str = r#"filesizes="([0-9]|[0-9 -]{0,24})"|skip="([0-9]|[0-9]{20,24})"|offset=`head -n [0-9] |MD5=.{0,4}|.{0,9}"#;

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_header_and_payloads_give_back_their_files(
        spelling in prop::sample::select(&SPELLINGS[..]),
        padding in 0..900usize,
        parts in prop::collection::vec((any::<Vec<u8>>(), any::<bool>()), 1..4),
    ) {
        let pack = |(content, compress): &(Vec<u8>, bool)| {
            let plain = tar(&[("file", content)]);
            if *compress { gzip(&plain) } else { plain }
        };
        let file = wrap(spelling, padding, &parts.iter().map(pack).collect::<Vec<_>>());
        let expected: Vec<_> = parts.into_iter().map(|(content, _)| content).collect();
        prop_assert_eq!(contents(&file).unwrap(), expected);
    }

    #[test]
    fn no_header_claims_more_than_its_file_has(lines in prop::collection::vec(HEADER_LINE, 0..8)) {
        let file = format!("#!/bin/sh\n{}\n", lines.join("\n"));
        if let Ok(header) = Header::read("x.run", &mut file.as_bytes(), file.len() as u64) {
            prop_assert!(header.length + header.sizes.iter().sum::<u64>() <= file.len() as u64);
            prop_assert!(file[..header.length as usize].ends_with('\n'));
        }
    }

    #[test]
    fn damage_is_refused_or_harmless(place: prop::sample::Index, change in 1..=255u8, cut: bool) {
        let mut file = runfile(&[("a", b"first"), ("b", b"second")]);
        let place = place.index(file.len());
        if cut { file.truncate(place) } else { file[place] ^= change }
        if let Ok(found) = contents(&file) {
            prop_assert!(!cut);
            prop_assert_eq!(found, [b"first".to_vec(), b"second".to_vec()]);
        }
    }
}
