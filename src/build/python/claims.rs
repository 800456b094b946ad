//! Paths that two wheels claim. An installer would let the last one win, and say nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use crate::model::ImagePath;

/// Many wheels hold these by mistake, and nothing imports them.
const STRAY_FOLDERS: [&[u8]; 6] = [b"benchmarks", b"doc", b"docs", b"examples", b"test", b"tests"];

/// A file's size and CRC-32.
pub type Content = (u64, u32);

pub struct Claims<'a> {
    site_packages: ImagePath,
    files: BTreeMap<ImagePath, (&'a str, Content)>,
    pub warnings: BTreeSet<String>,
}

impl<'a> Claims<'a> {
    pub fn new(site_packages: ImagePath) -> Self {
        Self { site_packages, files: BTreeMap::new(), warnings: BTreeSet::new() }
    }

    /// Whether the path was still free. Wheels may share a file that is the same in both.
    pub fn add(&mut self, wheel: &'a str, path: &ImagePath, content: Content) -> Result<bool> {
        let other = match self.files.get(path) {
            Some(&(_, theirs)) if theirs == content => return Ok(false),
            Some(&(other, _)) if self.is_stray(path) => {
                self.warnings.insert(format!(
                    "{other} and {wheel} have different files at /{path}; the image has one"
                ));
                return Ok(false);
            }
            Some(&(other, _)) => Some(other),
            None => self.above_or_below(path),
        };
        match other {
            Some(other) if other == wheel => {
                bail!("it needs a folder where it has a file, at or above /{path}")
            }
            Some(other) => bail!(
                "the wheels of {other} and {wheel} both claim /{path}, and differ there; \
                 leave one out with `exclude` in `[python]`"
            ),
            None => Ok(self.files.insert(path.clone(), (wheel, content)).is_none()),
        }
    }

    /// The wheel that has a file where `path` needs a folder, or a folder at `path`.
    fn above_or_below(&self, path: &ImagePath) -> Option<&'a str> {
        let mut folder = path.clone();
        folder.push(b"");
        let next = self.files.range(folder..).next();
        let below = next.filter(|(other, _)| other.strip_prefix(path).is_some()).map(|(_, claim)| claim);
        below
            .or_else(|| path.parent().prefixes().find_map(|above| self.files.get(&above)))
            .map(|(wheel, _)| *wheel)
    }

    fn is_stray(&self, path: &ImagePath) -> bool {
        let Some(inside) = path.strip_prefix(&self.site_packages) else { return false };
        let is_code = [".py", ".so", ".pth"].iter().any(|end| inside.name().ends_with(end.as_bytes()));
        let is_loose = inside.parent().is_root() && !is_code;
        is_loose || inside.parts().next().is_some_and(|top| STRAY_FOLDERS.contains(&top))
    }
}
