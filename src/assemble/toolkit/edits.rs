//! The recipe's fixes to source files.

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::bytes::{Regex, RegexBuilder};

use crate::model::{Edit, Globs, ImagePath};

pub struct Edits<'a> {
    edits: &'a [Edit],
    paths: Globs<usize>,
    patterns: Vec<Regex>,
    applied: Vec<bool>,
}

impl<'a> Edits<'a> {
    pub fn new(edits: &'a [Edit]) -> Result<Self> {
        let pattern = |edit: &Edit| {
            let built = RegexBuilder::new(&edit.find).multi_line(true).crlf(true).unicode(false).build();
            built.with_context(|| format!("the edit of {} has a wrong `find`", edit.path))
        };
        Ok(Self {
            edits,
            paths: Globs::new(edits.iter().map(|edit| &edit.path).zip(0..))?,
            patterns: edits.iter().map(pattern).try_collect()?,
            applied: vec![false; edits.len()],
        })
    }

    /// The indexes of the edits for a file with these names, in the recipe's order.
    pub fn of(&self, aliases: impl Iterator<Item = ImagePath>) -> Vec<usize> {
        aliases.flat_map(|path| self.paths.matches(&path).copied()).sorted().dedup().collect()
    }

    pub fn apply(&mut self, chosen: &[usize], mut content: Vec<u8>) -> Vec<u8> {
        for &index in chosen {
            let pattern = &self.patterns[index];
            self.applied[index] |= pattern.is_match(&content);
            content = pattern.replace_all(&content, self.edits[index].replace.as_bytes()).into_owned();
        }
        content
    }

    pub fn unapplied(&self) -> impl Iterator<Item = &'a Edit> {
        self.edits.iter().zip(&self.applied).filter(|(_, applied)| !**applied).map(|(edit, _)| edit)
    }
}
