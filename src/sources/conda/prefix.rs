//! Replaces the folder that a binary file was built in, without moving any other byte.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Result, ensure};
use bstr::ByteSlice;

const CHUNK_BYTES: u64 = 256 << 10;
/// A chunk is extended to the end of its last string, so that no path is cut in two.
const MAX_STRING_BYTES: u64 = 32 << 20;

/// The text in a file that stands for the environment's folder.
pub struct Placeholder {
    pub text: String,
    pub is_binary: bool,
}

/// Each C string that holds the placeholder gets the prefix, and is padded with zeros to its old length.
pub struct BinaryReplacer<'a, R> {
    input: BufReader<R>,
    placeholder: &'a str,
    prefix: &'a str,
    chunk: Cursor<Vec<u8>>,
}

impl<'a, R: Read> BinaryReplacer<'a, R> {
    pub fn new(input: R, placeholder: &'a str, prefix: &'a str) -> Result<Self> {
        ensure!(prefix.len() <= placeholder.len(), "a program has no room for the folder {prefix}");
        ensure!(!placeholder.contains('\0'), "the prefix to replace holds a NUL byte");
        Ok(Self { input: BufReader::new(input), placeholder, prefix, chunk: Cursor::default() })
    }

    fn next_chunk(&mut self) -> io::Result<()> {
        let mut chunk = std::mem::take(self.chunk.get_mut());
        chunk.clear();
        (&mut self.input).take(CHUNK_BYTES).read_to_end(&mut chunk)?;
        if (&mut self.input).take(MAX_STRING_BYTES).read_until(0, &mut chunk)? as u64 == MAX_STRING_BYTES {
            return Err(io::Error::other("it has a string over the limit of 32 MiB"));
        }
        let mut start = 0;
        while let Some(found) = chunk[start..].find(self.placeholder) {
            start += found;
            let end = chunk[start..].find_byte(0).map_or(chunk.len(), |length| start + length);
            let mut replaced = chunk[start..end].replace(self.placeholder, self.prefix);
            replaced.resize(end - start, 0);
            chunk[start..end].copy_from_slice(&replaced);
            start = end;
        }
        self.chunk = Cursor::new(chunk);
        Ok(())
    }
}

impl<R: Read> Read for BinaryReplacer<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.fill_buf()?.is_empty() {
            self.next_chunk()?;
        }
        self.chunk.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pads_each_string_wherever_a_chunk_ends() {
        for before in CHUNK_BYTES as usize - 24..CHUNK_BYTES as usize + 2 {
            let start = vec![0; before];
            let input = [&start[..], b"/build/a:/build/b\0rest\0/build"].concat();
            let mut output = Vec::new();
            BinaryReplacer::new(&input[..], "/build", "/env").unwrap().read_to_end(&mut output).unwrap();
            assert_eq!(output[before..].as_bstr(), b"/env/a:/env/b\0\0\0\0\0rest\0/env\0\0".as_bstr());
        }
    }
}
