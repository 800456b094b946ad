//! The file of `--junit`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::util::files;

const ROOT_ELEMENT: &str = r#"<testsuites name="cudaimg "#;

/// A path that is safe to write: nothing exists there, or only an earlier report of cudaimg.
pub struct JunitFile(PathBuf);

impl JunitFile {
    pub fn at(path: PathBuf) -> Result<Self> {
        ensure!(
            !path.exists() || path.is_file() && is_replaceable(&path)?,
            "{} exists, and is not a report that cudaimg wrote; remove it, or give --junit another name",
            path.display()
        );
        Ok(Self(path))
    }

    pub fn write(&self, report: &str) -> Result<()> {
        let write = || {
            self.0.parent().map(fs_err::create_dir_all).transpose()?;
            files::replace(&self.0, report.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", self.0.display()))
    }
}

fn is_replaceable(path: &Path) -> Result<bool> {
    let start = files::first_bytes(fs_err::File::open(path)?, 128)?;
    Ok(start.is_empty() || files::decode(&start).contains(ROOT_ELEMENT))
}
