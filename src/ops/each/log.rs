//! The files that keep each version's output.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::model::LoadedRecipe;
use crate::ops::matrix::stem;
use crate::runner::Output;
use crate::util::files;

/// This file lists the logs that cudaimg has written in a folder, one a line.
const LIST_FILE: &str = ".cudaimg-logs";

/// Writes to the file and to a listener, and keeps the start and the end in `output`.
pub struct Log<'a> {
    file: fs_err::File,
    listener: &'a (dyn Fn(&[u8]) + Sync),
    pub output: Output,
}

impl<'a> Log<'a> {
    pub fn create(path: &Path, listener: &'a (dyn Fn(&[u8]) + Sync)) -> Result<Self> {
        let file = fs_err::File::create(path).context("cannot keep a log; choose a folder with --logs")?;
        Ok(Self { file, listener, output: Output::default() })
    }
}

impl Write for Log<'_> {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.file.write_all(chunk)?;
        (self.listener)(chunk);
        self.output.write(chunk)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The real path of the folder that was asked for, or of a new one among the temporary files.
pub fn folder(given: Option<&Path>) -> Result<PathBuf> {
    let folder = match given {
        Some(folder) => fs_err::create_dir_all(folder).map(|()| folder.to_owned()),
        None => tempfile::Builder::new().prefix("cudaimg-each-").tempdir().map(tempfile::TempDir::keep),
    };
    folder.and_then(fs_err::canonicalize).context("cannot keep logs; choose a folder with --logs")
}

/// A different log file for each recipe, even where two recipes have one name.
pub fn paths(folder: &Path, recipes: &[LoadedRecipe]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for stem in recipes.iter().map(stem) {
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let names = std::iter::once(stem.clone()).chain(numbered);
        let free = names.map(|name| folder.join(name + ".log")).find(|path| !paths.contains(path));
        paths.extend(free);
    }
    paths
}

/// Refuses to replace a file that is not on the folder's list of logs, and adds these paths to the list.
pub fn claim(folder: &Path, paths: &[PathBuf]) -> Result<()> {
    let mut list = std::fs::read_to_string(folder.join(LIST_FILE)).unwrap_or_default();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if !list.lines().any(|line| line == name) {
            ensure!(
                !path.exists(),
                "{} exists, and is not known as a log of cudaimg's; remove it, or give --logs another folder",
                path.display()
            );
            list += &format!("{name}\n");
        }
    }
    files::replace(&folder.join(LIST_FILE), list.as_bytes())
        .context("cannot keep logs; choose a folder with --logs")
}
