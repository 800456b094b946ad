//! Writes a small shared library from its machine code, with no linker.

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use object::write::elf::{FileHeader, ProgramHeader, Rel, SectionHeader, Sym, Verdef, Writer};
use object::{Endianness, elf};

use super::info::machine_of;
use crate::model::Platform;

/// The largest page size of any of the platforms.
pub const PAGE: u64 = 64 << 10;
/// Index 1 stands for no version.
const OWN_VERSION: elf::VersionIndex = elf::VersionIndex(2);
const RELOCATION_SIZE: u64 = 24;

pub struct Library<'a> {
    pub soname: &'a str,
    pub platform: Platform,
    pub text: Vec<u8>,
    pub functions: Vec<Function<'a>>,
    pub linked: Option<Linked<'a>>,
}

pub struct Function<'a> {
    pub name: &'a [u8],
    /// The function's place in `text`.
    pub code: Range<usize>,
}

/// The parts of an amd64 library that calls others. As in NVIDIA's libraries, its soname is its functions' version.
pub struct Linked<'a> {
    pub needed: &'a [&'a str],
    /// The loader writes the addresses of these functions at the start of `data`.
    pub imports: &'a [&'a str],
    /// The writable data, which is mapped one `PAGE` after the end of `text`.
    pub data: Vec<u8>,
}

impl Library<'_> {
    pub fn write(&self) -> Result<Vec<u8>> {
        let Self { text, functions, linked, .. } = self;
        let (e_machine, is_64) = machine_of(self.platform);
        let imports = linked.iter().flat_map(|linked| linked.imports).map(|name| name.as_bytes());
        let imported = imports.clone().count();
        let names = imports.chain(functions.iter().map(|function| function.name)).collect_vec();
        let symbol_count = names.len() as u32 + 1;
        let mut file = Vec::new();
        let mut writer = Writer::new(Endianness::Little, is_64, &mut file);

        writer.reserve_file_header();
        writer.reserve_program_headers(4);
        writer.reserve_hash_section_index();
        writer.reserve_dynsym_section_index();
        writer.reserve_dynstr_section_index();
        if linked.is_some() {
            writer.reserve_gnu_versym_section_index();
            writer.reserve_gnu_verdef_section_index();
        }
        let text_name = writer.add_section_name(b".text");
        let text_index = writer.reserve_section_index();
        writer.reserve_dynamic_section_index();
        writer.reserve_shstrtab_section_index();
        let soname = writer.add_dynamic_string(self.soname.as_bytes());
        let mut dynamic_strings = vec![(elf::DT_SONAME, soname)];
        for needed in linked.iter().flat_map(|linked| linked.needed) {
            dynamic_strings.push((elf::DT_NEEDED, writer.add_dynamic_string(needed.as_bytes())));
        }
        for name in &names {
            writer.add_dynamic_string(name);
            writer.reserve_dynamic_symbol_index();
        }
        let hash_at = writer.reserve_hash(symbol_count, symbol_count);
        let symbols_at = writer.reserve_dynsym();
        let strings_at = writer.reserve_dynstr()?;
        let mut dynamic = vec![
            (elf::DT_HASH, hash_at),
            (elf::DT_STRTAB, strings_at),
            (elf::DT_SYMTAB, symbols_at),
            (elf::DT_STRSZ, writer.dynstr_len().into()),
            (elf::DT_SYMENT, if is_64 { 24 } else { 16 }),
        ];
        let versions_at =
            linked.as_ref().map(|_| (writer.reserve_gnu_versym(), writer.reserve_gnu_verdef(2, 2)));
        if let Some((versym_at, verdef_at)) = versions_at {
            dynamic.extend([
                (elf::DT_VERSYM, versym_at),
                (elf::DT_VERDEF, verdef_at),
                (elf::DT_VERDEFNUM, 2),
                (elf::DT_RELA, writer.reserve_relocations(imported, true)),
                (elf::DT_RELASZ, imported as u64 * RELOCATION_SIZE),
                (elf::DT_RELAENT, RELOCATION_SIZE),
            ]);
        }
        dynamic.push((elf::DT_NULL, 0));
        let text_at = writer.reserve(text.len() as u64, 16);
        let data_at = linked.as_ref().map(|linked| writer.reserve(linked.data.len() as u64, 1));
        let dynamic_at = writer.reserve_dynamic(dynamic_strings.len() + dynamic.len());
        let (writable_at, end) = (data_at.unwrap_or(dynamic_at), writer.reserved_len());
        writer.reserve_shstrtab()?;
        writer.reserve_section_headers();

        writer.write_file_header(&FileHeader {
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            e_type: elf::ET_DYN,
            e_machine,
            e_entry: 0,
            e_flags: elf::FileFlags(0),
        })?;
        writer.write_align_program_headers();
        // The loader writes to the dynamic table, so that is mapped again, one page further on.
        let writable = elf::PF_R | elf::PF_W;
        for (p_type, p_flags, p_offset, p_vaddr, size, p_align) in [
            (elf::PT_LOAD, elf::PF_R | elf::PF_X, 0, 0, writable_at, PAGE),
            (elf::PT_LOAD, writable, writable_at, writable_at + PAGE, end - writable_at, PAGE),
            (elf::PT_DYNAMIC, writable, dynamic_at, dynamic_at + PAGE, end - dynamic_at, 4),
            (elf::PT_GNU_STACK, writable, 0, 0, 0, 16),
        ] {
            let (p_paddr, p_filesz, p_memsz) = (p_vaddr, size, size);
            let segment =
                ProgramHeader { p_type, p_flags, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align };
            writer.write_program_header(&segment);
        }
        writer.write_hash(symbol_count, symbol_count, |index| {
            Some(elf::hash(names[index.checked_sub(1)? as usize]))
        });
        writer.write_null_dynamic_symbol();
        for (index, name) in names.iter().enumerate() {
            let code = index.checked_sub(imported).map(|index| &functions[index].code);
            writer.write_dynamic_symbol(&Sym {
                section: code.map(|_| text_index.0),
                st_name: writer.dynamic_string_offset(Some(writer.get_dynamic_string(name))),
                st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
                st_other: Default::default(),
                st_shndx: Default::default(),
                st_value: code.map_or(0, |code| text_at + code.start as u64),
                st_size: code.map_or(0, |code| code.len() as u64),
            });
        }
        writer.write_dynstr();
        if linked.is_some() {
            let name = writer.dynamic_string_offset(Some(soname));
            self.write_links(&mut writer, name, imported, writable_at + PAGE);
        }
        writer.pad_until(text_at);
        writer.write(text);
        linked.iter().for_each(|linked| writer.write(&linked.data));
        writer.write_align_dynamic();
        for (tag, string) in dynamic_strings {
            writer.write_dynamic_string(tag, string)?;
        }
        for (tag, value) in dynamic {
            writer.write_dynamic(tag, value)?;
        }
        writer.write_shstrtab();

        writer.write_null_section_header();
        writer.write_hash_section_header(hash_at);
        writer.write_dynsym_section_header(symbols_at, 1);
        writer.write_dynstr_section_header(strings_at);
        if let Some((versym_at, verdef_at)) = versions_at {
            writer.write_gnu_versym_section_header(versym_at);
            writer.write_gnu_verdef_section_header(verdef_at);
        }
        writer.write_section_header(&SectionHeader {
            sh_name: writer.section_name_offset(Some(text_name)),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR,
            sh_addr: text_at,
            sh_offset: text_at,
            sh_size: text.len() as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: 16,
            sh_entsize: 0,
        });
        writer.write_dynamic_section_header(dynamic_at + PAGE);
        writer.write_shstrtab_section_header();
        Ok(file)
    }

    /// Writes the symbols' versions and the imports' relocations. `name` is the soname's place among the strings.
    fn write_links(&self, writer: &mut Writer, name: u32, imported: usize, data_address: u64) {
        writer.write_null_gnu_versym();
        (0..imported).for_each(|_| writer.write_gnu_versym(elf::VER_NDX_GLOBAL.into()));
        self.functions.iter().for_each(|_| writer.write_gnu_versym(OWN_VERSION.into()));
        writer.write_align_gnu_verdef();
        let (version, hash) = (elf::VER_DEF_CURRENT, elf::hash(self.soname.as_bytes()));
        for (flags, index) in [(elf::VER_FLG_BASE, elf::VER_NDX_GLOBAL), (Default::default(), OWN_VERSION)] {
            writer.write_gnu_verdef(&Verdef { version, flags, index, aux_count: 1, name, hash });
        }
        writer.write_align_relocation();
        for index in 0..imported as u32 {
            let (r_offset, r_type) = (data_address + 8 * u64::from(index), elf::R_X86_64_GLOB_DAT);
            writer.write_relocation(true, &Rel { r_offset, r_sym: index + 1, r_type, r_addend: 0 });
        }
    }
}
