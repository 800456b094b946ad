//! Reads an ELF file from a stream, without seeking.
//!
//! The dynamic table says which strings are needed, but linkers put the strings up to hundreds of megabytes
//! before it, and patchelf moves them next to it. So the start of the file is buffered, and the area around
//! each table.

use std::io::{self, Write};
use std::ops::Range;

use bstr::ByteSlice;
use object::ReadRef;

use super::info::{ElfInfo, Gap};

const FILE_HEADER: u64 = 64;
/// The largest string tables seen, LLVM's, end before 5 MB.
const HEAD: u64 = 8 << 20;
const AROUND_TABLE: u64 = 1 << 20;

/// Builds an `ElfInfo` from a file that is fed in chunks of any size.
pub struct ElfStreamReader {
    position: u64,
    /// The position at which to parse the buffered bytes again, to learn what else to buffer.
    next_parse: Option<u64>,
    windows: Vec<Window>,
}

/// A range of the file to buffer, and the part of it seen so far.
struct Window {
    range: Range<u64>,
    bytes: Vec<u8>,
}

impl Default for ElfStreamReader {
    fn default() -> Self {
        let header = Window { range: 0..FILE_HEADER, bytes: Vec::new() };
        Self { position: 0, next_parse: Some(FILE_HEADER), windows: vec![header] }
    }
}

impl ElfStreamReader {
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some(stop) = self.next_parse
            && stop - self.position <= bytes.len() as u64
        {
            let (before, after) = bytes.split_at((stop - self.position) as usize);
            self.advance(before);
            self.parse();
            bytes = after;
        }
        self.advance(bytes);
    }

    pub fn finish(self) -> Option<ElfInfo> {
        ElfInfo::read(&self, &mut Vec::new())
    }

    fn advance(&mut self, bytes: &[u8]) {
        let piece = self.position..self.position + bytes.len() as u64;
        for window in &mut self.windows {
            let inside = |offset: u64| (offset.clamp(piece.start, piece.end) - piece.start) as usize;
            window.bytes.extend_from_slice(&bytes[inside(window.range.start)..inside(window.range.end)]);
        }
        self.position = piece.end;
    }

    fn parse(&mut self) {
        self.next_parse = None;
        let mut gaps = Vec::new();
        if ElfInfo::read(&*self, &mut gaps).is_none() {
            return;
        }
        self.keep(0..HEAD);
        for gap in gaps {
            match gap {
                Gap::Text(text) => self.keep(text),
                Gap::Table(table) => {
                    let start = table.start.saturating_sub(AROUND_TABLE);
                    self.keep(start..table.end.saturating_add(AROUND_TABLE));
                    self.next_parse = Some(table.end).filter(|&end| end > self.position);
                }
            }
        }
    }

    fn keep(&mut self, range: Range<u64>) {
        let start = range.start.max(self.position);
        match self.windows.iter_mut().find(|window| (window.range.start..=window.range.end).contains(&start))
        {
            Some(window) => window.range.end = window.range.end.max(range.end),
            None if start < range.end => {
                self.windows.push(Window { range: start..range.end, bytes: Vec::new() })
            }
            None => {}
        }
    }

    /// The longest buffered run that starts at `offset`.
    fn kept_from(&self, offset: u64) -> &[u8] {
        let runs = self.windows.iter().filter_map(|window| {
            window.bytes.get(usize::try_from(offset.checked_sub(window.range.start)?).ok()?..)
        });
        runs.max_by_key(|run| run.len()).unwrap_or_default()
    }
}

impl Write for ElfStreamReader {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> ReadRef<'a> for &'a ElfStreamReader {
    fn len(self) -> Result<u64, ()> {
        Ok(self.position)
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.kept_from(offset).read_bytes_at(0, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        let run = self.kept_from(range.start);
        let length =
            run.find_byte(delimiter).filter(|&length| range.contains(&(range.start + length as u64)));
        Ok(&run[..length.ok_or(())?])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    const MB: u64 = 1 << 20;

    /// A 64-bit library with its strings and its dynamic table at the given offsets.
    fn library(strings_at: u64, dynamic_at: u64) -> Vec<u8> {
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let size = strings_at.max(dynamic_at) + 200;
        let base = 0x40_0000;
        let header = words(&[0x0001_0102_464c_457f, 0, 0x1_003e_0003, 0, 64, 0, 0x38_0040 << 32, 3]);
        let load = words(&[1, 0, base, base, size, size, 0x1000]);
        let dynamic = words(&[2, dynamic_at, 0, 0, 80, 80, 8]);
        let interpreter = words(&[3, strings_at + 29, 0, 0, 7, 7, 1]);
        let mut file = [header, load, dynamic, interpreter].concat();
        file.resize(size as usize, 0xee);
        let mut put = |at: u64, bytes: &[u8]| file[at as usize..][..bytes.len()].copy_from_slice(bytes);
        put(strings_at, b"\0libc.so.6\0libx.so.1\0$ORIGIN\0/ld.so\0");
        put(dynamic_at, &words(&[1, 1, 14, 11, 29, 21, 5, base + strings_at, 0, 0]));
        file
    }

    fn sniff(file: &[u8], piece: usize) -> Option<ElfInfo> {
        let mut sniffer = ElfStreamReader::default();
        file.chunks(piece).for_each(|bytes| sniffer.feed(bytes));
        let kept: usize = sniffer.windows.iter().map(|window| window.bytes.len()).sum();
        assert!(kept as u64 <= HEAD + 3 * AROUND_TABLE);
        sniffer.finish()
    }

    #[test]
    fn strings_are_found_wherever_linkers_and_patchelf_put_them() {
        let expected = ElfInfo {
            machine: 62,
            is_64: true,
            shared: true,
            soname: Some("libx.so.1".into()),
            needed: vec!["libc.so.6".into()],
            interpreter: Some("/ld.so".into()),
            runpath: Some("$ORIGIN".into()),
            ..ElfInfo::default()
        };
        let far = 14 * MB;
        for (strings_at, dynamic_at) in
            [(300, 400), (300, far), (far - 5000, far), (far + 100, far), (far, 400)]
        {
            let file = library(strings_at, dynamic_at);
            for piece in [4099, 1 << 20, usize::MAX] {
                assert_eq!(sniff(&file, piece).as_ref(), Some(&expected), "{strings_at} {dynamic_at}");
            }
        }
    }

    #[test]
    fn strings_outside_the_buffers_make_the_result_partial() {
        let info = sniff(&library(10 * MB, 14 * MB), 1 << 16).unwrap();
        assert!(info.partial && info.needed.is_empty());
    }

    #[test]
    fn little_is_kept_of_other_files() {
        let mut sniffer = ElfStreamReader::default();
        sniffer.feed(&[b'x'; 5000]);
        assert_eq!(sniffer.kept_from(0).len() as u64, FILE_HEADER);
        assert_eq!(sniffer.finish(), None);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_damaged_file_reads_the_same_in_any_pieces_as_whole(
            damage in prop::collection::vec((4..480usize, any::<u8>()), 0..6),
            length in 0..1200usize,
            piece in 1..200usize,
        ) {
            let mut file = library(300, 400);
            damage.into_iter().for_each(|(at, byte)| file[at] = byte);
            file.truncate(length);
            prop_assert_eq!(sniff(&file, piece), ElfInfo::read(&file[..], &mut Vec::new()));
        }
    }
}
