//! The `exclude` of a `files` entry.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use globset::{GlobBuilder, GlobMatcher};
use itertools::Itertools;

use crate::model::ImagePath;
use crate::sources::listing::Listing;

pub struct Exclude<'a>(Vec<Glob<'a>>);

struct Glob<'a> {
    text: &'a str,
    matcher: GlobMatcher,
    has_matched: Cell<bool>,
}

impl<'a> Exclude<'a> {
    pub fn new(globs: &'a [String]) -> Result<Self> {
        let globs = globs.iter().map(|text| {
            ensure!(
                !text.starts_with('!'),
                "{text:?} cannot bring a file back; give that file an entry of its own"
            );
            ensure!(!text.trim_matches(['/', ' ']).is_empty(), "{text:?} would match every file; remove it");
            Ok(Glob { text, matcher: matcher(text, false)?, has_matched: false.into() })
        });
        globs.try_collect().map(Self).context("cannot read `exclude`")
    }

    pub fn matches(&self, path: &ImagePath) -> bool {
        let matching = self.0.iter().filter(|glob| glob.matcher.is_match(path.as_path())).collect_vec();
        matching.iter().for_each(|glob| glob.has_matched.set(true));
        !matching.is_empty()
    }

    /// Refuses a glob that matched nothing, if another reading of the glob matches a listed file.
    pub fn check_spelling(&self, from: &Path, to: &str, listing: &Listing) -> Result<()> {
        for Glob { text, .. } in self.0.iter().filter(|glob| !glob.has_matched.get()) {
            // A bare name such as `build` may differ from `BUILD` on purpose, so its case counts.
            let ignore_case = text.contains(['.', '/']);
            let readings =
                other_readings(text, from, to).into_iter().flat_map(|glob| matcher(&glob, ignore_case));
            for reading in readings {
                if let Some((path, _)) =
                    listing.entries().skip(1).find(|(path, _)| reading.is_match(path.as_path()))
                {
                    bail!(
                        "{text:?} in `exclude` matches nothing, so {} would be packed; \
                         a path is spelled as it is below `from`, as in {:?}",
                        listing.on_disk(path).display(),
                        format!("/{}", globset::escape(&path.to_string()))
                    );
                }
            }
        }
        Ok(())
    }
}

/// A glob with no `/` before its end matches a name at any depth.
fn matcher(glob: &str, ignore_case: bool) -> Result<GlobMatcher> {
    let glob = glob.trim_end_matches('/');
    let glob = if glob.contains('/') {
        glob.trim_start_matches("./").trim_start_matches('/').into()
    } else {
        format!("**/{glob}")
    };
    let mut builder = GlobBuilder::new(&glob);
    builder.literal_separator(true).empty_alternates(true).case_insensitive(ignore_case);
    Ok(builder.build()?.compile_matcher())
}

/// What a glob may have been meant as: with stray spaces or Windows' separators, starting above `from` or at the
/// image's root, at any depth, with literal brackets, or as a list.
fn other_readings(text: &str, from: &Path, to: &str) -> Vec<String> {
    let glob = text.trim().replace('\\', "/");
    let parts = glob.split('/').filter(|part| !matches!(*part, "" | "." | "..")).collect_vec();
    let is_above = |above: String| from.ends_with(&above) || Path::new(to).ends_with(&above);
    let starts = (0..parts.len()).filter(|&start| is_above(parts[..start].join("/")));
    let below_from = starts.map(|start| format!("/{}", parts[start..].join("/")));
    let at_any_depth = (!glob.starts_with('/') && !glob.starts_with("./")).then(|| format!("**/{glob}"));
    let listed = glob.split([',', ';']).map(|item| item.trim().to_owned()).filter(|item| !item.is_empty());
    below_from.chain([glob.clone(), glob.replace('[', "[[]")]).chain(at_any_depth).chain(listed).collect()
}
