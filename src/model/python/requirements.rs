//! Requirements files, in pip's format.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use pep508_rs::VersionOrUrl;
use regex::{Captures, Regex};
use reqwest::Url;

use super::OWN_WHEEL;
use super::syntax::{Requirement, requirement};
use super::wheel_name::{WheelName, file_name};
use crate::model::address::without_secrets;
use crate::model::digest::Sha256;
use crate::model::{files, text};

const MAX_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 100;
const VERSION_CONTROL: [&str; 5] = ["git+", "hg+", "svn+", "bzr+", "git:"];

/// A file and all that it includes.
#[derive(Debug, Default)]
pub struct Requirements {
    pub packages: Vec<Required>,
    pub constraints: Vec<Required>,
    /// The lines that tell pip and uv where to look. They may hold logins.
    pub index_options: Vec<String>,
    pub allows_prereleases: bool,
    /// Those that `--find-links` names.
    pub folders: Vec<PathBuf>,
    /// Each line that matters, with no path of this machine and no login.
    pub meaning: Vec<String>,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    files_read: usize,
}

#[derive(Debug)]
pub struct Required {
    pub requirement: Requirement,
    /// If there are any, its wheel must have one of them.
    pub hashes: Vec<Sha256>,
}

impl Requirements {
    pub fn read(path: &Path) -> Result<Self> {
        let mut all = Self::default();
        all.add_file(path, false)?;
        Ok(all)
    }

    /// Paths in `lines` are relative to `folder`.
    pub fn of_lines(lines: &[String], folder: &Path) -> Result<Self> {
        let mut all = Self::default();
        for (_, line) in lines.iter().flat_map(|item| logical_lines(item)) {
            let is_file = line.ends_with(".txt") && !line.contains(' ');
            let added = if is_file {
                all.add_file(&folder.join(&line), false)
            } else {
                all.add_line(&line, folder, false)
            };
            added.with_context(|| format!("cannot use the requirement `{}`", shown(&line)))?;
        }
        Ok(all)
    }

    /// The wheels that are named by their address or path.
    pub fn addresses(&self) -> impl Iterator<Item = &Url> {
        self.packages.iter().chain(&self.constraints).filter_map(|it| match &it.requirement.version_or_url {
            Some(VersionOrUrl::Url(url)) => Some(url),
            _ => None,
        })
    }

    fn add_file(&mut self, path: &Path, constrains: bool) -> Result<()> {
        let real = fs_err::canonicalize(path).context("cannot read the requirements file")?;
        ensure!(!self.open.contains(&real), "{} includes itself", path.display());
        self.files_read += 1;
        ensure!(self.files_read <= MAX_FILES, "it includes more than the limit of {MAX_FILES} files");
        self.open.push(real);
        for (number, line) in logical_lines(&files::read_text(path, MAX_BYTES)?) {
            self.add_line(&line, path.parent().unwrap_or(path), constrains)
                .with_context(|| format!("{}:{number}: cannot use `{}`", path.display(), shown(&line)))?;
        }
        self.open.pop();
        Ok(())
    }

    fn add_line(&mut self, written: &str, folder: &Path, constrains: bool) -> Result<()> {
        let line = with_variables(written);
        let words = without_secrets(written).split_whitespace().join(" ");
        if line.starts_with('-') {
            self.meaning.push(words);
            return self.add_options(&line, folder, constrains);
        }
        let (named, options) = line.split_at(line.find(" --").unwrap_or(line.len()));
        let required = Required { requirement: located(named.trim(), folder)?, hashes: hashes(options)? };
        self.meaning.push(if constrains { format!("constraint {words}") } else { words });
        if constrains { &mut self.constraints } else { &mut self.packages }.push(required);
        Ok(())
    }

    fn add_options(&mut self, line: &str, folder: &Path, constrains: bool) -> Result<()> {
        let mut words = shlex::split(line).context("a quote is not closed")?.into_iter();
        while let Some(word) = words.next() {
            let (option, joined) = match word.split_once('=').filter(|_| word.starts_with("--")) {
                Some((option, value)) => (option, Some(value)),
                None => match word.split_at_checked(2) {
                    Some((option, value)) if option != "--" && !value.is_empty() => (option, Some(value)),
                    _ => (word.as_str(), None),
                },
            };
            let mut value =
                || joined.map(str::to_owned).or_else(|| words.next()).context("it lacks its value");
            match option {
                "-r" | "--requirement" => self.add_file(&folder.join(value()?), constrains)?,
                "-c" | "--constraint" => self.add_file(&folder.join(value()?), true)?,
                "-e" | "--editable" => match value()? {
                    url if is_version_control(&url) => bail!(version_control()),
                    _ => bail!(
                        "an editable package stays outside the environment; copy your code with `files`, or {OWN_WHEEL}"
                    ),
                },
                "-i" | "--index-url" => {
                    self.index_options.push(format!("--index-url {}", url(&value()?, folder)?))
                }
                "--extra-index-url" => {
                    self.index_options.push(format!("{option} {}", url(&value()?, folder)?))
                }
                "-f" | "--find-links" => {
                    let place = url(&value()?, folder)?;
                    self.folders.extend(place.to_file_path().ok().filter(|_| place.scheme() == "file"));
                    self.index_options.push(format!("--find-links {place}"));
                }
                "--trusted-host" => {
                    self.index_options.push(format!("{option} {}", text::printable(&value()?)))
                }
                "--no-index" => self.index_options.push(option.to_owned()),
                "--pre" => self.allows_prereleases = true,
                "--only-binary" | "--use-feature" => drop(value()?),
                "--prefer-binary" | "--require-hashes" => {}
                "--no-binary" => bail!("cudaimg installs only wheels; {OWN_WHEEL}"),
                _ => bail!("it is no option of a requirements file"),
            }
        }
        Ok(())
    }
}

/// Continued lines joined and comments dropped, each with the number of the line that it starts on.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let (mut lines, mut is_continued) = (Vec::<(usize, String)>::new(), false);
    let text = text.replace("\r\n", "\n").replace('\t', " ");
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let is_comment = line.trim_start().starts_with('#');
        let start = line.trim_end().strip_suffix('\\').filter(|_| !is_comment);
        let part = if is_comment { "" } else { start.unwrap_or(line) };
        match lines.last_mut().filter(|_| is_continued) {
            Some((_, last)) => *last += part,
            None => lines.push((number, part.to_owned())),
        }
        is_continued = start.is_some();
    }
    let bare =
        |(number, line): (_, String)| (number, line.split(" #").next().unwrap_or_default().trim().to_owned());
    lines.into_iter().map(bare).filter(|(_, line)| !line.is_empty()).collect()
}

/// As in pip, `${NAME}` stands for a variable that is set.
fn with_variables(line: &str) -> String {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([A-Z0-9_]+)\}").expect("the pattern is valid"));
    VARIABLE
        .replace_all(line, |found: &Captures| std::env::var(&found[1]).unwrap_or(found[0].to_owned()))
        .into()
}

/// A requirement that may also be an address or a path, with or without `NAME @`.
fn located(text: &str, folder: &Path) -> Result<Requirement> {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?s)^(?:(?<name>[\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*)?(?<place>[^;]*?)(?<extras>\[[^\]]*\])?\s*(?<marker>;.*)?$";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let found = PARTS.captures(text).context("it is no requirement")?;
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    let place = part("place");
    let is_file = [".whl", ".tar.gz", ".zip"].iter().any(|end| place.ends_with(end));
    if part("name").is_empty() && !is_file && !place.contains('/') && !place.starts_with('.') {
        return requirement(text);
    }
    ensure!(!is_version_control(place), version_control());
    let url = url(place, folder)?;
    let file = file_name(&url);
    ensure!(file.ends_with(".whl"), "it is source code, not a wheel; {OWN_WHEEL}");
    let name = WheelName::parse(&file)?.name;
    let name = if part("name").is_empty() { &name } else { part("name") };
    requirement(&format!("{name}{} @ {url} {}", part("extras"), part("marker")))
}

fn url(place: &str, folder: &Path) -> Result<Url> {
    if place.contains("://") {
        return Url::parse(place).context("it is no address");
    }
    let path = std::path::absolute(folder.join(place.trim_start_matches("file:")))?;
    Url::from_file_path(path).map_err(|()| anyhow!("it is no path"))
}

fn hashes(options: &str) -> Result<Vec<Sha256>> {
    let mut hashes = Vec::new();
    for word in options.split([' ', '=']).filter(|word| !["", "--hash"].contains(word)) {
        let hash = word.strip_prefix("sha256:");
        hashes.push(hash.context("after a requirement, cudaimg takes only --hash=sha256:…")?.parse()?);
    }
    Ok(hashes)
}

fn is_version_control(place: &str) -> bool {
    VERSION_CONTROL.iter().any(|scheme| place.starts_with(scheme))
}

fn version_control() -> String {
    format!("it is in version control, and cudaimg installs only wheels; {OWN_WHEEL}")
}

fn shown(line: &str) -> String {
    format!("{:.100}", text::printable(&without_secrets(line)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(text: &str) -> Result<Requirements> {
        Requirements::of_lines(&[text.to_owned()], Path::new("/project"))
    }

    #[test]
    fn each_form_of_a_requirement_is_understood() {
        for (line, expected) in [
            ("Torch == 2.11.0  # the newest", "torch==2.11.0"),
            ("jax[cuda13]\t>=0.10 ; os_name == 'posix'", "jax[cuda13]>=0.10 ; os_name == 'posix'"),
            ("cupy[ctk]", "cupy[ctk]"),
            (
                "./dist/my_lib-1-py3-none-any.whl[gpu]",
                "my-lib[gpu] @ file:///project/dist/my_lib-1-py3-none-any.whl",
            ),
            (
                "a @ https://example.com/a-1%2Bx-py3-none-any.whl",
                "a @ https://example.com/a-1%2Bx-py3-none-any.whl",
            ),
        ] {
            assert_eq!(parsed(line).unwrap().packages[0].requirement.to_string(), expected);
        }
    }

    #[test]
    fn hashes_follow_on_continued_lines() {
        let (one, two) = (Sha256::of("1"), Sha256::of("2"));
        let text =
            format!("a==1 \\\r\n  --hash=sha256:{one} \\\r\n  --hash sha256:{two}\r\n  # via b \\\r\nb\r\n");
        let packages = parsed(&text).unwrap().packages;
        assert_eq!(packages.iter().map(|it| it.hashes.clone()).collect_vec(), [vec![one, two], vec![]]);
    }

    #[test]
    fn a_carriage_return_alone_ends_a_comment() {
        assert_eq!(parsed("# tools\ra\rb # ours\rc").unwrap().meaning, ["a", "b", "c"]);
    }

    #[test]
    fn options_are_spelled_in_one_way() {
        let all = parsed("-ihttps://example.com/a --pre\n--extra-index-url=https://example.com/b\n-f wheels")
            .unwrap();
        let expected = [
            "--index-url https://example.com/a",
            "--extra-index-url https://example.com/b",
            "--find-links file:///project/wheels",
        ];
        assert_eq!(all.index_options, expected);
        assert_eq!((all.allows_prereleases, all.folders), (true, vec!["/project/wheels".into()]));
    }

    proptest! {
        #![proptest_config(crate::model::seeded(2000))]

        #[test]
        fn no_line_panics(
            line in r#"([ab1._é-]{1,3}|[ \[\](),;@=<>~!*'"\\#]|==| and | in |extra|os_name|python_version|\.whl|--hash){0,12}"#
        ) {
            let _ = parsed(&line);
            let _ = parsed(&format!("a;{line}"));
        }
    }
}
