//! `/etc/ld.so.cache`, in the format that glibc has read since 2.2 and writes alone since 2.32.

use std::cmp::Ordering;

use crate::model::Platform;
use crate::oci::ElfInfo;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;
const LITTLE_ENDIAN: u32 = 2;

/// One line of `ldconfig -p`.
#[derive(Clone, Debug, PartialEq)]
pub struct Library {
    pub name: String,
    pub path: String,
    pub flags: u32,
}

/// The flags by which a loader recognises libraries of its own ABI; `None` for other processors.
pub fn flags(elf: &ElfInfo) -> Option<u32> {
    let names_glibc =
        || elf.needed.iter().chain(&elf.soname).any(|name| name == "libc.so.6" || name == "libm.so.6");
    Some(match elf.platform()? {
        Platform::Amd64 => 0x0303,
        Platform::Arm64 => 0x0a03,
        Platform::I386 if names_glibc() => 0x0003,
        Platform::I386 => 0x0001,
    })
}

/// Of libraries with one name and kind, the loader takes the first.
pub fn encode(mut libraries: Vec<Library>) -> Vec<u8> {
    libraries.sort_by(|a, b| compare_names(&b.name, &a.name).then(b.flags.cmp(&a.flags)));
    let strings_at = HEADER_SIZE + libraries.len() * ENTRY_SIZE;
    let mut strings = Vec::new();
    let mut store = |text: &str| {
        let offset = strings_at + strings.len();
        strings.extend([text.as_bytes(), b"\0"].concat());
        offset as u32
    };
    let entry = |library: &Library| [library.flags, store(&library.name), store(&library.path), 0, 0, 0];
    let entries: Vec<_> = libraries.iter().flat_map(entry).collect();
    let header = [libraries.len() as u32, strings.len() as u32, LITTLE_ENDIAN, 0, 0, 0, 0];
    let words = header.into_iter().chain(entries).flat_map(u32::to_le_bytes);
    MAGIC.iter().copied().chain(words).chain(strings).collect()
}

/// The order that the loader's binary search assumes: runs of digits compare as numbers,
/// and come after any other character.
pub fn compare_names(a: &str, b: &str) -> Ordering {
    fn tokens(name: &str) -> impl Iterator<Item = (bool, u64)> {
        let append = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add(u64::from(digit - b'0'));
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(move |run| match run {
            [other] if !other.is_ascii_digit() => (false, u64::from(*other)),
            digits => (true, digits.iter().fold(0, append)),
        })
    }
    tokens(a).cmp(tokens(b))
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    fn decode(cache: &[u8]) -> Vec<Library> {
        let word = |at: usize| u32::from_le_bytes(cache[at..at + 4].try_into().unwrap()) as usize;
        let text = |at| CStr::from_bytes_until_nul(&cache[word(at)..]).unwrap().to_str().unwrap().to_owned();
        assert_eq!(48 + word(20) * 24 + word(24), cache.len());
        let entry = |at| Library { flags: word(at) as u32, name: text(at + 4), path: text(at + 8) };
        (0..word(20)).map(|index| entry(48 + index * 24)).collect()
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_binary_search_finds_every_library(
            names in prop::collection::btree_set("lib[ab_.-]{0,2}([1-9][0-9]?)?\\.so(\\.[1-9][0-9]?){0,2}", 0..40),
        ) {
            let library = |name: &String| Library { name: name.clone(), path: format!("/{name}"), flags: 3 };
            let entries = decode(&encode(names.iter().map(library).collect()));
            for name in &names {
                let found = entries.binary_search_by(|entry| compare_names(name, &entry.name));
                prop_assert_eq!(found.map(|index| &entries[index]), Ok(&library(name)));
            }
        }
    }

    #[test]
    fn numbers_in_names_compare_by_value() {
        let ascending = ["libc.so", "libc.so.6", "libc.so.10", "libcuda.so", "libc2.so"];
        assert!(ascending.is_sorted_by(|a, b| compare_names(a, b).is_lt()));
    }

    #[test]
    fn entries_descend_and_point_at_their_strings() {
        let library = |name: &str, path: &str, flags| Library { name: name.into(), path: path.into(), flags };
        let cache = encode(vec![
            library("liba.so.1", "/32", 3),
            library("liba.so.1", "/first", 0x303),
            library("liba.so.1", "/second", 0x303),
            library("libz.so.1", "/z", 0x303),
        ]);
        let entries = decode(&cache);
        assert_eq!(entries[0], library("libz.so.1", "/z", 0x303));
        let paths = Vec::from_iter(entries.iter().map(|entry| &entry.path));
        assert_eq!(paths, ["/z", "/first", "/second", "/32"]);
    }
}
