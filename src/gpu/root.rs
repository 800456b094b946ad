use std::path::{Path, PathBuf};

use itertools::Itertools;

/// The folder that stands for `/`. Paths go in and come out as the host itself would name them.
/// What cannot be read counts as absent: most of these files exist only on some machines.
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

    /// Where this process finds the host's `path`.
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

    /// The last part of a link's target, which is how sysfs names drivers and groups.
    pub fn link_name(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(self.join(path).read_link().ok()?.file_name()?.to_str()?.to_owned())
    }

    /// `path` with every link followed.
    pub fn real(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        Some(Path::new("/").join(self.join(path).canonicalize().ok()?.strip_prefix(&self.0).ok()?))
    }

    /// The names in a folder, sorted.
    pub fn names(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = self.join(folder).read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).sorted().collect()
    }
}
