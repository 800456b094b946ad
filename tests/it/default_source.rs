//! Which of NVIDIA's downloads a build takes when none is named.

use crate::support::*;

fn source(sandbox: &Sandbox, arguments: &str) -> String {
    let jobs = sandbox.ok(&format!("matrix {arguments}")).json();
    jobs["include"][0]["source"].as_str().unwrap().to_owned()
}

#[test]
fn each_version_takes_its_best_source() {
    let sandbox = Sandbox::new();
    for (arguments, expected) in [
        ("3.0", "runfile"),
        ("11.7 --flavor base", "runfile"),
        ("11.8 --flavor runtime", "wheels"),
        ("11.8 --flavor devel", "redist"),
        ("12.0 --flavor runtime --platform amd64", "wheels"),
        ("12.0 --flavor runtime --platform arm64", "redist"),
        ("12.9 --flavor devel", "redist"),
        ("13.2 --flavor devel", "wheels"),
    ] {
        assert_eq!(source(&sandbox, arguments), expected, "{arguments}");
    }
    sandbox.fails("build 13.2 --offline --base scratch").says("nvidia_cuda_nvcc");
    sandbox.fails("build 12.4 --offline --base scratch --flavor base").says("nvidia_cuda_runtime_cu12");
    sandbox.fails("build 12.4 --offline --base scratch --components nvcc").says("cuda_nvcc-linux");
}

#[test]
fn a_recipe_keeps_the_source_that_its_lock_pins() {
    let sandbox = Sandbox::new();
    sandbox.write("r.toml", "extends = '13.2'\nbase = 'scratch'\nplatforms = ['linux/amd64']");
    let pin =
        format!("name = 'toolkit', version = 'local', file = 'own.run', size = 1, sha256 = '{}'", sha256(""));
    sandbox.write("r.lock", format!("format = 1\n[runfiles]\n'13.2 linux/amd64' = [{{ {pin} }}]"));
    assert_eq!(source(&sandbox, "r.toml"), "runfile");
    sandbox.fails("build r.toml --locked --offline").says("own.run");
    sandbox.ok("lock r.toml --check");

    sandbox.ok("lock r.toml --source wheels --offline");
    assert_eq!(source(&sandbox, "r.toml"), "wheels");
}

#[test]
fn the_lock_of_the_devel_flavour_serves_the_smaller_ones() {
    let sandbox = Sandbox::new();
    sandbox.write("r.toml", "extends = '12.4'\nbase = 'scratch'\nplatforms = ['linux/amd64']");
    sandbox.ok("lock r.toml --offline");
    sandbox.fails("build r.toml --locked --offline --flavor base").says("cuda_cudart-linux");
}

#[test]
fn a_recipe_that_names_its_own_runfile_takes_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "r.toml",
        "extends = '12.8'\nrunfile.urls.'linux/amd64'.toolkit = 'http://127.0.0.1:9/own.run'",
    );
    assert_eq!(source(&sandbox, "r.toml"), "runfile");
}
