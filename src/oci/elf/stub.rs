//! Writes link stubs: shared libraries whose functions only return an error.

use anyhow::Result;
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use super::info::machine_of;
use crate::model::Platform;

/// The one function that returns a string instead of a status.
const ERROR_STRING: &[u8] = b"nvmlErrorString";
const MESSAGE: &[u8] = b"a link stub was loaded in place of the NVIDIA driver's library\0";
/// The largest page size of any of the platforms.
const PAGE: u64 = 64 << 10;

/// The code of a function that returns `status`, and one that returns the address right after itself.
fn machine_code(status: u8, platform: Platform) -> [Vec<u8>; 2] {
    // mov eax, status; ret
    let x86_status = vec![0xb8, status, 0, 0, 0, 0xc3];
    let arm = |first: u32| [first.to_le_bytes(), 0xd65f_03c0_u32.to_le_bytes()].concat();
    match platform {
        // lea rax, [rip + 1]; ret
        Platform::Amd64 => [x86_status, vec![0x48, 0x8d, 0x05, 1, 0, 0, 0, 0xc3]],
        // call next; next: pop eax; add eax, 5; ret
        Platform::I386 => [x86_status, vec![0xe8, 0, 0, 0, 0, 0x58, 0x83, 0xc0, 5, 0xc3]],
        // mov w0, status; ret, and adr x0, . + 8; ret
        Platform::Arm64 => [arm(0x5280_0000 | u32::from(status) << 5), arm(0x1000_0040)],
    }
}

/// A library whose functions have these names, and only return `status`.
pub fn write_stub(soname: &str, names: &[Vec<u8>], status: u8, platform: Platform) -> Result<Vec<u8>> {
    let (e_machine, is_64) = machine_of(platform);
    let [return_status, return_message] = machine_code(status, platform);
    let text = [&return_status, &return_message, MESSAGE].concat();
    let symbol_count = names.len() as u32 + 1;
    let mut file = Vec::new();
    let mut writer = Writer::new(Endianness::Little, is_64, &mut file);

    writer.reserve_file_header();
    writer.reserve_program_headers(4);
    writer.reserve_hash_section_index();
    writer.reserve_dynsym_section_index();
    writer.reserve_dynstr_section_index();
    let text_name = writer.add_section_name(b".text");
    let text_index = writer.reserve_section_index();
    writer.reserve_dynamic_section_index();
    writer.reserve_shstrtab_section_index();
    let soname = writer.add_dynamic_string(soname.as_bytes());
    for name in names {
        writer.add_dynamic_string(name);
        writer.reserve_dynamic_symbol_index();
    }
    let hash_at = writer.reserve_hash(symbol_count, symbol_count);
    let symbols_at = writer.reserve_dynsym();
    let strings_at = writer.reserve_dynstr()?;
    let text_at = writer.reserve(text.len() as u64, 16);
    let dynamic = [
        (elf::DT_HASH, hash_at),
        (elf::DT_STRTAB, strings_at),
        (elf::DT_SYMTAB, symbols_at),
        (elf::DT_STRSZ, writer.dynstr_len().into()),
        (elf::DT_SYMENT, if is_64 { 24 } else { 16 }),
        (elf::DT_NULL, 0),
    ];
    let dynamic_at = writer.reserve_dynamic(1 + dynamic.len());
    let dynamic_size = writer.reserved_len() - dynamic_at;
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
        (elf::PT_LOAD, elf::PF_R | elf::PF_X, 0, 0, dynamic_at, PAGE),
        (elf::PT_LOAD, writable, dynamic_at, dynamic_at + PAGE, dynamic_size, PAGE),
        (elf::PT_DYNAMIC, writable, dynamic_at, dynamic_at + PAGE, dynamic_size, 4),
        (elf::PT_GNU_STACK, writable, 0, 0, 0, 16),
    ] {
        let (p_paddr, p_filesz, p_memsz) = (p_vaddr, size, size);
        let segment =
            ProgramHeader { p_type, p_flags, p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align };
        writer.write_program_header(&segment);
    }
    writer.write_hash(symbol_count, symbol_count, |index| {
        Some(elf::hash(&names[index.checked_sub(1)? as usize]))
    });
    writer.write_null_dynamic_symbol();
    for name in names {
        let (offset, code) =
            if name == ERROR_STRING { (return_status.len(), &return_message) } else { (0, &return_status) };
        writer.write_dynamic_symbol(&Sym {
            section: Some(text_index.0),
            st_name: writer.dynamic_string_offset(Some(writer.get_dynamic_string(name))),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
            st_other: Default::default(),
            st_shndx: Default::default(),
            st_value: text_at + offset as u64,
            st_size: code.len() as u64,
        });
    }
    writer.write_dynstr();
    writer.pad_until(text_at);
    writer.write(&text);
    writer.write_align_dynamic();
    writer.write_dynamic_string(elf::DT_SONAME, soname)?;
    for (tag, value) in dynamic {
        writer.write_dynamic(tag, value)?;
    }
    writer.write_shstrtab();

    writer.write_null_section_header();
    writer.write_hash_section_header(hash_at);
    writer.write_dynsym_section_header(symbols_at, 1);
    writer.write_dynstr_section_header(strings_at);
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
