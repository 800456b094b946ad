//! Asks git which files it tracks, and which it ignores.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::printable;

#[derive(Default)]
pub struct GitFiles {
    /// The tracked files, and the folders above them.
    pub tracked: HashSet<PathBuf>,
    pub ignored: HashSet<PathBuf>,
    /// Whether only `.gitignore` files count, and not the lists of this user or this clone.
    pub is_portable: bool,
}

impl GitFiles {
    /// Adds the files below a folder, if it belongs to a repository. A submodule needs a call of its own.
    pub fn add(&mut self, folder: &Path) -> Result<()> {
        if !folder.ancestors().any(|above| above.join(".git").exists()) {
            return Ok(());
        }
        self.query(folder)
            .with_context(|| format!("cannot tell which files git ignores in {}", folder.display()))
    }

    fn query(&mut self, folder: &Path) -> Result<()> {
        let tracked = list(folder, &["--cached"])?;
        // The folder merely lies in another project, which may ignore all of it.
        if tracked.is_empty() && !folder.join(".git").exists() {
            return Ok(());
        }
        self.tracked.extend(tracked.iter().flat_map(|path| path.ancestors()).map(Path::to_owned));
        let rules =
            if self.is_portable { "--exclude-per-directory=.gitignore" } else { "--exclude-standard" };
        self.ignored.extend(list(folder, &["--others", "--ignored", rules, "--directory"])?);
        Ok(())
    }
}

fn list(folder: &Path, options: &[&str]) -> Result<Vec<PathBuf>> {
    let mut git = Command::new("git");
    git.args(["ls-files", "-z"]).args(options).current_dir(folder);
    let output = git.output().context("cannot run git")?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "git says {}", printable(stderr.lines().next().unwrap_or("nothing")));
    let names = output.stdout.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| folder.join(OsStr::from_bytes(name))).collect())
}
