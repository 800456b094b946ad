//! `cudaimg test`, and compiling under `cudaimg run`, in real engines with no GPU.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::current_image;
use super::engines::{Bench, interruptible, signal, started_by, wait_until};
use crate::support::run;

const UNPRIVILEGED: u32 = 4242;
/// An nvcc that copies each source as its program, so a small image serves and no sample needs a GPU.
pub const PAPER_NVCC: &str = r#"#!/bin/sh
[ "$1" != --version ] || exec echo "Cuda compilation tools, release 13.5, V13.5.0"
while [ "$1" != -o ]; do shift; done
! grep error "$3" && cp "$3" "$2" && { grep -q inert "$3" || chmod +x "$2"; }
"#;

#[test]
#[ignore = "needs Docker, gcc and the real toolkit"]
fn the_first_half_compiles_and_alone_is_no_pass() {
    let (bench, image) = (Bench::docker(), current_image());
    let options = "--samples vector-add,cublas,ptx-jit --arch 90 --json --junit out/junit.xml";
    let report =
        run(&mut bench.command(&format!("test current {options}"))).exits(3).says("no kernel ran").json();
    assert!(outcomes(&report["checks"]).iter().all(|line| line.ends_with(": passed")), "{report}");
    assert_eq!(
        outcomes(&report["samples"]),
        ["vector-add: compiled", "cublas: compiled", "ptx-jit: compiled"]
    );
    assert_eq!((&report["image"], &report["kernel_ran"]), (&image.into(), &false.into()));
    let junit = std::fs::read_to_string(bench.sandbox.path("work/out/junit.xml")).unwrap();
    assert_eq!(junit.matches("<skipped").count(), 3);
    run(&mut bench.command("test current --samples vector-add --compile-only -o small.tar")).exits(0);
    assert!(bench.sandbox.path("work/small.tar").metadata().unwrap().len() < 10 << 20);
    run(&mut bench.command("test current --arch 35")).exits(2).says("cannot compile for sm_35");
}

#[test]
#[ignore = "needs Docker, gcc and the real toolkit"]
fn the_caller_owns_what_nvcc_makes_for_the_attached_card() {
    let (bench, image) = (Bench::docker(), current_image());
    let source =
        bench.sandbox.write("work/code.cu", "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }\n");
    let script = "whoami && nvcc code.cu && nvcc -cubin code.cu && cuobjdump --list-elf a.out";
    let plain = bench.command_with_gpu(&format!("run engine:{image} -- sh -c '{script}'"));
    // Another user may not reach the build folder or the shared cache.
    let copy = bench.sandbox.path("cudaimg");
    std::fs::copy(plain.get_program(), &copy).unwrap();
    let mut command = started_by(Command::new(copy), &plain);
    command.env("CUDAIMG_CACHE", bench.sandbox.path("own-cache"));
    let mut caller = source.metadata().unwrap().uid();
    if caller == 0 {
        caller = UNPRIVILEGED;
        command.uid(caller).gid(std::fs::metadata("/var/run/docker.sock").unwrap().gid());
    }
    run(&mut command).exits(0).says("sm_90.cubin");
    assert_eq!(bench.sandbox.path("work/a.out").metadata().unwrap().uid(), caller);
}

#[test]
#[ignore = "needs Docker, gcc and the real toolkit"]
fn each_sample_gets_its_verdict_on_docker() {
    each_sample_gets_its_verdict(Bench::docker());
}

#[test]
#[ignore = "needs Podman, gcc and the real toolkit"]
fn each_sample_gets_its_verdict_on_podman() {
    each_sample_gets_its_verdict(Bench::podman());
}

#[test]
#[ignore = "needs user namespaces, gcc and the real toolkit"]
fn each_sample_gets_its_verdict_in_the_sandbox() {
    each_sample_gets_its_verdict(Bench::daemonless("sandbox"));
}

#[test]
#[ignore = "needs Apptainer, gcc and the real toolkit"]
fn each_sample_gets_its_verdict_with_apptainer() {
    each_sample_gets_its_verdict(Bench::daemonless("apptainer"));
}

fn each_sample_gets_its_verdict(bench: Bench) {
    let nvcc = bench.sandbox.write("work/nvcc", PAPER_NVCC);
    std::fs::set_permissions(nvcc, PermissionsExt::from_mode(0o755)).unwrap();
    let stubs = "env = { LD_LIBRARY_PATH = \"/usr/local/cuda/lib64/stubs\" }";
    let mut bench = bench.with_image(
        "paper",
        &format!("flavor = \"base\"\nfiles = [{{ from = \"nvcc\", to = \"/usr/bin/nvcc\" }}]\n{stubs}"),
    );
    for (name, body) in [
        ("broken", "error: not C"),
        ("confined", "! read -r line && ! grep -q eth0 /proc/net/dev && ! chown 1 ."),
        ("elsewhere", "echo no kernel image is available; exit 1"),
        ("hangs", "echo PASSED; sleep 600"),
        ("inert", "inert"),
        ("wrong", "echo FAILED: 3, not 4"),
    ] {
        bench.sandbox.write(format!("work/mine/{name}.cu"), format!("#!/bin/sh\n{body}\n"));
    }
    let report = run(&mut bench.command_with_gpu("test paper.toml --samples ./mine --timeout 5 --json"))
        .exits(1)
        .json();
    let checks = [
        "nvcc on PATH: passed",
        "libraries resolve: passed",
        "no driver file: passed",
        "no stub at run time: failed",
    ];
    assert_eq!(outcomes(&report["checks"]), checks);
    let samples = [
        "broken: failed",
        "confined: passed",
        "elsewhere: cannot-run-here",
        "hangs: failed",
        "inert: failed",
        "wrong: failed",
    ];
    assert_eq!(outcomes(&report["samples"]), samples, "{report}");
    assert_eq!(
        (&report["samples"][3]["detail"], &report["attached"]),
        (&"it did not end within 5 s".into(), &"direct".into())
    );

    a_test_image_runs_alone_and_leaves_no_container(&mut bench);
}

fn a_test_image_runs_alone_and_leaves_no_container(bench: &mut Bench) {
    let source = bench.sandbox.write("pause.c", "#include <unistd.h>\nint main() { pause(); }\n");
    let program = bench.sandbox.write("work/elf/hangs.cu", "");
    run(Command::new("gcc").args(["-s", "-o"]).args([program, source])).exits(0);
    let mut first = bench.command("test paper.toml --samples ./elf --compile-only -o test.tar");
    run(&mut first).exits(1).says("Samples: 1 only compiled");
    bench.will_load("test.tar");

    let mut refused = bench.command_with_gpu("test oci:test.tar --attach cdi");
    // The paper image fails its checks, so the status is 1 whatever becomes of the sample.
    run(&mut refused)
        .exits(1)
        .says("Samples: 1 cannot run here.")
        .says("cudaimg:13.5-base-paper")
        .says("through CDI");

    if bench.runner != "engine" {
        run(&mut bench.command_with_gpu("test oci:test.tar --timeout 2"))
            .exits(1)
            .says("did not end within 2 s");
        return;
    }
    let mut process =
        interruptible(&bench.command_with_gpu("test oci:test.tar")).stdout(Stdio::null()).spawn().unwrap();
    wait_until(|| bench.containers_of(process.id()) == "running" || process.try_wait().unwrap().is_some());
    signal(&process, "INT");
    assert_eq!(process.wait().unwrap().signal(), Some(2));
    assert_eq!(bench.containers_of(process.id()), "");
}

#[test]
#[ignore = "needs Docker, gcc and the real toolkit"]
fn a_users_sample_sees_the_same_directly_and_from_a_test_image_and_claims_no_kernel() {
    let bench = Bench::docker();
    std::fs::set_permissions(bench.sandbox.write("work/nvcc", PAPER_NVCC), PermissionsExt::from_mode(0o755))
        .unwrap();
    bench.sandbox.write("work/data", "weights");
    let files = "files = [{ from = 'nvcc', to = '/usr/bin/' }, { from = 'data', to = '/opt/' }]";
    let mut bench =
        bench.with_image("reader", &format!("flavor = 'base'\nuser = 'nobody'\nenv.NOTE = 'set'\n{files}"));
    let body = r#"grep weights /opt/data && [ "$(id -un) $NOTE" = 'nobody set' ] && echo >log && ls /usr/local/cuda/licenses"#;
    bench.sandbox.write("work/mine/reads.cu", format!("#!/bin/sh\n{body}\n"));
    let direct = run(&mut bench.command_with_gpu("test reader.toml --samples ./mine -o test.tar --json"));
    bench.will_load("test.tar");
    for ran in [direct, run(&mut bench.command_with_gpu("test oci:test.tar --json"))] {
        let report = ran.exits(0).says("cannot be seen").json();
        assert_eq!(
            (outcomes(&report["samples"]), &report["kernel_ran"]),
            (vec!["reads: passed".into()], &false.into())
        );
    }
}

#[test]
#[ignore = "needs Docker, gcc and the real toolkit"]
fn a_mig_instance_is_listed_and_chosen() {
    let bench = Bench::on_docker("mig", "flavor = 'base'");
    let (library, source) = (
        bench.sandbox.write("driver/libnvidia-ml.so", ""),
        bench.sandbox.write("nvml.c", include_str!("mock_nvml.c")),
    );
    let with_gpu = |arguments: &str| run(&mut bench.command_with_gpu(arguments));
    with_gpu("doctor");
    run(Command::new("gcc").args(["-shared", "-fPIC", "-o"]).args([&library, &source])).exits(0);
    bench.sandbox.write(format!("gpu{}", library.display()), std::fs::read(&library).unwrap());
    let listed = with_gpu("doctor --json").json();
    assert_eq!(
        listed["mig_instances"][1]["mig"],
        serde_json::json!({ "device": 2, "gpu_instance": 13, "compute_instance": 0 })
    );
    for (choice, seen) in
        [("MIG-bb", "MIG-bbbb"), ("0:0", "MIG-aaaa"), ("free", "MIG-bbbb"), ("all", "MIG-aaaa,MIG-bbbb")]
    {
        let ran =
            with_gpu(&format!("run engine:{} --gpus {choice} -- printenv CUDA_VISIBLE_DEVICES", bench.image));
        assert_eq!(ran.exits(0).stdout, seen);
    }
    with_gpu(&format!("run engine:{} --gpus MIG-cc", bench.image))
        .exits(2)
        .says("GPU 0:2 (Paper MIG) MIG-bbbb");
}

pub fn outcomes(findings: &Value) -> Vec<String> {
    let line = |finding: &Value| format!("{}: {}", finding["name"], finding["outcome"]).replace('"', "");
    findings.as_array().unwrap().iter().map(line).collect()
}
