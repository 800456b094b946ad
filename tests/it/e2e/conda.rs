//! Conda environments that run: packages' scripts, conda-forge's interpreters, and its toolkit.

use super::cudaimg;
use crate::support::conda::Package;
use crate::support::{Ran, Sandbox, run};

/// Locks the recipe, and runs a script in its image.
#[track_caller]
fn run_in(sandbox: &Sandbox, recipe: &str, script: &str) -> Ran {
    sandbox.write("recipe.toml", recipe);
    run(cudaimg("lock recipe.toml").current_dir(sandbox.path(""))).exits(0);
    let mut command = cudaimg("run recipe.toml --runner sandbox --gpus none --network none -- sh -euc");
    run(command.arg(script).current_dir(sandbox.path("")))
}

#[test]
#[ignore = "needs the sandbox and the real base"]
fn link_scripts_and_activation_scripts_take_effect() {
    let sandbox = Sandbox::new();
    let scripted = Package::new("a 1.5 h0_7", &[])
        .file(
            "bin/.a-post-link.sh",
            "echo $PKG_NAME $PKG_VERSION $PKG_BUILDNUM > $PREFIX/linked; rm $PREFIX/draft",
        )
        .file("draft", "")
        .file(
            "etc/conda/activate.d/a.sh",
            "export A=\"$(cat $CONDA_PREFIX/linked)\" LD_LIBRARY_PATH=/mine:$LD_LIBRARY_PATH",
        );
    sandbox.publish_channel(
        "own",
        &[scripted, Package::new("b 1 0", &[]).file("bin/.b-post-link.sh", "echo No luck; exit 4")],
    );
    let recipe = "extends = 'current'\nflavor = 'base'\nsecurity_updates = false\n[conda]\nchannels = ['./own']\npackages";
    let ran =
        run_in(&sandbox, &format!("{recipe} = ['a']"), "test ! -e /opt/venv/draft; echo $A $LD_LIBRARY_PATH");
    ran.exits(0).says("a 1.5 7 /mine:/usr/local/nvidia/lib:");
    run_in(&sandbox, &format!("{recipe} = ['b']"), "true")
        .says("the link script of conda's b failed with status 4")
        .says("No luck");
}

fn runs_wheels_and_bytecode(version: &str) {
    let recipe = format!(
        "extends = 'current'\nflavor = 'base'\nsecurity_updates = false\n[python]\nversion = '{version}'\n\
         requirements = ['MarkupSafe==1.1.1', 'wheel']\nbytecode = true"
    );
    let script = "python -v -c 'import markupsafe._speedups, ssl' 2>&1 | grep ' matches '; python -V; pip list; ls /opt/venv/conda-meta";
    let ran = run_in(&Sandbox::new(), &recipe, script).exits(0).says(&format!("Python {version}."));
    ran.says("/ssl.py").says("markupsafe/__init__.py").says("MarkupSafe").says("wheel-0.");
}

#[test]
#[ignore = "needs the sandbox, uv and conda-forge"]
fn python_3_6_runs_wheels_and_bytecode() {
    runs_wheels_and_bytecode("3.6");
}

#[test]
#[ignore = "needs the sandbox, pip and conda-forge"]
fn slow_python_2_7_runs_wheels_and_bytecode() {
    runs_wheels_and_bytecode("2.7");
}

#[test]
#[ignore = "needs the sandbox and conda-forge"]
fn slow_the_nvcc_of_conda_forge_compiles() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.cu",
        "#include <cuda.h>\n#include <thrust/device_vector.h>\nint main() { return cuInit(0); }",
    );
    let recipe = "extends = '12.6'\nsource = 'conda'\ncomponents = ['nvcc']\nsecurity_updates = false";
    run_in(&sandbox, recipe, "nvcc main.cu -lcuda -o /tmp/main && nvcc --version")
        .exits(0)
        .says("release 12.6");
}

#[test]
#[ignore = "needs the sandbox and conda-forge"]
fn slow_the_old_paper_example_runs() {
    let recipe = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/old-paper/recipe.toml");
    let ran = run(cudaimg("run --locked --runner sandbox --gpus none").arg(recipe));
    ran.exits(0).says("pi on cpu  3.141592654");
}
