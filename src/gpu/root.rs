use std::path::{Path, PathBuf};

use itertools::Itertools;

/// The folder that stands for `/`. Arguments and results are paths as the host names them.
/// An unreadable file counts as absent, since most of these files exist only on some machines.
#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Default for Root {
    fn default() -> Self {
        Self("/".into())
    }
}

impl Root {
    pub fn at(folder: &Path) -> Self {
        Self(folder.canonicalize().unwrap_or_else(|_| folder.to_owned()))
    }

    /// Returns the location of the host's `path` for this process.
    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.join(path).exists()
    }

    pub fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(String::from_utf8_lossy(&std::fs::read(self.join(path)).ok()?).trim().to_owned())
    }

    /// Returns the last part of a symlink's target, which is how sysfs names drivers and groups.
    pub fn link_name(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(self.join(path).read_link().ok()?.file_name()?.to_str()?.to_owned())
    }

    /// Resolves every symlink in `path`.
    pub fn real(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        Some(Path::new("/").join(self.join(path).canonicalize().ok()?.strip_prefix(&self.0).ok()?))
    }

    /// Lists the names in a folder, sorted.
    pub fn names(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = self.join(folder).read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).sorted().collect()
    }
}
