//! Writes link stubs: shared libraries whose functions only return an error.

use anyhow::Result;

use super::library::{Function, Library};
use crate::model::Platform;

/// The one function that returns a string instead of a status.
const ERROR_STRING: &[u8] = b"nvmlErrorString";
const MESSAGE: &[u8] = b"a link stub was loaded in place of the NVIDIA driver's library\0";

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
    let [return_status, return_message] = machine_code(status, platform);
    let (middle, end) = (return_status.len(), return_status.len() + return_message.len());
    let code = |name| if name == ERROR_STRING { middle..end } else { 0..middle };
    let functions = names.iter().map(|name| Function { name, code: code(name) }).collect();
    let text = [&return_status, &return_message, MESSAGE].concat();
    Library { soname, platform, text, functions, linked: None }.write()
}
