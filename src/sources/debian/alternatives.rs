//! Creates the links of `update-alternatives`, by reading the packages' scripts instead of running them.

use std::collections::BTreeMap;

use anyhow::Result;
use regex::Captures;
use serde::{Deserialize, Serialize};

use crate::model::ImagePath;
use crate::oci::{Kind, LayerWriter, RootFs};
use crate::util::pattern;

/// This limit keeps a script whose variables double each other from filling the memory.
const MAX_VARIABLE_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alternative {
    priority: i64,
    main: Link,
    followers: Vec<Link>,
}

/// `path` links to `/etc/alternatives/<name>`, which links to `target`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Link {
    path: String,
    name: String,
    target: String,
}

impl Alternative {
    /// The state file of `update-alternatives`. Its `auto` mode lets a better choice replace the link later.
    fn record(&self) -> String {
        let Self { priority, main, followers } = self;
        let links: String = followers.iter().map(|link| format!("{}\n{}\n", link.name, link.path)).collect();
        let targets: String = followers.iter().map(|link| format!("{}\n", link.target)).collect();
        format!("auto\n{}\n{links}\n{}\n{priority}\n{targets}\n", main.path, main.target)
    }
}

/// The `--install` calls whose arguments are plain words, or variables set to plain words.
pub fn declared_in(script: &str) -> Vec<Alternative> {
    pattern!(VARIABLE = r"(?-u)\$(?:(\w+)|\{(\w+)\})");
    let mut variables = BTreeMap::new();
    let mut alternatives = Vec::new();
    for line in script.replace("\\\n", " ").lines() {
        let line = VARIABLE.replace_all(line, |used: &Captures| {
            let name = used.get(1).or(used.get(2)).map_or("", |name| name.as_str());
            variables.get(name).cloned().unwrap_or_else(|| used[0].to_owned())
        });
        let words = shlex::split(&line).unwrap_or_default();
        if let [word] = &words[..]
            && let Some((name, value)) = word.split_once('=').filter(|_| word.len() <= MAX_VARIABLE_BYTES)
        {
            variables.insert(name.to_owned(), value.to_owned());
        }
        alternatives.extend(install_call(&words));
    }
    alternatives
}

fn install_call(words: &[String]) -> Option<Alternative> {
    let words: Vec<_> = words.iter().map(|word| word.trim_end_matches(';')).collect();
    let call = &words[words.iter().position(|word| word.ends_with("update-alternatives"))?..];
    let arguments = &call[call.iter().position(|&word| word == "--install")? + 1..];
    let followers = arguments.split(|&word| word == "--slave").skip(1).filter_map(link).collect();
    Some(Alternative { main: link(arguments)?, priority: arguments.get(3)?.parse().ok()?, followers })
}

fn link(words: &[&str]) -> Option<Link> {
    let &[path, name, target] = words.first_chunk()?;
    let is_plain =
        [path, name, target].iter().all(|word| !word.contains(['$', '`']) && ImagePath::new(word).is_ok());
    let is_valid = is_plain && path.starts_with('/') && target.starts_with('/') && !name.contains('/');
    is_valid.then(|| Link { path: path.into(), name: name.into(), target: target.into() })
}

/// Links each name to its choice of highest priority, unless the base image has a better one.
pub fn install<'a>(
    writer: &mut LayerWriter,
    root: &mut RootFs,
    declared: impl Iterator<Item = &'a Alternative>,
) -> Result<()> {
    let mut best = BTreeMap::<&str, &Alternative>::new();
    for choice in declared.filter(|choice| root.exists(&choice.main.target)) {
        let current = best.entry(&choice.main.name).or_insert(choice);
        if choice.priority > current.priority {
            *current = choice;
        }
    }
    for (name, choice) in best {
        // The base's record has its mode on the first line, and each priority alone on a line.
        let record_path = format!("var/lib/dpkg/alternatives/{name}");
        let record = root.read(&record_path)?;
        let mut priorities = record.lines().filter_map(|line| line.parse::<i64>().ok());
        if record.starts_with("manual") || priorities.any(|priority| priority >= choice.priority) {
            continue;
        }
        if record.is_empty() {
            root.write(writer, &record_path, choice.record())?;
        }
        for Link { path, name, target } in std::iter::once(&choice.main).chain(&choice.followers) {
            let existing = root.tree.get(&writer.real_path(&ImagePath::new(path)?)?);
            if root.exists(target) && existing.is_none_or(|node| matches!(node.meta.kind, Kind::Symlink(_))) {
                let indirection = format!("/etc/alternatives/{name}");
                root.link(writer, &indirection, target)?;
                root.link(writer, path, &indirection)?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::seeded;

    #[test]
    fn calls_are_read_as_scripts_write_them() {
        let script = r#"#!/bin/sh
            # update-alternatives --install /a commented /b 1
            multiarch="x86_64-linux-gnu"
            if true; then update-alternatives --quiet \
                --install /usr/bin/awk awk /usr/bin/mawk 5 \
                --slave /usr/bin/nawk nawk /usr/bin/mawk; fi
            update-alternatives --install /usr/lib/${multiarch}/libblas.so "blas-$multiarch" /opt/blas -10 || true
            update-alternatives --install /usr/bin/$1 $1 /usr/bin/vim 30
            update-alternatives --install /../x x /y 30
            update-alternatives --remove w /usr/bin/w.procps"#;
        let link = |path, name, target| link(&[path, name, target]).unwrap();
        let awk = Alternative {
            priority: 5,
            main: link("/usr/bin/awk", "awk", "/usr/bin/mawk"),
            followers: vec![link("/usr/bin/nawk", "nawk", "/usr/bin/mawk")],
        };
        let blas = Alternative {
            priority: -10,
            main: link("/usr/lib/x86_64-linux-gnu/libblas.so", "blas-x86_64-linux-gnu", "/opt/blas"),
            followers: Vec::new(),
        };
        assert_eq!(declared_in(script), [awk, blas]);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn no_script_yields_a_link_that_needs_a_shell(
            script in r#"(a=\$a\$a/\n|update-alternatives --install |--slave |/b |n |\$a |5 |[\n"'`\\]){0,30}"#,
        ) {
            for Alternative { main, .. } in declared_in(&script) {
                prop_assert!(!(main.path + &main.name + &main.target).contains(['$', '`']));
            }
        }
    }
}
