//! `cudaimg lock`, and the lock beside a user's recipe.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use crate::support::archive::{Archive, tool};
use crate::support::file_server::FileServer;
use crate::support::*;

const OFFLINE: &str = "--offline --mirror mirror --mirror archive";

/// A sandbox whose `recipe.lock` has the fixture's wheels, and no packages yet.
fn project(lines: &str) -> Sandbox {
    let sandbox = Sandbox::with_wheels();
    std::fs::copy(sandbox.path("fixture.lock"), sandbox.path("recipe.lock")).unwrap();
    write_recipe(&sandbox, lines);
    sandbox
}

fn write_recipe(sandbox: &Sandbox, lines: &str) {
    let base = "[bases.tiny]\npackages = { base = ['shell'], devel = ['compiler'] }\n[bases.tiny.archive]\n\
                suites = ['tiny']\nsecurity_suites = ['tiny-security']\nsections = ['main']\nkeyring = 'archive.asc'";
    sandbox.write(
        "recipe.toml",
        format!("extends = 'current'\nflavor = 'base'\nbase = 'tiny'\n{lines}\n{base}"),
    );
}

fn publish(archive: &Archive, version: &str) {
    let others = ["shell", "compiler", "curl", "cmake"].map(|name| tool(name, version));
    archive.publish("tiny", &[&others[..], &[tool("git", version).field("Depends", "curl")]].concat());
    archive.publish("tiny-security", &[]);
}

fn lock(sandbox: &Sandbox, options: &str) -> Ran {
    run(&mut sandbox.command(&format!("lock recipe.toml {OFFLINE} {options}")))
}

fn lock_text(sandbox: &Sandbox) -> String {
    std::fs::read_to_string(sandbox.path("recipe.lock")).unwrap()
}

fn built(sandbox: &Sandbox) -> BuiltImage {
    sandbox.ok(&format!("build recipe.toml --locked {OFFLINE} -o out"));
    BuiltImage::read(sandbox.path("out"))
}

#[test]
fn the_shipped_lock_agrees_with_the_recipes_and_names_no_host() {
    let report = Sandbox::new().ok("lock --check --json").json();
    assert_eq!((&report["agrees"], &report["changes"]), (&true.into(), &serde_json::json!([])));
    assert!(!include_str!("../../toolkits.lock").contains("://"));
}

#[test]
fn a_recipes_packages_are_pinned_beside_it_and_only_by_lock() {
    let sandbox = project("packages = ['git']");
    publish(&Archive::new(&sandbox), "1");
    sandbox.fails(&format!("build recipe.toml {OFFLINE}")).says("git").says("run `cudaimg lock recipe.toml`");
    let before = lock_text(&sandbox);
    lock(&sandbox, "--check").exits(1).says("the packages git, shell");
    lock(&sandbox, "--locked").exits(1);
    assert_eq!(lock_text(&sandbox), before);

    lock(&sandbox, "").exits(0).says("+ curl 1").says("Wrote recipe.lock");
    lock(&sandbox, "--check").exits(0);
    lock(&sandbox, "").exits(0).says("Nothing to change");
    let image = built(&sandbox);
    assert_eq!(image.text("usr/bin/curl"), "1");
    assert!(!image.files.contains_key("usr/bin/cmake"));
}

#[test]
fn pins_stay_until_an_update_which_says_what_moved() {
    let sandbox = project("packages = ['git']");
    let archive = Archive::new(&sandbox);
    publish(&archive, "1");
    lock(&sandbox, "").exits(0);
    publish(&archive, "2");
    write_recipe(&sandbox, "packages = ['git', 'cmake']");
    assert!(!lock(&sandbox, "").exits(0).says("+ cmake 2").stdout.contains("git"));
    assert_eq!(built(&sandbox).text("usr/bin/git"), "1");

    write_recipe(&sandbox, "packages = ['git']");
    lock(&sandbox, "--check").exits(1).says("- cmake 2");
    let updated = lock(&sandbox, "--update").exits(0).says("~ git 1 -> 2").says("- cmake 2");
    updated.says("~ nvidia-cuda-runtime 1 -> 13.5.");
}

/// A project whose archive has a fix for `shell`, and one for `cmake`.
fn with_fixes(lines: &str) -> Sandbox {
    let sandbox = project(lines);
    let archive = Archive::new(&sandbox);
    publish(&archive, "1");
    archive.publish("tiny-security", &[tool("shell", "1+fix1"), tool("cmake", "1+fix1")]);
    sandbox
}

#[test]
fn a_new_lock_has_the_security_updates_and_so_do_packages_added_later() {
    let sandbox = with_fixes("");
    lock(&sandbox, "").exits(0).says("+ shell 1+fix1");
    lock(&sandbox, "--check").exits(0);
    assert!(!sandbox.ok(&format!("build recipe.toml {OFFLINE}")).stderr.contains("security"));
    write_recipe(&sandbox, "packages = ['cmake']");
    lock(&sandbox, "").exits(0).says("+ cmake 1+fix1");

    write_recipe(&sandbox, "security_updates = false");
    sandbox.fails(&format!("build recipe.toml {OFFLINE}")).says("cudaimg lock recipe.toml");
    lock(&sandbox, "").exits(0).says("~ shell 1+fix1 -> 1");
    assert!(!sandbox.ok(&format!("build recipe.toml {OFFLINE}")).stderr.contains("security"));
    write_recipe(&sandbox, "security_updates = true");
    lock(&sandbox, "").exits(0).says("~ shell 1 -> 1+fix1");
    assert_eq!(built(&sandbox).text("usr/bin/shell"), "1+fix1");
}

#[test]
fn a_lock_without_security_updates_keeps_its_pins_until_an_update() {
    let sandbox = with_fixes("security_updates = false");
    lock(&sandbox, "").exits(0);
    write_recipe(&sandbox, "packages = ['cmake']");
    assert!(!lock(&sandbox, "").exits(0).says("+ cmake 1").stdout.contains("fix1"));
    let build = sandbox.ok(&format!("build recipe.toml --locked {OFFLINE}"));
    build.says("no security updates. To get them, run `cudaimg lock recipe.toml --update`");
    lock(&sandbox, "--update").exits(0).says("~ shell 1 -> 1+fix1").says("~ cmake 1 -> 1+fix1");
}

#[test]
fn a_shipped_recipe_says_how_to_get_security_updates() {
    let sandbox = Sandbox::new();
    let advice = "run `cudaimg lock 13.0 --lock cudaimg.lock`, and build with `--lock cudaimg.lock`";
    sandbox.fails("build 13.0 --offline").says(advice);
    sandbox.ok("lock 13.0 --lock cudaimg.lock --offline").says("gets no security updates");
}

#[test]
fn a_version_that_the_archive_has_dropped_comes_from_launchpad_or_the_snapshots() {
    for key in ["launchpad_url", "snapshot_url"] {
        let sandbox = with_fixes("");
        lock(&sandbox, "").exits(0);
        let (server, shell) = (FileServer::start(sandbox.path("served")), tool("shell", "1+fix1"));
        let recipe = std::fs::read_to_string(sandbox.path("recipe.toml")).unwrap();
        sandbox.write(
            "recipe.toml",
            format!("{recipe}\nurls = ['{0}/archive']\n{key} = '{0}/{key}'", server.url),
        );
        let build = "build recipe.toml --locked --mirror mirror -o out";
        sandbox.fails(build).says("cannot download shell_1+fix1_all.deb").says(key);

        sandbox.write(format!("served/launchpad_url/{}", shell.file_name()), shell.bytes());
        let list =
            r#"{"result": [{"architecture": "arm64", "hash": "a1"}, {"architecture": "all", "hash": "b2"}]}"#;
        sandbox.write("served/snapshot_url/mr/binary/shell/1+fix1/binfiles", list);
        sandbox.write("served/snapshot_url/file/b2", shell.bytes());
        sandbox.ok(build);
        assert_eq!(BuiltImage::read(sandbox.path("out")).text("usr/bin/shell"), "1+fix1");
    }
}

#[test]
fn the_command_that_a_build_names_is_the_one_that_helps() {
    let sandbox = project("");
    publish(&Archive::new(&sandbox), "1");
    lock(&sandbox, "").exits(0);
    let build = format!("build recipe.toml --flavor devel --locked {OFFLINE}");
    let said = sandbox.fails(&build).stderr;
    sandbox.ok(&format!("{} {OFFLINE}", said.split('`').nth(1).unwrap().trim_start_matches("cudaimg ")));
    sandbox.ok(&build);
    lock(&sandbox, "--check").exits(0);
}

#[test]
fn locked_wants_the_recipes_own_lock_to_be_enough() {
    let sandbox = Sandbox::new();
    sandbox.write("recipe.toml", "extends = 'current'\nplatforms = ['linux/amd64']");
    let build = "build recipe.toml --offline";
    sandbox.fails(&format!("{build} --locked")).says("--locked, and the lock lacks");
    sandbox.ok("lock recipe.toml --offline").says("wheels 13.5.0 linux/amd64\n  + 28 pins");
    sandbox.fails(&format!("{build} --locked")).says("neither the cache");
    sandbox.fails(&format!("{build} --with nccl --locked")).says("cudaimg lock recipe.toml --with nccl");
    sandbox.fails(&format!("{build} --with nccl")).says("warning: recipe.lock has no pins for cuda13");
}

#[test]
fn an_archive_that_fails_its_checks_changes_nothing() {
    let sandbox = project("");
    let (before, archive) = (lock_text(&sandbox), Archive::new(&sandbox));
    archive.publish("other", &[]);
    lock(&sandbox, "").exits(1).says("no signed Release file");
    std::fs::rename(sandbox.path("archive/dists/other"), sandbox.path("archive/dists/tiny")).unwrap();
    lock(&sandbox, "").exits(1).says("that of the suite other");
    publish(&archive, "1");
    sandbox.write("archive/dists/tiny/main/binary-amd64/Packages.gz", "altered");
    lock(&sandbox, "").exits(1).says("does not match its pin");
    publish(&archive, "1");
    Archive::new(&sandbox);
    lock(&sandbox, "").exits(1).says("no valid signature");
    sandbox.write("archive.asc", "no key");
    lock(&sandbox, "").exits(1).says("no OpenPGP public keys");
    assert_eq!(lock_text(&sandbox), before);
}

#[test]
fn a_lock_that_is_absent_or_damaged_is_named() {
    let sandbox = project("");
    sandbox.fails("build current --offline --lock typo.lock").says("there is no lock typo.lock");
    let conflict = format!("<<<<<<< HEAD\n{}", lock_text(&sandbox));
    sandbox.write("recipe.lock", &conflict);
    sandbox.fails("lock recipe.toml --offline").says("recipe.lock").says("line 1");
    assert_eq!(lock_text(&sandbox), conflict);
}

#[test]
fn wheels_are_those_that_the_toolkits_metadata_names() {
    let sandbox = Sandbox::with_wheels();
    // This pip knows only these two requirements, the last of its arguments.
    let pip = "#!/bin/sh\nwhile [ $1 != --dest ]; do shift; done\n/bin/mkdir $2\ncase $3 in\n\
               cuda-toolkit==13.5.9) /bin/cp cuda_toolkit-* $2;;\n\
               nvidia-cuda-runtime==1 | 'nvidia-cuda-runtime==1.*') /bin/cp mirror/nvidia_cuda_runtime-* $2;;\n\
               *) echo \"ERROR: No matching distribution found for $3\" >&2; exit 1;;\nesac\n";
    let recipe =
        |version| format!("extends = 'current'\nversion = '{version}'\nflavor = 'base'\nbase = 'scratch'");
    sandbox.write("recipe.toml", recipe("13.5.9"));
    sandbox.fails("lock recipe.toml").says("pip is not installed");

    std::fs::set_permissions(sandbox.write("bin/pip", pip), PermissionsExt::from_mode(0o755)).unwrap();
    let metadata = "Requires-Dist: nvidia-cuda-runtime==1.*; sys_platform == 'linux' and extra == 'all'\n";
    sandbox.write("cuda_toolkit-13.5.9-py3-none-any.whl", zip_of([("a.dist-info/METADATA", metadata)]));
    sandbox.ok("lock recipe.toml").says("+ nvidia-cuda-runtime 1");
    let wheel = std::fs::read(sandbox.path(wheel_file("cuda-runtime"))).unwrap();
    assert!(lock_text(&sandbox).contains(&format!(
        "size = {}, sha256 = \"{}\"",
        wheel.len(),
        sha256(&wheel)
    )));
    sandbox.ok("build recipe.toml --locked --cache-dir empty");

    sandbox.write("recipe.toml", recipe("13.5.8"));
    sandbox.fails("lock recipe.toml").says("No matching distribution found for cuda-toolkit==13.5.8");
}

#[test]
fn a_lock_whose_name_is_not_utf_8_is_reported_as_json() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("lock current --offline --json --lock");
    let report = run(command.arg(OsStr::from_bytes(b"caf\xe9.lock"))).exits(0).json();
    assert_eq!(report["lock"], "caf\u{fffd}.lock");
}

#[test]
fn packages_that_conflict_are_named_and_nothing_is_written() {
    for (field, value) in [("Conflicts", "curl"), ("Breaks", "curl (<< 2)"), ("Conflicts", "shell")] {
        let sandbox = project("packages = ['git', 'other']");
        let packages = [
            tool("shell", "1"),
            tool("curl", "1"),
            tool("git", "1").field("Depends", "curl"),
            tool("other", "1").field(field, value),
        ];
        let archive = Archive::new(&sandbox);
        archive.publish("tiny", &packages);
        archive.publish("tiny-security", &[]);
        let before = lock_text(&sandbox);
        lock(&sandbox, "").exits(1).says("other 1").says("cannot be installed together");
        assert_eq!(lock_text(&sandbox), before);
    }
}

#[test]
fn packages_on_the_command_line_are_pinned_outside_the_projects_lock() {
    let sandbox = project("");
    let archive = Archive::new(&sandbox);
    publish(&archive, "1");
    lock(&sandbox, "").exits(0);
    let (before, build) = (lock_text(&sandbox), format!("build recipe.toml --packages git {OFFLINE} -o out"));
    sandbox.fails(&format!("{build} --locked")).says("cudaimg lock recipe.toml --packages git");
    let first = sandbox.ok(&build).says("recorded the packages git");
    assert_eq!(BuiltImage::read(sandbox.path("out")).text("usr/bin/curl"), "1");
    assert_eq!(lock_text(&sandbox), before);

    publish(&archive, "2");
    assert_eq!(sandbox.ok(&build).stdout, first.stdout);
    sandbox.fails(&format!("build recipe.toml --packages gti {OFFLINE}")).says("gti");
    assert!(!built(&sandbox).files.contains_key("usr/bin/git"));

    lock(&sandbox, "--packages git").exits(0);
    sandbox.ok(&format!("{build} --locked"));
    run(&mut sandbox.command("lock current --packages git --offline")).exits(2).says("--lock my.lock");
}

#[test]
fn one_lock_keeps_the_versions_that_a_recipe_is_used_on() {
    let sandbox =
        project("packages = ['git']\nsteps = [{ name = 'make', run = 'make', packages = ['cmake'] }]");
    publish(&Archive::new(&sandbox), "1");
    let pinned = || {
        let jobs =
            sandbox.ok("matrix '>=13.0' '<=13.2' --recipe recipe.toml --platform amd64 --pinned").json();
        Vec::from_iter(jobs["include"].as_array().unwrap().iter().map(|job| job["recipe"].clone()))
    };
    let toolkits = || {
        let text = lock_text(&sandbox);
        ["13.0", "13.1", "13.2", "13.5"].map(|series| text.contains(&format!("\n\"{series}.")))
    };
    assert!(pinned().is_empty());
    lock(&sandbox, "--versions 13.0,13.1").exits(0);
    assert_eq!(toolkits(), [true, true, false, true]);
    assert_eq!(pinned()[..2], ["recipe.toml@13.0", "recipe.toml@13.1"]);
    lock(&sandbox, "--check").exits(0);
    sandbox.ok(&format!("lock recipe.toml@13.2 {OFFLINE}"));
    assert_eq!(toolkits(), [true; 4]);
    lock(&sandbox, "--versions current").exits(0);
    assert_eq!(toolkits(), [false, false, false, true]);

    // A lock of one version follows its recipe.
    sandbox.write("recipe.toml", sandbox.read("recipe.toml").replace("'current'", "'13.0'"));
    lock(&sandbox, "").exits(0);
    assert_eq!(toolkits(), [true, false, false, false]);
    run(&mut sandbox.command("matrix recipe.toml --recipe recipe.toml")).exits(2).says("name only versions");
    sandbox.fails("build recipe.toml@13.99 --offline").says("no recipe for CUDA 13.99");
}
