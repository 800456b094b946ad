//! `doctor` against copies of `/proc`, `/sys` and `/dev`. Findings that need the driver to answer
//! are in `e2e::doctor`.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::process::Command;

use crate::support::{Ran, Sandbox, run, unprivileged};

const CARD: &str = "sys/bus/pci/devices/0000:01:00.0";
const LIBCUDA: &str = "root/usr/local/nvidia/lib64/libcuda.so.470.256.02";

fn doctor(sandbox: &Sandbox, arguments: &str) -> Ran {
    run(sandbox.command(&format!("doctor {arguments}")).env("CUDAIMG_HOST_ROOT", sandbox.path("root")))
}

/// Each finding as `id:level`, but for the kernel's: that depends on this machine's own driver.
fn findings(ran: &Ran) -> String {
    let report = ran.json();
    let found = report["findings"].as_array().unwrap().iter().filter(|found| found["id"] != "kernel");
    let words: Vec<_> = found.map(|found| format!("{}:{}", found["id"], found["level"])).collect();
    words.join(" ").replace('"', "")
}

/// A machine with one card, and these files: `path=content` or `path>link`, where `@` is the card.
fn machine(files: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for file in format!("@/vendor=0x10de @/class=0x030000 {files}").replace('@', CARD).split_whitespace() {
        let (path, content) = file.split_once(['=', '>']).unwrap();
        let written = sandbox.write(format!("root/{path}"), content);
        if file.contains('>') {
            std::fs::remove_file(&written).unwrap();
            symlink(content, written).unwrap();
        }
    }
    sandbox
}

/// A K20c whose driver lacks nothing. Its libcuda is the header of a library for this machine.
fn working() -> Sandbox {
    let sandbox = machine(
        "@/driver>nvidia sys/module/nvidia/version=470.256.02 dev/nvidiactl= dev/nvidia0= dev/nvidia-uvm=",
    );
    sandbox.write("root/proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: \t Tesla K20c\n");
    sandbox.write(LIBCUDA, &std::fs::read("/bin/sh").unwrap()[..64]);
    sandbox
}

#[test]
fn with_no_gpu_and_no_engine_nothing_could_be_tried() {
    let sandbox = Sandbox::new();
    let ran = doctor(&sandbox, "").exits(3).says("no NVIDIA GPU").says("No CUDA version is known to run");
    ran.says("nothing listens there").says("--runner sandbox");
    let ran = doctor(&sandbox, "current --json").exits(3);
    assert_eq!(findings(&ran), "no-gpu:missing needs:note no-engine:missing");
    assert_eq!(ran.json()["ready"], false);
    doctor(&sandbox, "curent").exits(1).says("`current`");
}

#[test]
fn with_no_card_to_judge_the_toolkits_needs_are_named() {
    for (sandbox, status) in [(Sandbox::new(), 3), (machine("@/driver>nouveau"), 1)] {
        let ran = doctor(&sandbox, "12.4")
            .exits(status)
            .says("CUDA 12.4 needs driver 525.60.13 or later (550.54.14 for");
        ran.says("capability 5.0 (Maxwell) to 9.0 (Hopper)");
    }
    doctor(&Sandbox::new(), "12.4 --with cudnn").exits(3).says("leaves out cards below capability 7.5");
    doctor(&Sandbox::new(), "3.0 --platform amd64").exits(3).says("1.0 (Tesla) to 2.0 (Fermi)");
}

#[test]
fn a_card_that_the_driver_does_not_hold_gets_its_cause_and_remedy() {
    let group =
        "@/iommu_group>../../../../kernel/iommu_groups/7 sys/kernel/iommu_groups/7/devices/0000:01:00.1=";
    for (files, expected, remedy) in [
        ("", "no-driver:problem", "modprobe nvidia"),
        ("sys/module/nvidia/version=580.65.06", "no-driver:problem no-libcuda:problem", "did not take it"),
        ("@/driver>nouveau", "nouveau:problem", "blacklist nouveau"),
        ("@/driver>nova_core", "other-driver:problem", "blacklist nova_core"),
        ("@/driver>pci-stub proc/cmdline=pci-stub.ids", "passthrough:problem iommu:warning", "/proc/cmdline"),
        (&format!("@/driver>vfio-pci {group}"), "passthrough:problem iommu:note", "with 0000:01:00.1"),
        ("proc/acpi/bbswitch=OFF", "optimus-off:problem", "echo ON"),
        ("proc/acpi/bbswitch=OFF usr/bin/optirun=", "bumblebee:problem", "optirun --no-xorg"),
    ] {
        let ran = doctor(&machine(files), "--json").exits(1).says(remedy);
        assert_eq!(findings(&ran), format!("{expected} no-engine:missing"), "{files}");
    }
    doctor(&machine("@/driver>nvidia"), "").exits(3).says("ask the job scheduler");
}

#[test]
fn a_broken_driver_is_a_failure_with_every_cause_named() {
    let sandbox = working();
    assert_eq!(findings(&doctor(&sandbox, "--json").exits(3)), "no-engine:missing");

    sandbox.write("root/sys/module/nvidia/version", "470.82.00\n");
    let ran = doctor(&sandbox, "--json").exits(1).says("reboot if the driver was just upgraded");
    assert_eq!(findings(&ran), "libcuda-mismatch:problem no-engine:missing");

    for file in [LIBCUDA, "root/dev/nvidia-uvm"] {
        std::fs::remove_file(sandbox.path(file)).unwrap();
    }
    assert_eq!(
        findings(&doctor(&sandbox, "current --json").exits(1)),
        "no-libcuda:problem missing-nodes:problem driver-too-old:problem needs:note no-engine:missing"
    );
    let ran = doctor(&sandbox, "current").exits(1).says("Tesla K20c").says("nvidia-modprobe -c 0");
    ran.says("cannot run CUDA 13.5");
}

#[test]
fn a_card_of_unknown_capability_is_not_called_supported() {
    let ran = doctor(&working(), "9.1 --json").exits(3).says("does not tell whether GPU 0");
    assert_eq!(findings(&ran), "toolkit:warning needs:note no-engine:missing");
}

#[test]
fn the_recipes_base_and_platform_decide_what_else_is_needed() {
    let sandbox = working();
    sandbox.write("root/proc/self/maps", "7ffc1000-7ffc3000 r-xp 00000000 00:00 0 [vdso]\n");
    for (arguments, expected) in [
        ("3.0 --platform amd64", "vsyscall:problem "),
        ("3.0 --platform 386", "no-32-bit-driver:problem "),
        ("4.2 --platform amd64", ""),
    ] {
        let found =
            findings(&doctor(&sandbox, &format!("{arguments} --json")).exits(if expected.is_empty() {
                3
            } else {
                1
            }));
        assert_eq!(found, format!("toolkit:warning {expected}needs:note no-engine:missing"));
    }
}

#[test]
fn a_user_is_told_which_permissions_are_lacking() {
    let sandbox = working();
    let _engine = UnixListener::bind(sandbox.path("engine.sock")).unwrap();
    for closed in ["engine.sock", "root/dev/nvidia0"] {
        std::fs::set_permissions(sandbox.path(closed), PermissionsExt::from_mode(0o400)).unwrap();
    }
    // The build folder may be closed to other users.
    let mut copy = Command::new("cp");
    run(copy.arg(env!("CARGO_BIN_EXE_cudaimg")).arg(sandbox.path("cudaimg"))).exits(0);
    let mut command = unprivileged(&sandbox, "./cudaimg doctor --json");
    command.env("CUDAIMG_HOST_ROOT", "root").env("DOCKER_HOST", "unix://engine.sock");
    command.env("CUDAIMG_RUNNER", "engine");
    let ran = run(&mut command).exits(1).says("/dev/nvidia0").says("join the `docker` group");
    assert_eq!(findings(&ran), "node-permission:problem no-engine:missing");
}
