//! `--app` images of programs that the real nvcc compiled. No kernel runs here.

use std::process::Command;

use super::engines::{Bench, wait_until};
use super::{Loaded, current_image, tool};
use crate::support::{Ran, run};

const COMPILES_AT_RUN_TIME: &str = r#"
#include <nvrtc.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>
int main() {
    nvrtcProgram program;
    nvrtcCreateProgram(&program, "__global__ void k(float *x) { *x = sinf(*x); }", "k.cu", 0, 0, 0);
    printf("%s as %s\n", nvrtcGetErrorString(nvrtcCompileProgram(program, 0, 0)), getpwuid(getuid())->pw_name);
}"#;

#[test]
#[ignore = "needs Docker and the real toolkit"]
fn app_images_start_with_what_they_hold() {
    let bench = Bench::docker();
    let sources = ["samples/common", "samples/vector-add", "examples/service"];
    for folder in sources.map(|folder| format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))) {
        run(Command::new("cp").args(["-r", &folder]).arg(bench.sandbox.path("work"))).exits(0);
    }
    tool(&format!("chmod -R a+w {}", bench.sandbox.path("work").display()));
    a_vector_add_is_small_and_has_no_shell(&bench);
    nvrtc_finds_what_it_opens_at_run_time(&bench);
    a_program_that_would_not_start_is_refused(&bench);
    the_service_example_answers(&bench);
}

#[track_caller]
fn compile(bench: &Bench, script: &str) {
    let mut command = bench.command(&format!("run engine:{} --gpus none --network none --", current_image()));
    run(command.args(["sh", "-euc", script])).exits(0);
}

#[track_caller]
fn build(bench: &Bench, arguments: &str) -> Loaded {
    Loaded::by(&mut bench.command(&format!("build {arguments}")))
}

fn start(image: &Loaded, options: &str) -> Ran {
    let mut docker = Command::new("docker");
    docker.args(["run", "--rm", "--pull=never", "--network=none", "--read-only"]);
    run(docker.args(options.split_whitespace()).arg(&image.name))
}

fn a_vector_add_is_small_and_has_no_shell(bench: &Bench) {
    compile(bench, "make -C vector-add");
    let image = build(bench, "current --app vector-add/vector-add");
    let report = &image.built.json()[0]["platforms"][0];
    assert!(report["size"].as_u64().unwrap() < 10_000_000, "{report}");
    start(&image, "").exits(1).says("no libcuda.so.1 was found");
    start(&image, "--entrypoint /bin/sh").exits(127);
}

fn nvrtc_finds_what_it_opens_at_run_time(bench: &Bench) {
    bench.sandbox.write("work/jit.cpp", COMPILES_AT_RUN_TIME);
    compile(bench, "nvcc --cudart none -o jit jit.cpp -lnvrtc");
    let image = build(bench, "current --app jit");
    for options in ["", "-e LD_LIBRARY_PATH="] {
        assert_eq!(start(&image, options).exits(0).stdout, "NVRTC_SUCCESS as nonroot");
    }
}

fn a_program_that_would_not_start_is_refused(bench: &Bench) {
    compile(
        bench,
        "echo 'void f() {}' > f.c; echo 'void f(); int main() { f(); }' > main.c
        echo 'ZLIB_99 { f; };' > versions
        cc -shared f.c -o libown.so -Wl,-soname,libown.so; cc main.c libown.so -o own
        cc -shared f.c -o z.so -Wl,-soname,libz.so.1,--version-script,versions; cc main.c z.so -o newer
        mkdir dist; cp own libown.so dist",
    );
    run(&mut bench.command("build current --app newer")).exits(1).says("needs ZLIB_99 of libz.so.1");
    run(&mut bench.command("build current --app own")).exits(1).says("libown.so, needed by /app/own");
    start(&build(bench, "current --app dist"), "").exits(0);
}

fn the_service_example_answers(bench: &Bench) {
    let image = build(bench, "service/recipe.toml --architectures 90");
    let container = tool(&format!("docker run --detach --rm --network=none {}", image.name)).stdout;
    wait_until(|| tool(&format!("docker logs {container}")).stderr.contains("listening on port 8080"));
    let get = "for path in health primes/100; do
        bash -c 'exec 3<>/dev/tcp/127.0.0.1/8080; echo \"GET /$0 HTTP/1.0\" >&3; cat <&3' $path; done";
    let mut client = Command::new("docker");
    client.args([
        "run",
        "--rm",
        &format!("--network=container:{container}"),
        current_image(),
        "sh",
        "-euc",
        get,
    ]);
    let answers = run(&mut client);
    tool(&format!("docker stop {container}"));
    answers.exits(0).says("200 OK\r\n\r\nok\n").says("503 Service Unavailable");
}
