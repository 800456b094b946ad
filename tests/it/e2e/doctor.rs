//! `doctor` against a stand-in for libcuda, loaded as the real one would be.

use std::process::Command;

use crate::support::{Sandbox, run};

const LIBRARIES: &str = "root/usr/local/nvidia/lib64";

fn machine(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("root/sys/module/nvidia/version", "470.256.02\n");
    sandbox.write(
        "root/proc/driver/nvidia/gpus/0/information",
        "Model: Tesla K20c\nBus Location: 0000:0a.00.0\n",
    );
    for node in ["nvidiactl", "nvidia0", "nvidia-uvm"] {
        sandbox.write(format!("root/dev/{node}"), "");
    }
    // cudarc looks for this name first, so a real driver on the machine is not reached.
    let library = sandbox.write(format!("{LIBRARIES}/libcuda.so"), "");
    let source = sandbox.write("driver.c", include_str!("mock_driver.c"));
    run(Command::new("gcc").args(["-shared", "-fPIC", "-o"]).args([library, source]).args(flags)).exits(0);
    sandbox
}

fn doctor(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.command(&format!("doctor {arguments}"));
    command.env("CUDAIMG_HOST_ROOT", sandbox.path("root")).env("LD_LIBRARY_PATH", sandbox.path(LIBRARIES));
    command
}

#[test]
#[ignore = "needs gcc"]
fn an_old_card_runs_the_kernel_and_is_told_its_versions() {
    let sandbox = machine(&[]);
    let report =
        run(&mut doctor(&sandbox, "--json")).exits(3).says("a kernel ran on GPU 0 (Tesla K20c)").json();
    assert_eq!(
        (&report["gpus"][0]["capability"], &report["driver"]["cuda"]),
        (&"3.5".into(), &"11.4".into())
    );
    let fit_of = |version: &str| {
        let listed =
            report["versions"].as_array().unwrap().iter().find(|listed| listed["version"] == version);
        listed.map(|listed| listed["fit"].as_str().unwrap())
    };
    assert_eq!(["4.0", "9.1", "13.5"].map(fit_of), [Some("through-ptx"), Some("native"), None]);
    run(&mut doctor(&sandbox, "current")).exits(1).says("starts at 7.5").says("use CUDA 1");
}

#[test]
#[ignore = "needs gcc and Docker"]
fn each_way_that_card_driver_and_toolkit_fit_has_its_finding() {
    let sandbox = machine(&[]);
    for (driver, cuda, sm, asked, status, id, text) in [
        ("580.65.06", "13000", "90", "13.0", 0, "toolkit", "This machine can run CUDA 13.0."),
        ("580.65.06", "13000", "90", "13.5", 0, "ptx-too-new", "within the limits"),
        ("580.65.06", "13000", "90", "9.1", 0, "card-too-new", "its library calls go to CUDA 11.8"),
        ("580.65.06", "13000", "90", "4.2 --platform 386", 1, "card-too-new", "no 32-bit program"),
        ("580.65.06", "13000", "61", "13.0", 1, "card-too-old", "use CUDA 12.9"),
        ("470.256.02", "11040", "75", "12.4", 1, "driver-too-old", "or use CUDA 11.4"),
    ] {
        sandbox.write("root/sys/module/nvidia/version", driver);
        let ask = |options: &str| {
            let mut command = doctor(&sandbox, &format!("{asked} {options}"));
            command.envs([("MOCK_CUDA", cuda), ("MOCK_SM", sm)]).env_remove("DOCKER_HOST");
            run(command.envs(std::env::vars().filter(|(name, _)| name == "DOCKER_HOST"))).exits(status)
        };
        ask("").says(text);
        let report = ask("--json").json();
        assert_eq!([&report["findings"][0]["id"], &report["findings"][1]["id"]], ["kernel", id]);
        assert_eq!(report["ready"], status == 0);
    }
}

#[test]
#[ignore = "needs gcc"]
fn a_failing_driver_is_explained() {
    let sandbox = machine(&[]);
    run(doctor(&sandbox, "").env("MOCK_WRONG", "1")).exits(1).says("wrong numbers");
    run(doctor(&sandbox, "").env("MOCK_INIT", "803")).exits(1).says("does not match the kernel module");
    run(&mut doctor(&machine(&["-DANCIENT"]), "")).exits(3).says("the driver has no cuCtxCreate_v2");
}
