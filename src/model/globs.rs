use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::path::ImagePath;

/// Maps globs to values. `*` does not match `/`.
pub struct Globs<T> {
    set: GlobSet,
    values: Vec<T>,
}

impl<T> Globs<T> {
    pub fn new<S: AsRef<str>>(globs: impl IntoIterator<Item = (S, T)>) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        let mut values = Vec::new();
        for (glob, value) in globs {
            let built =
                GlobBuilder::new(glob.as_ref()).literal_separator(true).empty_alternates(true).build();
            set.add(built.context("the recipe has a wrong glob")?);
            values.push(value);
        }
        Ok(Self { set: set.build()?, values })
    }

    /// The values of the globs that match, in the order given.
    pub fn matches(&self, path: &ImagePath) -> impl Iterator<Item = &T> + use<'_, T> {
        self.set.matches(path.as_path()).into_iter().map(|index| &self.values[index])
    }

    /// The values of the globs that match `path` or an ancestor, each with the matched path, outermost first.
    pub fn covering<'a>(&'a self, path: &'a ImagePath) -> impl Iterator<Item = (&'a T, ImagePath)> {
        path.prefixes().flat_map(|prefix| self.matches(&prefix).map(move |value| (value, prefix.clone())))
    }
}
