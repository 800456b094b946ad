//! A build that exits 0 gives an image that starts and holds what the recipe said, or says otherwise.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::archive::tool;
use crate::support::deb::Deb;
use crate::support::*;

fn project(lines: &str) -> Sandbox {
    let sandbox = Sandbox::with_wheels();
    sandbox.write("app/r.toml", format!("extends = 'current'\nflavor = 'base'\n{lines}"));
    sandbox
}

fn build(options: &str) -> String {
    format!("build app/r.toml {FIXTURE} {options}")
}

fn with_mode(path: std::path::PathBuf, mode: u32) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

#[test]
fn private_files_are_named_and_exclude_leaves_them_out() {
    let files = |more: &str| {
        let sandbox = project(&format!("files = [{{ from = 'src', to = '/app'{more} }}]"));
        for name in [
            "main.py",
            ".env",
            ".git/config",
            "deep/key.txt",
            "deep/a.pyc",
            "a.pyc",
            "build/x",
            "deep/build/x",
        ] {
            with_mode(
                sandbox.write(format!("app/src/{name}"), name),
                if name.contains("key") { 0o600 } else { 0o644 },
            );
        }
        with_mode(sandbox.path("app/src"), 0o755);
        sandbox
    };
    let sandbox = files("");
    for _cached in [false, true] {
        sandbox.ok(&build("")).says("warning: anyone with the image can read deep/key.txt in /app");
    }
    let sandbox = files(", exclude = ['.env', '.git/', '*.pyc', '/build', 'deep/*.txt']");
    let built = sandbox.ok(&build("-o out"));
    assert!(!built.stderr.contains("anyone"), "{}", built.stderr);
    let image = BuiltImage::read(sandbox.path("out"));
    let copied = Vec::from_iter(image.files.keys().filter_map(|path| path.strip_prefix("app/")));
    assert_eq!(copied, ["deep", "deep/build", "deep/build/x", "main.py"]);

    sandbox.write("app/src/.git/new", "");
    assert_eq!(sandbox.ok(&build("")).stdout, built.stdout);
    sandbox.ok(&format!("verify oci:out --recipe app/r.toml {FIXTURE} --cache-dir empty"));
    files(", exclude = ['[']").fails(&build("")).says("cannot read `exclude`");
}

#[test]
fn a_build_never_packs_its_own_output_or_cache() {
    let sandbox = project("files = [{ from = '.', to = '/app' }]");
    let first = sandbox.ok(&build("-o app/out")).stdout;
    for options in [
        "-o app/out",
        "-o app/out",
        "-o app/dist/deep/x.tar",
        "-o app/dist/deep/x.tar",
        "",
        "--cache-dir app/.cache/cudaimg",
    ] {
        assert_eq!(sandbox.ok(&build(options)).stdout, first, "{options}");
    }
    sandbox.ok(&build("--cache-dir app/.cache/cudaimg")).says("as images that cudaimg wrote");
    sandbox.ok(&format!("verify oci:app/out --recipe app/r.toml {FIXTURE} --cache-dir app/.cache/cudaimg"));
}

#[test]
fn an_output_named_as_another_kind_of_file_is_refused() {
    let sandbox = project("");
    for name in ["x.tar.gz", "X.TGZ", "x.tar.zst", "x.sif", "-"] {
        for command in [build(""), "test app/r.toml".into(), format!("fetch app/r.toml {FIXTURE}")] {
            run(&mut sandbox.command(&format!("{command} -o {name}"))).exits(2).says("FILE.tar");
        }
        assert!(!sandbox.path(name).exists());
    }
    sandbox.ok(&build("-o cuda-13.5"));
}

#[test]
fn the_linkers_files_count_or_are_refused() {
    let packaged = Deb::new("conf", "1").file("etc/ld.so.conf.d/libc.conf", "/usr/local/lib\n");
    let with = |to: &str| {
        let lines = format!(
            "files = [{{ from = 'mine', to = '{to}' }}, {{ from = 'libmine.so.1', to = '/opt/lib/' }}]"
        );
        let sandbox = Sandbox::with_system(&lines, std::slice::from_ref(&packaged));
        sandbox.write("mine", "/opt/lib\n");
        sandbox.write("libmine.so.1", Elf::library("libmine.so.1").bytes());
        sandbox
    };
    for to in ["/etc/ld.so.conf.d/libc.conf", "/etc/ld.so.conf.d/new.conf", "/etc/ld.so.conf"] {
        assert!(
            with(to).build_on_system("").cached_libraries().contains(&"/opt/lib/libmine.so.1".into()),
            "{to}"
        );
    }
    for to in ["/etc/ld.so.conf.d/cuda.conf", "/etc/ld.so.cache", "/etc/profile.d/cuda.sh"] {
        with(to).fails(BUILD_ON_SYSTEM).says(&format!("cudaimg writes {to} itself"));
    }
}

#[test]
fn files_cannot_hide_a_folder_and_name_the_files_that_they_replace() {
    let with = |from: &str, to: &str| {
        let sandbox = Sandbox::with_system(&format!("files = [{{ from = '{from}', to = '{to}' }}]"), &[]);
        sandbox.write("file", "x");
        std::fs::create_dir(sandbox.path("links")).unwrap();
        symlink("/opt", sandbox.path("links/lib")).unwrap();
        sandbox
    };
    for (from, to) in [("file", "/bin"), ("file", "/usr/local/cuda"), ("links", "/usr"), ("links", "/")] {
        with(from, to).fails(BUILD_ON_SYSTEM).says("in place of the folder");
    }
    with("file", "/bin/bash").ok(BUILD_ON_SYSTEM).says("replaces the image's own /usr/bin/bash");
}

#[test]
fn an_image_that_cannot_start_is_refused() {
    let with = |lines: &str, script: &[u8], mode| {
        let sandbox = Sandbox::with_system(
            &format!("files = [{{ from = 'go', to = '/usr/local/bin/' }}]\n{lines}"),
            &[],
        );
        with_mode(sandbox.write("go", script), mode);
        sandbox
    };
    let (build, good) = (format!("{BUILD_ON_SYSTEM} --flavor base"), b"#!/bin/bash\n".as_slice());
    with("entrypoint = ['go']\nuser = '7:7'\nworkdir = '/new'", good, 0o755).ok(&build);
    with("cmd = ['./go']\nworkdir = '/usr/local/bin'", &Elf::program().bytes(), 0o755).ok(&build);
    with("cmd = ['/mnt/go']", good, 0o755).ok(&build).says("starts only where a mount supplies it");
    for (lines, script, mode, why) in [
        ("cmd = ['gone']", good, 0o755, "no program \"gone\""),
        ("cmd = ['go --fast']", good, 0o755, "each word as an item"),
        ("cmd = ['go']", good, 0o644, "chmod +x"),
        ("cmd = ['go']", b"#!/bin/bash\r\n", 0o755, "Windows line ends"),
        ("cmd = ['go']", b"#!/usr/bin/python3\n", 0o755, "needs /usr/bin/python3"),
        ("cmd = ['go']", b"echo\n", 0o755, "does not begin with `#!`"),
        ("user = 'an app'", good, 0o755, "/etc/passwd has no `an app`"),
        ("workdir = '/usr/local/bin/go/in'", good, 0o755, "/usr/local/bin/go is a file"),
    ] {
        with(lines, script, mode).fails(&build).says("would not start").says(why);
    }
}

#[test]
fn an_unknown_variable_is_refused_unless_a_variable_adds_to_itself() {
    project("env.PATH = '/opt:$PAHT'").fails(&build("")).says("uses $PAHT").says("did you mean $PATH?");
    project("env.HF_TOKEN = '$HF_TOKEN'").fails(&build("")).says("run -e");
    let sandbox = project("env = { A = '$$HOME costs $5', B = '/app:${B}', C = '-O2 $C' }");
    sandbox.ok(&build("-o out"));
    let image = BuiltImage::read(sandbox.path("out"));
    assert_eq!(["A", "B", "C"].map(|name| image.env(name).unwrap()), ["$HOME costs $5", "/app", "-O2 "]);
}

#[test]
fn variables_expand_as_in_a_dockerfile_and_extend_the_extended_recipes() {
    let sandbox = project("");
    sandbox
        .write("app/team.toml", "extends = 'current'\nenv = { PYTHONPATH = '/team', PATH = '/team:$PATH' }");
    let env = "PYTHONPATH = '$PYTHONPATH:/mine', PATH = '/mine${PATH:+:${PATH}}', GO = '/go', BIN = '$GO/bin', \
               JOBS = '${JOBS:-4}', CPATH = '/include${CPATH:+:$CPATH}'";
    sandbox.write("app/r.toml", format!("extends = 'team.toml'\nflavor = 'base'\nenv = {{ {env} }}"));
    sandbox.ok(&build("-o out"));
    let image = BuiltImage::read(sandbox.path("out"));
    let values = ["PYTHONPATH", "BIN", "JOBS", "CPATH"].map(|name| image.env(name).unwrap());
    assert_eq!(values, ["/team:/mine", "/go/bin", "4", "/include"]);
    let path = image.env("PATH").unwrap();
    assert!(path.starts_with("/mine:/team:/usr/local/nvidia/bin:") && path.ends_with(":/bin"), "{path}");

    project("env = { A = '$B', B = '$A' }").fails(&build("")).says("in a circle");
    project("env.A = '${PATH%/bin}'").fails(&build("")).says("cannot set A").says("${NAME:-TEXT}");
}

#[test]
fn xorgs_own_glx_stays_and_the_drivers_goes() {
    let folder = "usr/lib/xorg/modules/extensions";
    let xorg = Deb::new("xorg", "1")
        .file(&format!("{folder}/libglx.so"), "xorg")
        .file(&format!("{folder}/libglx.so.390.157"), "driver");
    let image = Sandbox::with_system("", &[xorg]).build_on_system("--flavor base");
    assert_eq!(
        Vec::from_iter(image.files.keys().filter_map(|path| path.strip_prefix(folder))),
        ["", "/libglx.so"]
    );
}

#[test]
fn a_lock_that_holds_a_conflict_builds_with_a_warning() {
    let sandbox = Sandbox::with_system("", &[tool("one", "1").field("Conflicts", "two"), tool("two", "1")]);
    sandbox.ok(BUILD_ON_SYSTEM).says("one 1 and two 1 cannot be installed together");
}
