use std::path::Path;

use anyhow::{Result, ensure};

use crate::util::text;

/// Fails unless `folder` has `bytes` free. `flag` is the option that chooses the folder.
pub fn require(folder: &Path, bytes: u64, flag: &str) -> Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    // Some network file systems report no size at all.
    ensure!(
        bytes <= free || disk.f_blocks == 0,
        "this needs about {} in {}, which has {} free; make room there, or choose another folder with {flag}",
        text::bytes(bytes),
        folder.display(),
        text::bytes(free)
    );
    Ok(())
}
