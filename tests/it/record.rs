//! An image's record holds what decides its bytes, and nothing else.

use serde_json::Value;

use crate::support::runfile_build::PINNED;
use crate::support::{FIXTURE, Sandbox, runfile};

/// Builds `recipe`, and then with each addition, which must give the same image from the cache alone.
fn assert_no_bearing(sandbox: &Sandbox, options: &str, recipe: &str, additions: &[&str]) {
    let build = |addition: &str| -> Value {
        sandbox.write("r.toml", format!("{recipe}\n{addition}"));
        sandbox.ok(&format!("build r.toml {options} --json")).json()[0].take()
    };
    let first = build("");
    std::fs::remove_dir_all(sandbox.path("mirror")).unwrap();
    std::fs::create_dir(sandbox.path("mirror")).unwrap();
    for addition in additions {
        let again = build(addition);
        assert_eq!(again["digest"], first["digest"], "{addition}");
        let layers = again["platforms"][0]["layers"].as_array().unwrap();
        assert!(!layers.is_empty() && layers.iter().all(|layer| layer["cached"] == true), "{addition}");
    }
}

#[test]
fn words_and_unselected_components_do_not_change_an_image_from_wheels() {
    let additions = [
        "component.cudart.about = 'Reworded'",
        "component.cublas.paths = ['lib/libother.so']",
        "component.extra = { about = 'New', flavor = 'devel', wheels = ['nvidia-extra'] }",
        "runfile.urls.'linux/amd64'.toolkit = 'http://127.0.0.1:9/moved.run'",
        "runfile.layout.rules = [{ from = 'new', drop = 'unused' }]",
    ];
    assert_no_bearing(&Sandbox::with_wheels(), FIXTURE, "extends = 'current'\nflavor = 'base'", &additions);
}

#[test]
fn words_addresses_and_unselected_components_do_not_change_an_image_from_a_runfile() {
    let additions = [
        "component.cudart.about = 'Reworded'",
        "component.extra = { about = 'New', flavor = 'devel', paths = ['extra'] }",
        "runfile.urls.'linux/amd64'.toolkit = 'http://127.0.0.1:9/moved/cuda_9.1.85_387.26_linux'",
        "wheels.layout.rules = [{ from = 'new', drop = 'unused' }]",
    ];
    let recipe = "extends = '9.1'\nflavor = 'base'\nplatforms = ['linux/amd64']";
    assert_no_bearing(&runfile::nested().sandbox(), PINNED, recipe, &additions);
}
