use std::process::Command;

use crate::support::{FIXTURE, Sandbox, run};

/// The `name` of each job. The machine's PATH is passed on for git.
fn names(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let mut matrix = sandbox.command(&format!("matrix {arguments}"));
    let ran = run(matrix.env("PATH", std::env::var_os("PATH").unwrap())).exits(0);
    assert_eq!(ran.stdout.lines().count(), 1);
    ran.json()["include"].as_array().unwrap().iter().map(|job| job["name"].as_str().unwrap().into()).collect()
}

fn commit(sandbox: &Sandbox) {
    for step in ["init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm state"] {
        let mut git = Command::new("git");
        git.args(step.split(' ')).current_dir(sandbox.path("")).env_clear();
        run(git.env("PATH", std::env::var_os("PATH").unwrap())).exits(0);
    }
}

fn edit(sandbox: &Sandbox, name: &str, from: &str, to: &str) {
    let text = std::fs::read_to_string(sandbox.path(name)).unwrap();
    assert!(text.contains(from), "{from} is not in {name}");
    sandbox.write(name, text.replacen(from, to, 1));
}

#[test]
fn filters_choose_versions_flavours_and_platforms() {
    let sandbox = Sandbox::new();
    let ranged = names(&sandbox, "'>=9.1' '<10.1' 4.2 --flavor devel --platform linux/amd64");
    assert_eq!(ranged, ["4.2-devel-amd64", "9.1-devel-amd64", "9.2-devel-amd64", "10.0-devel-amd64"]);
    assert_eq!(names(&sandbox, "4.2 4.2 --flavor base"), ["4.2-base-amd64", "4.2-base-386"]);
    assert_eq!(names(&sandbox, "9.1").len(), 3);
    assert_eq!(names(&sandbox, "'' --flavor base"), names(&sandbox, "--flavor base"));
}

#[test]
fn a_gitlab_pipeline_has_a_job_for_each_image_and_never_none() {
    let sandbox = Sandbox::with_wheels();
    let pipeline = sandbox.ok("matrix 13.0 --flavor base --platform arm64 --gitlab ./ci/job.yml").json();
    assert_eq!(pipeline["include"][0]["local"], "/ci/job.yml");
    let job = &pipeline["13.0-base-arm64"];
    assert_eq!(job["extends"], ".cudaimg");
    assert_eq!(job["variables"]["MATRIX_RECIPE"], serde_json::json!({ "value": "13.0", "expand": false }));

    let recipe = "extends = 'current'\nflavor = 'base'\nbase = 'localhost:1/unpinned:tag'";
    sandbox.write("a b.toml", recipe);
    sandbox.write("a-b.toml", recipe);
    assert!(sandbox.ok("matrix a-b.toml --pinned --gitlab job.yml").json()["nothing-to-build"].is_object());
    sandbox.fails("matrix a-b.toml 'a b.toml' --gitlab job.yml").says("rename one");
    run(&mut sandbox.command("matrix --gitlab job.txt")).exits(2).says(".yml");
}

#[test]
fn each_refuses_what_cannot_be_meant_and_passes_nothing_without_a_runner() {
    let sandbox = Sandbox::new();
    for (arguments, status, why) in [
        ("13", 2, "<COMMAND>"),
        ("13.0 --bisect -- true", 2, "two versions"),
        ("13 --platform amd64,arm64 -- true", 2, "one platform"),
        ("9 --source wheels -- true", 1, "none of these versions"),
        ("9.1 13.0 --source wheels -- true", 2, "9.1 lacks that platform or source"),
        ("9 13.0 --source wheels -- true", 3, "source: 9.0, 9.1"),
    ] {
        assert_eq!(
            run(&mut sandbox.command(&format!("each {arguments}"))).exits(status).says(why).stdout,
            ""
        );
    }
}

#[test]
fn a_job_holds_what_build_needs() {
    let sandbox = Sandbox::with_wheels();
    let job = &sandbox.ok("matrix current --flavor base --platform arm64").json()["include"][0];
    let [recipe, flavor, platform, source] =
        ["recipe", "flavor", "platform", "source"].map(|field| job[field].as_str().unwrap());
    sandbox
        .ok(&format!("build {recipe} --flavor {flavor} --platform {platform} --source {source} {FIXTURE}"));
}

#[test]
fn a_recipe_files_own_choices_are_the_default() {
    let sandbox = Sandbox::new();
    sandbox
        .write("my images/a.toml", "extends = 'current'\ncomponents = ['nvcc']\nplatforms = ['linux/arm64']");
    assert_eq!(names(&sandbox, "'my images/a.toml'"), ["my-images-a-devel-arm64"]);
}

#[test]
fn pinned_leaves_out_what_a_locked_build_would_refuse() {
    let sandbox = Sandbox::with_wheels();
    sandbox.write("a.toml", "extends = 'current'\nbase = 'scratch'\nflavor = 'base'");
    sandbox.write("b.toml", "extends = 'a.toml'\nbase = 'localhost:1/unpinned:tag'");
    assert_eq!(
        names(&sandbox, "a.toml b.toml --platform amd64 --pinned --lock fixture.lock"),
        ["a-base-amd64"]
    );
}

#[test]
fn bad_filters_are_explained() {
    let sandbox = Sandbox::new();
    run(&mut sandbox.command("matrix '>=nine'")).exits(2).says("is not a range");
    sandbox.fails("matrix '>99'").says("no version matches");
    sandbox.fails("matrix 9.7").says("no recipe for CUDA 9.7");
    sandbox.fails("matrix 9.1 --platform arm64").says("none of these versions");
}

#[test]
#[ignore = "needs git"]
fn changed_since_follows_a_users_recipes_files_and_pins() {
    let sandbox = Sandbox::with_wheels();
    sandbox.write("common.toml", "extends = 'current'\nflavor = 'base'\nuser = '1'");
    sandbox.write("a.toml", "extends = 'common.toml'");
    sandbox
        .write("b.toml", "extends = 'current'\nflavor = 'base'\nfiles = [{ from = 'data', to = '/data' }]");
    sandbox.write("data/one", "1");
    commit(&sandbox);
    let changed = || names(&sandbox, "a.toml b.toml --lock fixture.lock --changed-since HEAD");

    edit(&sandbox, "common.toml", "\n", "  # Only a comment.\r\n");
    assert_eq!(changed(), [""; 0]);
    edit(&sandbox, "common.toml", "'1'", "'2'");
    assert_eq!(changed(), ["a-base-amd64", "a-base-arm64"]);
    commit(&sandbox);
    sandbox.write("data/two", "2");
    assert_eq!(changed(), ["b-base-amd64", "b-base-arm64"]);
    commit(&sandbox);
    sandbox.write(".dockerignore", "data/two");
    assert_eq!(changed(), ["b-base-amd64", "b-base-arm64"]);
    std::os::unix::fs::symlink(sandbox.write("linked", "1"), sandbox.path("data/link")).unwrap();
    commit(&sandbox);
    sandbox.write("linked", "2");
    assert_eq!(changed(), ["b-base-amd64", "b-base-arm64"]);
    commit(&sandbox);
    edit(&sandbox, "fixture.lock", "version = '1'", "version = '2'");
    assert_eq!(changed(), ["a-base-amd64", "b-base-amd64"]);

    std::fs::rename(sandbox.path("fixture.lock"), sandbox.path("b.lock")).unwrap();
    let with_locks_beside = || names(&sandbox, "a.toml b.toml --platform amd64 --changed-since HEAD");
    assert_eq!(with_locks_beside(), ["b-base-amd64"]);
    commit(&sandbox);
    assert_eq!(with_locks_beside(), [""; 0]);
    std::fs::remove_file(sandbox.path("b.lock")).unwrap();
    assert_eq!(with_locks_beside(), ["b-base-amd64"]);

    let mut unknown = sandbox.command("matrix --changed-since=--nonesuch");
    run(unknown.env("PATH", std::env::var_os("PATH").unwrap())).exits(1).says("git knows no commit");
}

#[test]
#[ignore = "needs git"]
fn changed_since_follows_the_shipped_recipes_in_a_checkout() {
    let sandbox = Sandbox::new();
    let mut copy = Command::new("cp");
    run(copy
        .args(["-r", "recipes", "toolkits.lock"])
        .arg(sandbox.path(""))
        .current_dir(env!("CARGO_MANIFEST_DIR")))
    .exits(0);
    let changed = || names(&sandbox, "--flavor devel --platform amd64 --changed-since HEAD");
    commit(&sandbox);
    assert_eq!(changed(), [""; 0]);

    std::fs::remove_file(sandbox.path("recipes/9.2.toml")).unwrap();
    edit(&sandbox, "toolkits.lock", "\"4.2 linux/amd64\"", "\"4.2 elsewhere\"");
    commit(&sandbox);
    assert_eq!(changed(), ["4.2-devel-amd64", "9.2-devel-amd64"]);
}
