//! End-to-end tests: real Docker, a real registry and the real toolkit.
//! Each is marked `#[ignore]`, and fails if a tool that it needs is missing.
//! One whose name starts with `slow_` repeats another on more inputs, and only `.ci/run --slow` runs it.

mod app;
mod audit;
mod cards;
mod cluster;
mod cmake_library;
mod completions;
mod conda;
mod damaged_cache;
mod debian;
mod doctor;
mod each;
mod engines;
mod executor;
mod export;
mod finding;
mod git_lfs;
mod kubernetes;
mod load;
mod network_steps;
mod old_wheels;
mod python;
mod python_sources;
mod python_stacks;
mod registry;
mod repacked;
mod requirements;
mod run;
mod runfiles;
mod samples;
mod sandbox;
mod scanners;
mod services;
mod shell;
mod slurm;
mod steps;
mod system;
mod tampering;
mod testing;
mod toolkit;
mod wheel;
mod workflows;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use crate::support::{Ran, run};

/// The cache that all end-to-end tests share, so that the toolkit is downloaded once.
pub fn shared_cache() -> PathBuf {
    let default = || PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("e2e-cache");
    std::env::var_os("CUDAIMG_E2E_CACHE").map_or_else(default, PathBuf::from)
}

/// `cudaimg` with the shared cache and this machine's pip, apt and Docker.
pub fn cudaimg(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cudaimg"));
    command.args(shlex::split(arguments).unwrap()).env("CUDAIMG_CACHE", shared_cache());
    // `run` would leave a home for each test's folder among the developer's own.
    command
        .env("CUDAIMG_RUNNER", "engine")
        .env("XDG_DATA_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("e2e-data"));
    command
}

/// The name of `current`'s whole `devel` image, which is loaded into Docker once for all tests.
pub fn current_image() -> &'static str {
    static LOAD: Once = Once::new();
    LOAD.call_once(|| drop(run(&mut cudaimg("build current --load")).exits(0)));
    "cudaimg:13.5-devel"
}

/// The same with only the compiler. Images that add packages to it find its layers in Docker.
pub fn nvcc_image() -> &'static str {
    static LOAD: Once = Once::new();
    LOAD.call_once(|| drop(run(&mut cudaimg("build current --components nvcc --load")).exits(0)));
    "cudaimg:13.5-devel-nvcc"
}

/// An image in Docker, until this is dropped.
pub struct Loaded {
    /// A name that no other test's image has.
    pub name: String,
    pub built: Ran,
}

impl Loaded {
    /// Adds `--load` to a `cudaimg build`.
    #[track_caller]
    pub fn by(build: &mut Command) -> Self {
        let built = run(build.args(["--load", "--json"])).exits(0);
        Self { name: tags(&built).pop().unwrap(), built }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let _ = Command::new("docker").arg("rmi").args(tags(&self.built)).output();
    }
}

/// The names that a `build --json` gave, of which the last is the project's own.
pub fn tags(built: &Ran) -> Vec<String> {
    serde_json::from_value(built.json()[0]["tags"].take()).unwrap()
}

/// Runs another program, with arguments split as a shell would. It must succeed.
#[track_caller]
pub fn tool(command_line: &str) -> Ran {
    let words = shlex::split(command_line).unwrap();
    run(Command::new(&words[0]).args(&words[1..])).exits(0)
}

/// Runs a script in a container with no network; `options` go to `docker run`.
#[track_caller]
pub fn in_container(options: &str, image: &str, script: &str) -> Ran {
    let mut docker = Command::new("docker");
    docker.args(["run", "--rm", "--pull=never", "--network=none"]).args(shlex::split(options).unwrap());
    run(docker.args([image, "sh", "-euc", script]))
}
