//! Reads `.dockerignore` as Docker does. Unlike in `.gitignore`, every pattern starts at the file's own
//! folder, and `!` can bring back a path inside an ignored folder.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex::bytes::Regex;

use crate::model::ImagePath;
use crate::util::files;

pub const IGNORE_FILES: [&str; 2] = [".dockerignore", ".containerignore"];
const MAX_BYTES: u64 = 1 << 20;
const WILDCARDS: [char; 4] = ['*', '?', '[', '\\'];

pub struct DockerIgnore {
    rules: Vec<Rule>,
    /// The copied folder, relative to the folder of `.dockerignore`.
    from: ImagePath,
}

struct Rule {
    /// Matches the paths that the pattern names, and everything below them.
    regex: Regex,
    /// The pattern up to its first wildcard.
    literal_start: String,
    is_exception: bool,
}

impl DockerIgnore {
    /// Reads the rules in `folder` for the paths below `from`; `None` if `from` is not inside `folder`.
    pub fn read(folder: &Path, from: &Path) -> Result<Option<Self>> {
        let file = IGNORE_FILES.iter().map(|name| folder.join(name)).find(|file| file.exists());
        let (Some(file), Ok(from)) = (file, from.strip_prefix(folder)) else { return Ok(None) };
        let from = ImagePath::new(from.as_os_str().as_encoded_bytes())?;
        let parsed = Self::parse(&files::read_text(&file, MAX_BYTES)?, from);
        parsed.map(Some).with_context(|| format!("cannot read {}", file.display()))
    }

    fn parse(text: &str, from: ImagePath) -> Result<Self> {
        let lines =
            text.lines().zip(1..).filter(|(line, _)| !line.starts_with('#') && !line.trim().is_empty());
        let rules = lines.map(|(line, number)| {
            Rule::parse(line.trim()).with_context(|| format!("line {number} is no pattern"))
        });
        let mut ignore = Self { rules: rules.collect::<Result<_>>()?, from };
        // A folder that the recipe names is copied even if it is ignored whole, as `build` often is.
        if !ignore.from.is_root() && !ignore.may_keep_below(&ImagePath::default()) {
            ignore.rules.retain(|rule| !rule.regex.is_match(ignore.from.as_bytes()));
        }
        Ok(ignore)
    }

    /// The last pattern that matches decides.
    pub fn ignores(&self, path: &ImagePath) -> bool {
        let path = self.full_path(path);
        self.rules.iter().rfind(|rule| rule.regex.is_match(&path)).is_some_and(|rule| !rule.is_exception)
    }

    /// An ignored folder is still entered if an exception could match in it.
    pub fn leaves_out(&self, path: &ImagePath, is_folder: bool) -> bool {
        self.ignores(path) && !(is_folder && self.may_keep_below(path))
    }

    /// Whether an exception could match something in this folder.
    fn may_keep_below(&self, folder: &ImagePath) -> bool {
        let inside = [&self.full_path(folder)[..], b"/"].concat();
        let mut starts =
            self.rules.iter().filter(|rule| rule.is_exception).map(|rule| rule.literal_start.as_bytes());
        starts.any(|start| start.starts_with(&inside) || inside.starts_with(start))
    }

    fn full_path(&self, path: &ImagePath) -> Vec<u8> {
        bstr::join("/", self.from.parts().chain(path.parts()))
    }
}

impl Rule {
    fn parse(line: &str) -> Result<Self> {
        let pattern = line.strip_prefix('!').unwrap_or(line).trim();
        ensure!(!pattern.is_empty(), "`!` needs a path after it");
        let pattern = String::from_utf8_lossy(ImagePath::lexical(pattern).as_bytes()).into_owned();
        let regex = Regex::new(&format!("(?s)^{}(?:/|$)", translate(&pattern)?))
            .ok()
            .context("its brackets are wrong")?;
        let literal_start = pattern.split(WILDCARDS).next().unwrap_or_default().to_owned();
        Ok(Self { regex, literal_start, is_exception: line.starts_with('!') })
    }
}

/// Translates a pattern to a regular expression. A file's name need not be UTF-8, so `*` matches bytes.
fn translate(pattern: &str) -> Result<String> {
    if let Some(ending) =
        pattern.strip_prefix("**").filter(|rest| !rest.starts_with('/') && !rest.contains(WILDCARDS))
    {
        return Ok(format!("(?-u:.*){}", regex::escape(ending)));
    }
    let (mut regex, mut letters, mut in_brackets) = (String::new(), pattern.chars().peekable(), false);
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => regex += &regex::escape(&letters.next().context("it ends in a backslash")?.to_string()),
            '[' | ']' if in_brackets == (letter == ']') => {
                in_brackets = !in_brackets;
                regex.push(letter);
            }
            '^' | '-' if in_brackets => regex.push(letter),
            '*' if !in_brackets && letters.next_if_eq(&'*').is_some() => {
                letters.next_if_eq(&'/');
                regex += if letters.peek().is_some() { "(?-u:.*/)?" } else { "(?-u:.*)" };
            }
            '*' if !in_brackets => regex += "(?-u:[^/]*)",
            '?' if !in_brackets => regex += "[^/]",
            _ => regex += &regex::escape(&letter.to_string()),
        }
    }
    Ok(regex)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_folder_with_no_exception_below_is_ignored_whole(text in r"([ab*?!/.\[\]^\\-]{1,5}\n){1,4}", path in "[ab]{1,2}(/[ab]){0,2}") {
            let Ok(ignore) = DockerIgnore::parse(&text, ImagePath::default()) else { return Ok(()) };
            let folder = ImagePath::lexical(&path);
            if ignore.ignores(&folder) && !ignore.may_keep_below(&folder) {
                prop_assert!(ignore.ignores(&folder.join("a").unwrap()));
            }
        }
    }
}
