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
    assert_layers(
        &sandbox,
        BUILD_ON_SYSTEM,
        &[
            ("tiny base", "sha256:f269ddc750604bf83f55a04be7fa35aef87f7c2616258808c5f73737c5acb4ad"),
            ("tiny packages", "sha256:0319f2a12a11512165aa4b8599343bdbe3afbfc7dd36d2604cf6e33f853dbda6"),
            ("settings", "sha256:41f5e4e575a4dcd5a856534e89d5b3e815a0ddb85d1786f9695e32b4ee0257d2"),
        ],
    );
}

#[test]
fn a_runfile() {
    let sandbox = runfile::nested().sandbox();
    assert_layers(
        &sandbox,
        &format!("build 9.1 {PINNED}"),
        &[
            ("cublas", "sha256:5528b6c0f12733123136c41932d12488a817bd7da2ad6690c90d4c4435a20bb4"),
            ("nvcc-dev", "sha256:0b1618e789ad4f65f144c40e85f8489544cff7a0a43781190c2f4cda73ddc844"),
        ],
    );
}

#[test]
fn archives() {
    assert_layers(
        &Sandbox::with_redist(),
        &format!("build current {REDIST}"),
        &[
            ("cublas", "sha256:829ee3ed147597e4f9fbabb48d9d58897fb445a7e4e1392cf71905bcf111788d"),
            ("nvcc-dev", "sha256:9840478cf0168d82afe3b516bc7f07b9cb261fba86d07d34cbb9ec3455256bdf"),
        ],
    );
}

#[test]
fn wheels() {
    assert_layers(
        &Sandbox::with_wheels(),
        &format!("build current {FIXTURE}"),
        &[
            ("cublas", "sha256:3ec0b76502a6f160e3edd818d4c80205619822200b712d4b87bcce23cd029c97"),
            ("nvcc-dev", "sha256:61fd644aff18a1e0f641a9554c048de2e41bfc7f830d93f18e075076c3a2e5ed"),
        ],
    );
}

#[test]
fn python_packages() {
    let sandbox = Sandbox::with_python("flavor = 'base'", FROM_PYLOCK);
    let scripts = "[console_scripts]\nalpha = alpha:main\n";
    sandbox.lock_wheels(&[Wheel::module("alpha", "1.0").file("{info}/entry_points.txt", scripts)]);
    assert_layers(
        &sandbox,
        BUILD_ON_SYSTEM,
        &[
            ("wheels-3", "sha256:c12a889144e3e81b736fb99135bd9f03be776ab554cc7c0b22ebdbcdd6f16392"),
            ("venv", "sha256:f5b4c7f8cc6e3986cb4c91f0338099817a4167ac5a84240c42f32acaf7b0adb6"),
        ],
    );
}

#[test]
fn files() {
    let sandbox = Sandbox::with_system("flavor = 'base'\nfiles = [{ from = 'data', to = '/data' }]", &[]);
    sandbox.write("data/folder/notes.txt", "notes\n");
    std::os::unix::fs::symlink("folder/notes.txt", sandbox.path("data/link")).unwrap();
    assert_layers(
        &sandbox,
        BUILD_ON_SYSTEM,
        &[("/data", "sha256:9c2d2c52fbac9a1525ee846db5b81de062632f466cf9d5c3ba9c71b8a391b558")],
    );
}

#[test]
fn an_app() {
    let sandbox = Sandbox::with_system("", &[]);
    sandbox.write("serve", Elf::program().needs("libz.so.1").bytes());
    let build = format!("{BUILD_ON_SYSTEM} --app serve");
    assert_layers(
        &sandbox,
        &build,
        &[
            ("tiny base", "sha256:842d60c41f8c783f18b74fd0b3d725171d87baa923c118a39137916d1b00e018"),
            ("/app/serve", "sha256:16773fb465ae1ed6de33103ebc50625c780903f8c14aa5b3fbeb0fc46acdaac9"),
            ("settings", "sha256:5d767318e625f57ba068549914ea1c74984cffaf821b2a47e358939e4612d2c9"),
        ],
    );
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
        [
            "sha256:69403d1924351012e9024173973797ac1e09760163144d55bf41c8ec20fd72a4",
            "sha256:4d01656c50478e1777d16d5d4370899c2e20441454dc58e2774142eb48299a53"
        ]
    );
}
