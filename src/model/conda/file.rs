//! The files in which people keep a conda environment.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;
use serde_yaml::Value;

use super::channel::Channel;
use super::locks::{self, Locked};
use super::spec::Spec;
use crate::model::lock::Pin;
use crate::util::{files, pattern, printable, without_secrets};

const MAX_BYTES: u64 = 16 << 20;
/// The YAML parser's time grows with the square of the nesting.
const MAX_NESTING: usize = 32;

/// The content of an environment.yml or a list of packages, which has `specs`, or of a lock, which has `pins`.
#[derive(Debug, Default)]
pub struct CondaFile {
    pub specs: Vec<Spec>,
    pub pins: Vec<Pin>,
    /// The first channel has the highest priority.
    pub channels: Vec<Channel>,
    /// The lines of a requirements file.
    pub pip: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

/// Other keys, such as `name` and `prefix`, say nothing about the packages.
#[derive(Deserialize)]
#[serde(expecting = "an environment with a list of `dependencies`")]
struct EnvironmentYml {
    channels: Option<Vec<String>>,
    dependencies: Vec<Value>,
    variables: Option<BTreeMap<String, String>>,
}

impl CondaFile {
    /// The content decides the kind of file, since people give these files all sorts of names.
    pub fn read(path: &Path, subdir: &str, pixi_environment: Option<&str>) -> Result<Self> {
        let folder = std::path::absolute(path)?.with_file_name("");
        let text = files::read_text(path, MAX_BYTES)?;
        // A parser's error may quote a line that holds a login.
        Self::parse(&text, &folder, subdir, pixi_environment)
            .map_err(|error| anyhow!("{:.600}", printable(&without_secrets(&format!("{error:#}")))))
            .with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn parse(text: &str, folder: &Path, subdir: &str, pixi_environment: Option<&str>) -> Result<Self> {
        pattern!(TOP_KEY = r#"(?m)^[ {]*["']?(environments|metadata|dependencies|channels|name)["']?\s*:"#);
        let depths = text.bytes().scan(0_usize, |depth, byte| {
            *depth =
                (*depth + usize::from(b"[{".contains(&byte))).saturating_sub(b"]}".contains(&byte).into());
            Some(*depth)
        });
        ensure!(depths.max() <= Some(MAX_NESTING), "its brackets are nested over the limit of {MAX_NESTING}");
        let has_key = |key: &str| text.lines().any(|line| line.starts_with(key));
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let locked = if lines.clone().any(|line| line == "@EXPLICIT") {
            locks::explicit(&lines.clone().join("\n"))?
        } else if has_key("environments:") {
            locks::pixi(text, folder, subdir, pixi_environment)?
        } else if has_key("metadata:") && has_key("package:") {
            locks::conda_lock(text, subdir)?
        } else if TOP_KEY.is_match(text) {
            return Self::of_environment_yml(serde_yaml::from_str(text)?, folder);
        } else {
            let specs: Vec<_> = lines.map(Spec::parse).try_collect()?;
            ensure!(!specs.is_empty(), "it lists no package");
            return Ok(Self { specs, ..Self::default() });
        };
        Self::of_lock(locked, subdir)
    }

    fn of_lock(Locked { packages, pip }: Locked, subdir: &str) -> Result<Self> {
        let (mut channels, pins): (Vec<_>, Vec<_>) = packages.into_iter().unzip();
        ensure!(!pins.is_empty(), "it has no package for {subdir}; lock it for that platform");
        for pin in &pins {
            let (_, own, file) = super::channel::split_file(pin);
            ensure!([subdir, "noarch"].contains(&own), "{file} is for {own}; write the list on {subdir}");
        }
        if let Some(pin) = pins.iter().duplicates_by(|pin| &pin.name).next() {
            bail!("it lists {} twice", pin.name);
        }
        channels.dedup();
        Ok(Self { pins, channels, pip, ..Self::default() })
    }

    fn of_environment_yml(yml: EnvironmentYml, folder: &Path) -> Result<Self> {
        let channels =
            yml.channels.iter().flatten().map(|text| Channel::parse(text, folder)).try_collect()?;
        let mut file = Self { channels, variables: yml.variables.unwrap_or_default(), ..Self::default() };
        for (number, dependency) in (1..).zip(&yml.dependencies) {
            let failure =
                || format!("entry {number} of `dependencies` is neither a package nor a `pip:` list");
            if let Some(text) = dependency.as_str() {
                file.specs.push(Spec::parse(text)?);
            } else if !dependency.is_null() {
                for (key, value) in dependency.as_mapping().with_context(failure)? {
                    file.add_section(key.as_str().unwrap_or_default(), value).with_context(failure)?;
                }
            }
        }
        Ok(file)
    }

    fn add_section(&mut self, key: &str, value: &Value) -> Result<()> {
        match (key, value.as_str()) {
            ("pip", _) => {
                let lines: Option<Vec<Option<String>>> = serde_yaml::from_value(value.clone())?;
                // Old versions of conda and pip needed `-r file:requirements.txt`.
                pattern!(RELATIVE_FILE = r"^(-\S+\s+)file:([^/])");
                let lines = lines.into_iter().flatten().flatten();
                self.pip.extend(lines.map(|line| RELATIVE_FILE.replace(&line, "$1$2").into_owned()));
            }
            ("sel(linux)" | "sel(unix)", Some(text)) => self.specs.push(Spec::parse(text)?),
            ("sel(osx)" | "sel(win)", _) => {}
            _ => bail!("it has the key {key:?}"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<CondaFile> {
        CondaFile::parse(text, Path::new("/project"), "linux-64", None)
    }

    #[test]
    fn reads_an_environment_as_conda_exports_it() {
        let file = parse(
            "name: 2019\nchannels:\n- pytorch\n- https://me:word@conda.example/t/secret/team/label/dev/\n\
             dependencies:\n- numpy=1.16.4=py36h7e9f1db_0\n- pytorch::pytorch >=1.1\n- sel(osx): appnope\n\
             - sel(linux): nccl\n- pip:\n  - -r file:more.txt\n  - tqdm==4.32\n- pip:\n\
             variables:\n  THREADS: 1\nprefix: C:\\Users\\me\\envs\\paper\n",
        );
        let file = file.unwrap();
        let specs = file.specs.iter().join(", ");
        assert_eq!(specs, "numpy ==1.16.4 py36h7e9f1db_0, pytorch::pytorch >=1.1, nccl");
        assert_eq!(file.channels.iter().map(|channel| &channel.name).join(" "), "pytorch team/label/dev");
        assert_eq!(file.pip, ["-r more.txt", "tqdm==4.32"]);
        assert_eq!(file.variables["THREADS"], "1");
    }

    proptest! {
        #![proptest_config(crate::util::seeded(300))]

        #[test]
        fn no_text_panics(
            start in "(dependencies:\n- |@EXPLICIT\nhttp://a/|environments:\n|metadata:\npackage:\n|)",
            rest in "([a-z0-9=<>!*.,|:/#@é\\[\\]{}() \n-]|pip:|\\.conda|linux-64/){0,30}",
        ) {
            if let Ok(file) = parse(&(start + &rest)) {
                prop_assert!(file.specs.iter().all(|spec| !spec.name.contains(' ')));
            }
        }
    }
}
