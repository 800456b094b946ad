//! The order of the stages in docs/architecture.md is the order of their imports.

use std::path::Path;

use regex::Regex;

#[test]
fn each_stage_imports_only_those_before_it() {
    let table = Regex::new(r"(?m)^\| `([a-z]+)` \|").unwrap();
    let page = include_str!("../../docs/architecture.md");
    let (section, _) = page.split_once("## Why").unwrap();
    let stages: Vec<_> = table.captures_iter(section).map(|row| row.extract::<1>().1[0]).collect();
    let import = Regex::new(r"crate::(\w+|\{[^}]*)").unwrap();
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap();
    for folder in folders.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        let place = stages.iter().position(|stage| folder.ends_with(stage));
        let later = &stages[place.unwrap_or_else(|| panic!("the table lacks {folder:?}")) + 1..];
        let files = walkdir::WalkDir::new(&folder).into_iter().map(Result::unwrap);
        for file in files.filter(|file| file.path().extension().is_some_and(|end| end == "rs")) {
            let code = std::fs::read_to_string(file.path()).unwrap();
            for found in import.captures_iter(&code) {
                let mut names = found[1].split(|letter: char| !letter.is_alphanumeric());
                assert_eq!(names.find(|name| later.contains(name)), None, "in {:?}", file.path());
            }
        }
    }
}
