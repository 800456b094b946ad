//! What a release has offered, every later one offers. `cache.rs` and the lock's own tests hold
//! the other two formats to that.

use crate::support::*;

#[test]
fn every_released_option_is_still_there() {
    let sandbox = Sandbox::new();
    for line in include_str!("../data/released-options.txt").lines().filter(|line| !line.starts_with('#')) {
        let (command, options) = line.split_once(':').unwrap();
        let help = sandbox.ok(&format!("{command} --help")).stdout;
        let headings = help.lines().map(str::trim).filter(|line| line.starts_with('-'));
        let offered: Vec<_> = headings.flat_map(|line| line.split([' ', ',']).take(3)).collect();
        for option in options.split_whitespace() {
            assert!(offered.contains(&option), "`cudaimg {command}` has lost {option}");
        }
    }
}

#[test]
fn a_recipe_with_every_key_of_format_1_is_read() {
    let recipe = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1.toml");
    let sandbox = Sandbox::new();
    sandbox.ok(&format!("list '{recipe}'")).says("A library of one's own (part)");
    let jobs = sandbox.ok(&format!("matrix '{recipe}'")).json();
    let platforms: Vec<_> = jobs["include"].as_array().unwrap().iter().map(|job| &job["platform"]).collect();
    assert_eq!(platforms, ["linux/amd64", "linux/arm64"]);
}
