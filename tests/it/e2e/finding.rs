//! Other programs find the toolkit with no hints, whatever its source.

use std::process::Command;

use super::{Loaded, cudaimg, in_container, tool};
use crate::support::{Sandbox, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/e2e/programs");
/// Each is a package, and a case of `finders.sh`.
const FINDERS: [&str; 5] = ["cmake", "meson", "pkg-config", "clang", "zsh"];

/// Builds `recipe.toml` with no warning, and gives what `script` prints in it.
#[track_caller]
fn in_image(sandbox: &Sandbox, options: &str, script: &str) -> String {
    let image = Loaded::by(cudaimg(&format!("build recipe.toml {options}")).current_dir(sandbox.path("")));
    assert!(!image.built.stderr.contains("warning"), "{}", image.built.stderr);
    let mounts = format!("-v '{PROGRAMS}:/programs:ro' -v '{}:/given:ro'", sandbox.path("").display());
    in_container(&mounts, &image.name, script).exits(0).stdout
}

#[track_caller]
fn build_systems_find(finders: &[&str], sandbox: &Sandbox, version: &str, options: &str) {
    sandbox.write(
        "recipe.toml",
        format!("extends = '{version}'\ncomponents = ['nvcc']\npackages = {finders:?}"),
    );
    let lock = |options: &str| {
        run(cudaimg(&format!("lock recipe.toml {options}")).current_dir(sandbox.path(""))).exits(0)
    };
    if options.contains("--from") {
        lock("");
    }
    lock(options);
    let script = format!("sh -eu /programs/finders.sh {version} {}", finders.join(" "));
    assert_eq!(in_image(sandbox, options, &script), format!("{}\nstubs", finders.join("\n")));
}

#[test]
#[ignore = "needs Docker and the real toolkit"]
fn build_systems_find_a_toolkit_from_wheels() {
    build_systems_find(&FINDERS, &Sandbox::new(), "13.5", "--source wheels");
}

#[test]
#[ignore = "needs Docker and micromamba"]
fn cmake_and_pkg_config_find_a_toolkit_from_archives() {
    find_a_toolkit_from_archives(&["cmake", "pkg-config"]);
}

#[test]
#[ignore = "needs Docker and micromamba"]
fn slow_build_systems_find_a_toolkit_from_archives() {
    find_a_toolkit_from_archives(&FINDERS);
}

fn find_a_toolkit_from_archives(finders: &[&str]) {
    let sandbox = Sandbox::new();
    tool(&format!("'{ROOT}/scripts/pack-redist' 12.9.1 '{}'", sandbox.path("archives").display()));
    // An empty set hides the shipped pins, so that those of the manifest are taken.
    sandbox.write("recipe.lock", "format = 1\nredist.'12.9.1 linux/amd64' = []");
    build_systems_find(finders, &sandbox, "12.9", "--source redist --mirror archives");
}

#[test]
#[ignore = "needs Docker, makeself and micromamba"]
fn slow_build_systems_find_a_toolkit_from_a_runfile() {
    let sandbox = Sandbox::new();
    let pack = r#""$0/scripts/real-toolkit" 12.9 toolkit && "$0/scripts/pack-runfile" builds toolkit cuda.run --nocomp"#;
    run(Command::new("sh").args(["-c", pack, ROOT]).current_dir(sandbox.path(""))).exits(0);
    build_systems_find(&FINDERS, &sandbox, "12.9", "--from cuda.run");
}

#[test]
#[ignore = "needs Docker, gcc and the real toolkit"]
fn runtime_compiles_with_nvrtc_and_the_toolkits_headers() {
    for version in ["11.8", "12.8", "13.5"] {
        let sandbox = Sandbox::new();
        let program = sandbox.path("half").display().to_string();
        tool(&format!("gcc '{PROGRAMS}/half.c' -o '{program}' -ldl"));
        sandbox.write(
            "recipe.toml",
            format!("extends = '{version}'\nflavor = 'runtime'\ncomponents = ['nvrtc']"),
        );
        let script = "test ! -e /usr/bin/g++; /given/half /usr/local/cuda/lib64/libnvrtc.so.*";
        assert_eq!(in_image(&sandbox, "--source wheels", script), "compiled", "{version}");
    }
}

#[test]
#[ignore = "needs Docker, gcc and the real toolkit"]
fn opencl_looks_for_a_mounted_driver() {
    let sandbox = Sandbox::new();
    let compile = |name: &str, source: &str, options: &str| {
        let source = sandbox.write(format!("{name}.c"), source);
        tool(&format!("gcc '{}' -o '{}' {options}", source.display(), sandbox.path(name).display()));
    };
    let driver =
        "#include <stdio.h>\n__attribute__((constructor)) void opened(void) { puts(\"driver opened\"); }";
    compile("libnvidia-opencl.so.1", driver, "-shared -fPIC");
    let program = "#include <dlfcn.h>\nint main() { unsigned count; \
        int (*list)(unsigned, void *, unsigned *) = dlsym(dlopen(\"libOpenCL.so.1\", RTLD_NOW), \"clGetPlatformIDs\"); \
        list(0, 0, &count); }";
    compile("platforms", program, "-ldl");
    sandbox.write("recipe.toml", "extends = 'current'\nflavor = 'runtime'\ncomponents = ['opencl']");
    let script = "mkdir /usr/local/nvidia; ln -s /given /usr/local/nvidia/lib64; /given/platforms";
    assert_eq!(in_image(&sandbox, "", script), "driver opened");
}
