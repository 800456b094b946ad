//! Tar headers with no field that could vary between machines.

use tar::{EntryType, Header};

use crate::model::ImagePath;
use crate::oci::entry::{Kind, Meta};

const BLOCK: u64 = 512;
pub const END_OF_ARCHIVE: &[u8] = &[0; 2 * BLOCK as usize];

/// The blocks that come before an entry's body. `tar::Builder` cannot be used, because it needs the
/// uncompressed body and rewrites link targets.
pub fn encode(path: &ImagePath, meta: &Meta, mtime: u64) -> Vec<u8> {
    let (entry_type, suffix, link): (_, &[u8], &[u8]) = match &meta.kind {
        Kind::File { .. } => (EntryType::Regular, b"", b""),
        Kind::Dir => (EntryType::Directory, b"/", b""),
        Kind::Symlink(target) => (EntryType::Symlink, b"", &target.0),
        Kind::Hardlink(first) => (EntryType::Link, b"", first.as_bytes()),
    };
    let mut blocks = Vec::new();
    let mut header = blank(entry_type, meta.size());
    let fields = header.as_old_mut();
    set_text(&mut fields.linkname, link, EntryType::GNULongLink, &mut blocks);
    set_text(&mut fields.name, &[path.as_bytes(), suffix].concat(), EntryType::GNULongName, &mut blocks);
    header.set_mode(meta.mode);
    header.set_uid(meta.uid);
    header.set_gid(meta.gid);
    header.set_mtime(mtime);
    header.set_cksum();
    blocks.extend(header.as_bytes());
    blocks
}

/// The zeros that follow a body of this size.
pub fn padding(size: u64) -> &'static [u8] {
    &END_OF_ARCHIVE[..(size.wrapping_neg() % BLOCK) as usize]
}

fn blank(entry_type: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(entry_type);
    header.set_size(size);
    header.set_mode(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Text that is too long for its field also goes into a GNU long-name entry before the header.
fn set_text(field: &mut [u8; 100], text: &[u8], overflow_type: EntryType, blocks: &mut Vec<u8>) {
    let fits = text.len().min(field.len());
    field[..fits].copy_from_slice(&text[..fits]);
    if fits < text.len() {
        let size = text.len() as u64 + 1;
        let mut header = blank(overflow_type, size);
        header.as_old_mut().name[..13].copy_from_slice(b"././@LongLink");
        header.set_cksum();
        blocks.extend([header.as_bytes(), text, b"\0", padding(size)].concat());
    }
}
