//! `[python]` with the real interpreter.

use super::{cudaimg, tool};
use crate::support::*;

#[test]
#[ignore = "needs user namespaces, and the real wheels and packages"]
fn the_cupy_example_imports_and_has_the_same_bytecode_on_one_core() {
    let (sandbox, example) =
        (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/cupy/recipe.toml"));
    let ok = |command: &str, options: &str| {
        run(cudaimg(&format!("{command} {example} --locked {options}")).current_dir(sandbox.path("")))
            .exits(0)
    };
    ok("fetch", "-o mirror");
    let digest = ok("build", "").stdout;
    let program = env!("CARGO_BIN_EXE_cudaimg");
    let (mirror, cache) = (sandbox.path("mirror"), sandbox.path("cache"));
    let anew =
        format!("build {example} --offline --mirror {} --cache-dir {}", mirror.display(), cache.display());
    assert_eq!(tool(&format!("taskset -c 0 {program} {anew}")).stdout, digest);

    let report = ok("test", "--runner sandbox --gpus none --samples cupy,jax --compile-only --json").json();
    let outcome = |list: &str, name: &str| {
        report[list].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["outcome"].clone()
    };
    assert_eq!(outcome("checks", "import cupy"), "passed");
    assert_eq!([outcome("samples", "cupy"), outcome("samples", "jax")], ["compiled", "skipped"]);

    let script = "pip check && python -v -c 'import cupy; print(cupy.cuda.nvrtc.getVersion())' 2>&1";
    let ran = ok("run", &format!("--runner sandbox --gpus none -- sh -c {script:?}"));
    ran.says("No broken requirements")
        .says("(13, 0)")
        .says("cupy/__pycache__/__init__.cpython-311.pyc matches");
}
