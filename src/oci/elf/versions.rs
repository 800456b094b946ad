//! Symbol versions, which say how new a glibc and libstdc++ a program needs.

use std::path::Path;

use anyhow::Result;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::FileHeader;
use object::{Endianness, ReadCache, ReadRef};

/// ELF's version indexes have 16 bits.
const MAX_VERSIONS: usize = 1 << 16;

#[derive(Default)]
pub struct Versions {
    pub defined: Vec<String>,
    /// Pairs of a version and the library that must define it.
    pub needed: Vec<(String, String)>,
}

impl Versions {
    /// Empty for a file that is not ELF, or has no section headers.
    pub fn of<'a>(file: impl ReadRef<'a>) -> Self {
        read::<FileHeader64<Endianness>>(file)
            .or_else(|_| read::<FileHeader32<Endianness>>(file))
            .unwrap_or_default()
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        Ok(Self::of(&ReadCache::new(fs_err::File::open(path)?)))
    }
}

fn read<'a, Elf: FileHeader<Endian = Endianness>>(file: impl ReadRef<'a>) -> object::Result<Versions> {
    let header = Elf::parse(file)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, file)?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut versions = Versions::default();
    if let Some((definitions, strings)) = sections.gnu_verdef(endian, file)? {
        let strings = sections.strings(endian, file, strings)?;
        for definition in definitions.take(MAX_VERSIONS) {
            if let Some(own_name) = definition?.1.next()? {
                versions.defined.push(text(own_name.name(endian, strings)?));
            }
        }
    }
    if let Some((libraries, strings)) = sections.gnu_verneed(endian, file)? {
        let strings = sections.strings(endian, file, strings)?;
        for library in libraries.take(MAX_VERSIONS) {
            let (library, needs) = library?;
            for need in needs.take(MAX_VERSIONS - versions.needed.len()) {
                let need = need?;
                if need.vna_flags.get(endian).0 & elf::VER_FLG_WEAK.0 == 0 {
                    versions
                        .needed
                        .push((text(need.name(endian, strings)?), text(library.file(endian, strings)?)));
                }
            }
        }
    }
    Ok(versions)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    /// A file with only sections: it defines `V1`, and needs `V2` and, weakly, `V3` of `libc`.
    fn file() -> Vec<u8> {
        let header: &[u32] =
            &[0x464c_457f, 0x1_0102, 0, 0, 0x3e_0003, 1, 0, 0, 0, 0, 160, 0, 0, 64, 64 << 16, 0x1_0004];
        let strings = b"\0libc\0V1\0V2\0V3\0\0\0\0\0\0".as_chunks().0.iter().copied().map(u32::from_le_bytes);
        let definition = [1, 0x1_0002, 0, 20, 0, 6, 0];
        let needs = [0x2_0001, 1, 16, 0, 0, 0x3_0000, 9, 16, 0, 0x4_0002, 12, 0];
        let section = |kind, at, size| [0, kind, 0, 0, 0, 0, at, 0, size, 0, 1, 1, 1, 0, 0, 0];
        let sections =
            [[0; 16], section(3, 64, 20), section(0x6fff_fffd, 84, 28), section(0x6fff_fffe, 112, 48)];
        let words =
            header.iter().copied().chain(strings).chain(definition).chain(needs).chain(sections.concat());
        words.flat_map(u32::to_le_bytes).collect()
    }

    #[test]
    fn weak_requirements_are_ignored() {
        let versions = Versions::of(&file()[..]);
        assert_eq!(versions.defined, ["V1"]);
        assert_eq!(versions.needed, [("V2".into(), "libc".into())]);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_damaged_file_yields_only_text_that_it_holds(
            damage in prop::collection::vec((16..416usize, any::<u8>()), 1..6),
        ) {
            let mut file = file();
            damage.into_iter().for_each(|(at, byte)| file[at] = byte);
            let (versions, text) = (Versions::of(&file[..]), String::from_utf8_lossy(&file));
            prop_assert!(versions.needed.len() <= MAX_VERSIONS);
            let mut names = versions.defined.iter().chain(versions.needed.iter().map(|(version, _)| version));
            prop_assert!(names.all(|name| !name.is_ascii() || text.contains(name)));
        }
    }
}
