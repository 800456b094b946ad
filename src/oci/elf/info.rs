//! The few fields of an ELF file that the loader acts on.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadCache, ReadRef};
use serde::{Deserialize, Serialize};

use crate::model::Platform;

/// Linux's `PATH_MAX`.
const MAX_STRING: u64 = 4096;
/// Far larger than any real table of program headers or dynamic entries.
const MAX_TABLE: u64 = 64 << 10;
const MAX_STRINGS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ElfInfo {
    /// The header's `e_machine`.
    pub machine: u16,
    pub is_64: bool,
    /// Whether the type is `ET_DYN`.
    pub shared: bool,
    /// Whether the file is an executable. A position-independent one is `shared` too.
    pub is_program: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soname: Option<String>,
    pub needed: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<String>,
    /// `DT_RPATH`: searched first, also for indirect dependencies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rpath: Option<String>,
    /// `DT_RUNPATH`: searched after `LD_LIBRARY_PATH`, and disables `rpath`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runpath: Option<String>,
    /// Some of the above could not be read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

/// A range of the file that was needed but not available.
pub enum Gap {
    Table(Range<u64>),
    Text(Range<u64>),
}

impl ElfInfo {
    /// `None` if the file is not ELF.
    pub fn of_file(path: &Path) -> Result<Option<Self>> {
        Ok(Self::read(&ReadCache::new(fs_err::File::open(path)?), &mut Vec::new()))
    }

    /// `None` for a processor that CUDA has no toolkit for.
    pub fn platform(&self) -> Option<Platform> {
        Platform::ALL.into_iter().find(|&platform| {
            let (machine, is_64) = machine_of(platform);
            (machine.0, is_64) == (self.machine, self.is_64)
        })
    }

    pub fn read<'a>(file: impl ReadRef<'a>, gaps: &mut Vec<Gap>) -> Option<Self> {
        let info = read_class::<FileHeader64<Endianness>>(file, gaps)
            .or_else(|| read_class::<FileHeader32<Endianness>>(file, gaps))?;
        Some(Self { partial: info.partial || !gaps.is_empty(), ..info })
    }
}

/// The `e_machine` of a platform, and whether its files are 64-bit.
pub fn machine_of(platform: Platform) -> (elf::Machine, bool) {
    match platform {
        Platform::Amd64 => (elf::EM_X86_64, true),
        Platform::Arm64 => (elf::EM_AARCH64, true),
        Platform::I386 => (elf::EM_386, false),
    }
}

fn read_class<'a, Elf: FileHeader<Endian = Endianness>>(
    file: impl ReadRef<'a>,
    gaps: &mut Vec<Gap>,
) -> Option<ElfInfo> {
    let header = Elf::parse(file).ok()?;
    let endian = header.endian().ok()?;
    let mut info = ElfInfo {
        machine: header.e_machine(endian).0,
        is_64: header.is_type_64(),
        shared: header.e_type(endian) == elf::ET_DYN,
        is_program: header.e_type(endian) == elf::ET_EXEC,
        ..ElfInfo::default()
    };

    let size = u64::from(header.e_phnum(endian)) * size_of::<Elf::ProgramHeader>() as u64;
    let segments: &[Elf::ProgramHeader] = table(file, (header.e_phoff(endian).into(), size), gaps);
    let of_type = |kind| segments.iter().filter(move |segment| segment.p_type(endian) == kind);
    let range_of = |kind| {
        // Debug symbol files keep the headers of segments that they no longer contain.
        of_type(kind).map(|segment| segment.file_range(endian)).find(|&(_, size)| size > 0)
    };
    info.interpreter = range_of(elf::PT_INTERP).and_then(|(offset, _)| text(file, offset, gaps));

    let entries: &[Elf::Dyn] = range_of(elf::PT_DYNAMIC).map_or(&[], |range| table(file, range, gaps));
    let entries = entries.iter().take_while(|entry| entry.tag(endian) != elf::DT_NULL);
    let strings = entries.clone().find(|entry| entry.tag(endian) == elf::DT_STRTAB).and_then(|entry| {
        of_type(elf::PT_LOAD).find_map(|segment| {
            let (offset, size) = segment.file_range(endian);
            let inside = entry.val(endian).checked_sub(segment.p_vaddr(endian).into())?;
            (inside < size).then(|| offset.saturating_add(inside))
        })
    });
    let is_pie =
        |entry: &Elf::Dyn| entry.tag(endian) == elf::DT_FLAGS_1 && entry.val(endian) & elf::DF_1_PIE.0 != 0;
    info.is_program |= entries.clone().any(is_pie);
    for (count, entry) in entries.filter(|entry| entry.is_string(endian)).enumerate() {
        let Some(strings) = strings.filter(|_| count < MAX_STRINGS) else {
            info.partial = true;
            break;
        };
        let value = text(file, strings.saturating_add(entry.val(endian)), gaps);
        match entry.tag(endian) {
            elf::DT_NEEDED => info.needed.extend(value),
            elf::DT_SONAME => info.soname = value,
            elf::DT_RPATH => info.rpath = value,
            elf::DT_RUNPATH => info.runpath = value,
            _ => {}
        }
    }
    // Old linkers do not set `DF_1_PIE`. glibc has an interpreter too, but also a soname.
    info.is_program |= info.interpreter.is_some() && info.soname.is_none();
    Some(info)
}

fn table<'a, T: object::Pod>(
    file: impl ReadRef<'a>,
    (offset, size): (u64, u64),
    gaps: &mut Vec<Gap>,
) -> &'a [T] {
    let size = size.min(MAX_TABLE);
    if size == 0 {
        return &[];
    }
    file.read_slice_at(offset, size as usize / size_of::<T>()).unwrap_or_else(|()| {
        gaps.push(Gap::Table(offset..offset.saturating_add(size)));
        &[]
    })
}

fn text<'a>(file: impl ReadRef<'a>, offset: u64, gaps: &mut Vec<Gap>) -> Option<String> {
    let end = offset.saturating_add(MAX_STRING);
    let found = file.len().and_then(|length| file.read_bytes_at_until(offset..end.min(length), 0));
    if found.is_err() {
        gaps.push(Gap::Text(offset..end));
    }
    Some(String::from_utf8_lossy(found.ok()?).into_owned())
}
