//! The recipe's rules, which map each path of a download to a path in the toolkit.

use anyhow::{Result, ensure};
use bstr::ByteSlice;

use crate::model::{Globs, ImagePath, Layout, Rule};

pub struct Rules<'a> {
    rules: &'a [Rule],
    globs: Globs<usize>,
    /// The first rule whose `from` is the download's root, which no glob can express.
    for_root: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub enum Placement<'a> {
    /// The path below the toolkit's root, and the component if the rule names one.
    Placed(ImagePath, Option<&'a str>),
    Dropped {
        why: &'a str,
    },
    NoRule,
}

impl<'a> Rules<'a> {
    pub fn new(layout: &'a Layout) -> Result<Self> {
        let rules = &layout.rules;
        for rule in rules {
            ensure!(
                rule.to.is_some() != rule.drop.is_some(),
                "the rule for {:?} needs either `to` or `drop`",
                rule.from.as_slice()
            );
        }
        let globs = rules
            .iter()
            .zip(0..)
            .flat_map(|(rule, index)| rule.from.as_slice().iter().map(move |glob| (glob, index)));
        let for_root = globs.clone().find(|(glob, _)| glob.is_empty()).map(|(_, index)| index);
        Ok(Self { rules, for_root, globs: Globs::new(globs.filter(|(glob, _)| !glob.is_empty()))? })
    }

    /// `wheel` fills in `{wheel}`.
    pub fn place(&self, path: &ImagePath, wheel: &str) -> Result<Placement<'a>> {
        let matches = self.globs.covering(path).map(|(&index, matched)| (index, matched));
        let from_root = self.for_root.map(|index| (index, ImagePath::default()));
        let Some((index, matched)) = matches.chain(from_root).min_by_key(|(index, _)| *index) else {
            return Ok(Placement::NoRule);
        };
        let rule = &self.rules[index];
        let Some(to) = &rule.to else {
            return Ok(Placement::Dropped { why: rule.drop.as_deref().unwrap_or_default() });
        };
        let to = to.replace("{wheel}", wheel).as_bytes().replace("{name}", matched.name());
        let inside = path.strip_prefix(&matched).unwrap_or_default();
        Ok(Placement::Placed(ImagePath::new(to)?.join(inside.as_bytes())?, rule.component.as_deref()))
    }
}
