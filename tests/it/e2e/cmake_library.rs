use std::path::Path;
use std::process::Command;

use super::shared_cache;
use crate::support::{Sandbox, run};

#[test]
#[ignore = "needs Docker and the real toolkits"]
fn slow_the_example_library_is_built_and_tested_on_two_versions() {
    let sandbox = Sandbox::new();
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/cmake-library");
    run(Command::new("cp").arg("-R").args([example, sandbox.path("library")])).exits(0);

    let programs = Path::new(env!("CARGO_BIN_EXE_cudaimg")).parent().unwrap();
    let mut script = Command::new("sh");
    script
        .arg(sandbox.path("library/test.sh"))
        .args(["--gpus", "none", "--show-output"])
        .env("CUDAIMG_CACHE", shared_cache());
    script.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
    let ran = run(&mut script).exits(0).says("is NVIDIA 13.0.").says("is NVIDIA 13.5.");
    for line in ["0 tests failed out of 2", "2 - gpu (Skipped)"] {
        assert_eq!(ran.stderr.matches(line).count(), 2, "{}", ran.stderr);
    }
}
