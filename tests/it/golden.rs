//! The digest of each kind of layer, made from fixtures. Users rely on these bytes staying the same.
//! A change to the bytes that cudaimg writes must also raise `LAYER_FORMAT`.

use crate::support::python::{FROM_PYLOCK, Wheel};
use crate::support::redist::REDIST;
use crate::support::runfile_build::PINNED;
use crate::support::*;

/// Builds an image, and compares the digests of the named layers.
#[track_caller]
fn assert_layers(sandbox: &Sandbox, build: &str, expected: &[(&str, &str)]) {
    let report = sandbox.ok(&format!("{build} --platform linux/amd64 --json")).json();
    let layers = report[0]["platforms"][0]["layers"].as_array().unwrap();
    let digest_of = |name| {
        let layer = layers.iter().find(|layer| layer["name"] == name);
        layer.unwrap_or_else(|| panic!("no {name} in {layers:#?}"))["digest"].as_str().unwrap()
    };
    let found = Vec::from_iter(expected.iter().map(|&(name, _)| (name, digest_of(name))));
    assert_eq!(found, expected);
}

#[test]
fn debian_packages() {
    let sandbox =
        Sandbox::with_system("flavor = 'base'", &[library_package("libextra", "libextra.so.1", "")]);
    assert_layers(&sandbox, BUILD_ON_SYSTEM, &[("tiny base", ""), ("tiny packages", ""), ("settings", "")]);
}

#[test]
fn a_runfile() {
    let sandbox = runfile::nested().sandbox();
    assert_layers(&sandbox, &format!("build 9.1 {PINNED}"), &[("cublas", ""), ("nvcc", "")]);
}

#[test]
fn archives() {
    assert_layers(
        &Sandbox::with_redist(),
        &format!("build current {REDIST}"),
        &[("cublas", ""), ("nvcc", "")],
    );
}

#[test]
fn wheels() {
    assert_layers(
        &Sandbox::with_wheels(),
        &format!("build current {FIXTURE}"),
        &[("cublas", ""), ("nvcc", "")],
    );
}

#[test]
fn python_packages() {
    let sandbox = Sandbox::with_python("flavor = 'base'", FROM_PYLOCK);
    let scripts = "[console_scripts]\nalpha = alpha:main\n";
    sandbox.lock_wheels(&[Wheel::module("alpha", "1.0").file("{info}/entry_points.txt", scripts)]);
    assert_layers(&sandbox, BUILD_ON_SYSTEM, &[("wheels-3", ""), ("venv", "")]);
}

#[test]
fn files() {
    let sandbox = Sandbox::with_system("flavor = 'base'\nfiles = [{ from = 'data', to = '/data' }]", &[]);
    sandbox.write("data/folder/notes.txt", "notes\n");
    std::os::unix::fs::symlink("folder/notes.txt", sandbox.path("data/link")).unwrap();
    assert_layers(&sandbox, BUILD_ON_SYSTEM, &[("/data", "")]);
}

#[test]
fn an_app() {
    let sandbox = Sandbox::with_system("", &[]);
    sandbox.write("serve", Elf::program().needs("libz.so.1").bytes());
    let build = format!("{BUILD_ON_SYSTEM} --app serve");
    assert_layers(&sandbox, &build, &[("tiny base", ""), ("/app/serve", ""), ("settings", "")]);
}

/// The recipe extends nothing, so the shipped recipes have no part in these digests.
#[test]
fn a_whole_image_in_each_compression() {
    let sandbox = Sandbox::with_wheels();
    let text: String = (0..300_000_u64).map(|number| format!("{} ", number * 7919 % 100_003)).collect();
    sandbox.write("data/numbers.txt", text);
    sandbox.write("golden.toml", include_str!("../data/golden.toml"));
    let build = format!("build golden.toml {FIXTURE} --platform linux/amd64 --compression");
    assert_eq!(
        ["gzip", "zstd"].map(|compression| sandbox.ok(&format!("{build} {compression}")).stdout),
        ["", ""]
    );
}
