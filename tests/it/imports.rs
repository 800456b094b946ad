//! The code has the shape that docs/architecture.md gives it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

/// The code of each module less its tests, by its path: `net::http::retry`.
fn modules() -> BTreeMap<String, String> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&src).min_depth(2).into_iter().map(|file| file.unwrap().into_path());
    let module = |file: std::path::PathBuf| {
        let name = file.strip_prefix(&src).unwrap().to_str()?.strip_suffix(".rs")?.trim_end_matches("/mod");
        let code = std::fs::read_to_string(&file).unwrap();
        Some((name.replace('/', "::"), code.split("#[cfg(test)]\nmod tests {").next()?.to_owned()))
    };
    files.filter_map(module).filter(|(name, _)| !name.ends_with("tests")).collect()
}

/// The modules that `name` imports from, but for those that it lies in.
fn imports<'a>(name: &str, modules: &'a BTreeMap<String, String>) -> Vec<&'a String> {
    let parent = name.rsplit_once("::").map_or("", |(parent, _)| parent);
    static USE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"use (crate::|super::|)((?:\w+::)*)\{?([^;}]*)").unwrap());
    let paths = USE.captures_iter(&modules[name]).flat_map(|found| {
        let start = match &found[1] {
            "crate::" => String::new(),
            "super::" => format!("{parent}::"),
            // A `mod.rs` imports or re-exports from its own files.
            _ => format!("{name}::"),
        };
        found[3].split(',').map(|item| format!("{start}{}{}::", &found[2], item.trim())).collect_vec()
    });
    let lies_in =
        |path: &str, module: &str| path.strip_prefix(module).is_some_and(|rest| rest.starts_with("::"));
    let imported = paths.filter_map(|path| modules.keys().rfind(|module| lies_in(&path, module)));
    imported.filter(|module| *module != name && !lies_in(name, module)).collect()
}

#[test]
fn each_folder_imports_only_those_above_it_in_the_table() {
    let row = Regex::new(r"(?m)^\| `([a-z]+)` \|").unwrap();
    let page = include_str!("../../docs/architecture.md");
    let folders = row.captures_iter(page).map(|row| row.extract::<1>().1[0]).collect_vec();
    let place = |module: &str| folders.iter().position(|folder| module.split("::").next() == Some(folder));
    let mention = Regex::new(r"crate::(\w+)").unwrap();
    for (name, code) in modules() {
        let own = place(&name).unwrap_or_else(|| panic!("the table lacks the folder of {name}"));
        for found in mention.captures_iter(&code) {
            assert!(place(&found[1]).is_some_and(|other| other <= own), "{name} imports {}", &found[1]);
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let modules = modules();
    let mut left: BTreeMap<_, _> = modules.keys().map(|name| (name, imports(name, &modules))).collect();
    assert!(left.values().map(Vec::len).sum::<usize>() > modules.len());
    // Only circles are left, once all that imports nothing or that nothing imports is taken away.
    while let Some(end) = left.keys().copied().find(|name| {
        !left[name].iter().any(|other| left.contains_key(other)) || !left.values().flatten().contains(name)
    }) {
        left.remove(end);
    }
    assert!(left.is_empty(), "{:?}", left.keys());
}

#[test]
fn only_the_command_line_prints() {
    let printing = Regex::new(r"\be?print(ln)?!|\bdbg!").unwrap();
    for (name, code) in modules().iter().filter(|(name, _)| !name.starts_with("cli")) {
        assert!(!printing.is_match(code), "{name} prints");
    }
}
