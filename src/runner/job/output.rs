//! Collects a job's output, up to a limit.

use std::io::{self, Write};

/// A longer output keeps only its start and its end.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Output(pub Vec<u8>);

impl Output {
    pub fn push(&mut self, chunk: &[u8]) {
        self.0.extend_from_slice(chunk);
        if self.0.len() > MAX_BYTES {
            let middle = MAX_BYTES / 4..self.0.len() - MAX_BYTES / 4;
            self.0.splice(middle, *b"\n[output left out]\n");
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

impl Write for Output {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.push(chunk);
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_output_keeps_its_start_and_its_end() {
        let mut output = Output(b"first".to_vec());
        (0..1000).for_each(|_| output.push(&[b'.'; 10_000]));
        output.push(b"last");
        assert!(output.0.len() <= MAX_BYTES);
        assert!(output.0.starts_with(b"first") && output.0.ends_with(b"last"));
    }
}
