//! `cudaimg each`, on recipes that differ in one variable.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use itertools::Itertools;
use serde_json::{Value, json};

use super::cudaimg;
use super::engines::{interruptible, signal};
use crate::support::{Sandbox, run};

const RECIPES: &str = "../1.toml ../2.toml ../3.toml ../4.toml";

/// The second recipe cannot be built. The project's rule passes under the last two.
fn project() -> Sandbox {
    let sandbox = Sandbox::new();
    for number in 1..=4 {
        let missing = if number == 2 { "packages = ['unpinned']" } else { "" };
        let recipe = format!("extends = 'current'\nflavor = 'base'\n{missing}\n[env]\nNUMBER = '{number}'");
        sandbox.write(format!("{number}.toml"), recipe);
    }
    sandbox.write("project/stale.o", "");
    sandbox.write(
        "project/build",
        "[ ! -e stale.o ] || exit 0; touch stale.o; [ $NUMBER -gt 2 ] || { echo 'a.cu: error: <old>'; exit 7; }",
    );
    run(cudaimg("fetch current --flavor base -o").arg(sandbox.path("mirror"))).exits(0);
    sandbox
}

fn each(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command =
        sandbox.command(&format!("each --offline --mirror ../mirror --logs ../logs {arguments}"));
    command.current_dir(sandbox.path("project")).env("CUDAIMG_RUNNER", "sandbox");
    command
}

fn column(report: &Value, field: &str) -> Value {
    report["versions"].as_array().unwrap().iter().map(|version| version[field].clone()).collect()
}

#[test]
#[ignore = "needs user namespaces and the real toolkit"]
fn each_version_gets_a_clean_view_and_its_own_result() {
    let sandbox = &project();
    let count = |folder: &str| sandbox.path(folder).read_dir().unwrap().count();
    let read = |name: &str| std::fs::read_to_string(sandbox.path(name)).unwrap();

    let all = format!("{RECIPES} --json --junit ../junit.xml -- sh -c 'touch new; sh build'");
    let report = run(&mut each(sandbox, &all)).exits(1).says("stale.o").json();
    assert_eq!(column(&report, "outcome"), json!(["failed", "not-tried", "passed", "passed"]));
    assert_eq!(column(&report, "status"), json!([7, null, 0, 0]));
    assert_eq!(report["versions"][0]["detail"], "a.cu: error: <old>");
    assert_eq!(read("logs/1.log"), "a.cu: error: <old>\n");
    assert_eq!(["<failure", "<skipped"].map(|tag| read("junit.xml").matches(tag).count()), [1, 1]);
    assert_eq!((count("project"), count("cache/views")), (2, 0));

    run(&mut each(sandbox, "../3.toml --junit ../junit.xml -- sh build")).exits(0);
    assert!(!read("junit.xml").contains("<failure"));
    sandbox.write("mine.toml", "extends = '3.toml'");
    sandbox.write("logs/mine.log", "notes");
    run(&mut each(sandbox, "../mine.toml -- sh build")).exits(1).says("is not known as a log");
    assert_eq!(read("logs/mine.log"), "notes");

    run(&mut each(sandbox, "../1.toml ../2.toml --in-place -- sh build"))
        .exits(3)
        .says("1 passed, 1 not tried");
    let change =
        &run(&mut each(sandbox, &format!("{RECIPES} --bisect --json -- sh build"))).exits(3).json()["change"];
    let found = ["older", "newer", "skipped"].map(|field| change[field].to_string()).iter().join(" ");
    assert_eq!(found, r#""../1.toml" "../3.toml" ["../2.toml"]"#);
    run(&mut each(sandbox, "../1.toml ../3.toml ../4.toml --bisect -- sh build"))
        .exits(0)
        .says("fails with ../1.toml and passes with ../3.toml");

    let waiting = each(sandbox, "../1.toml --show-output -- sh -c 'echo started; sleep 600'");
    let mut process = interruptible(&waiting).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "started"));
    signal(&process, "INT");
    assert_eq!(process.wait().unwrap().code(), None);
    assert_eq!((count("cache/views"), count("cache/v1/tmp")), (0, 0));

    run(&mut each(sandbox, "../3.toml ../4.toml --max-cache 0 -- sh build")).exits(0);
    assert_eq!(count("cache/trees/v1"), 0);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_repository_in_which_git_fails_gets_no_clean_view() {
    let sandbox = &Sandbox::new();
    sandbox.write("project/.git", "gitdir: gone");
    sandbox.write("mirror/empty", "");
    run(&mut each(sandbox, "current -- true")).exits(3).says("which files git ignores").says("--in-place");
}
