//! `cudaimg run` with each runner.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::engines::{Bench, interruptible, signal, started_by, wait_until};
use crate::support::{Ran, run};

#[test]
#[ignore = "needs Docker, gcc and the real toolkit"]
fn run_stands_in_for_its_command_on_docker() {
    stands_in_for_its_command(Bench::docker());
}

#[test]
#[ignore = "needs Podman, gcc and the real toolkit"]
fn run_stands_in_for_its_command_on_podman() {
    stands_in_for_its_command(Bench::podman());
}

#[test]
#[ignore = "needs user namespaces, gcc and the real toolkit"]
fn run_stands_in_for_its_command_in_the_sandbox() {
    stands_in_for_its_command(Bench::daemonless("sandbox"));
}

#[test]
#[ignore = "needs Apptainer, gcc and the real toolkit"]
fn run_stands_in_for_its_command_with_apptainer() {
    stands_in_for_its_command(Bench::daemonless("apptainer"));
}

fn stands_in_for_its_command(bench: Bench) {
    let bench = &bench.with_image("run", "flavor = \"base\"");
    the_working_folder_hides_nothing(bench);
    its_own_name_resolves(bench);
    a_port_is_never_opened_wider_than_asked(bench);
    passes_on_streams_status_mounts_and_variables(bench);
    passes_on_signals(bench);
    sizes_shared_memory(bench);
    gives_a_terminal_if_there_is_one(bench);
    attaches_a_gpu_only_if_there_is_one(bench);
}

fn the_working_folder_hides_nothing(bench: &Bench) {
    let recipe = bench.sandbox.path("work/run.toml");
    // The image has files in /var, an empty /mnt, and nothing at the bench's folder.
    let work = bench.sandbox.path("work").display().to_string();
    for (folder, place) in
        [("/var", "/workspace"), ("/usr/share", "/workspace"), ("/mnt", "/mnt"), (&work, &work)]
    {
        let script = "sh -ec 'pwd; test -s /var/lib/dpkg/status'";
        let mut command = bench.command(&format!("run {} --network none -- {script}", recipe.display()));
        assert_eq!(run(command.current_dir(folder)).exits(0).stdout, place);
    }
}

fn its_own_name_resolves(bench: &Bench) {
    let lookup = "sh -c 'getent ahosts $(uname -n)'";
    run(&mut bench.command(&format!("run run.toml --network none -- {lookup}"))).exits(0).says("127.0.0.1");
    if bench.runner != "engine" {
        // No route leads out of this network, so no name server is asked.
        let command = bench.command(&format!("run run.toml -- {lookup}"));
        let mut renamed = Command::new("unshare");
        renamed.args([
            "--uts",
            "--net",
            "sh",
            "-ec",
            r#"hostname unlisted; ip link set lo up; exec "$@""#,
            "sh",
        ]);
        renamed.arg(command.get_program());
        run(&mut started_by(renamed, &command)).exits(0).says("127.0.0.1").says("unlisted");
    }
}

fn a_port_is_never_opened_wider_than_asked(bench: &Bench) {
    let publish = |ports| run(&mut bench.command(&format!("run run.toml --network host -p {ports} -- true")));
    publish("127.0.0.1:8888:8888").exits(2).says("have the server itself listen on 127.0.0.1:8888");
    publish("[::1]:8080:80").exits(2).says("listen on [::1]:8080");
    publish("5353:53/udp").exits(2).says("listen on port 5353");
    publish("8888:8888").exits(0);
}

fn passes_on_streams_status_mounts_and_variables(bench: &Bench) {
    let data = bench.sandbox.write("da,ta/file", "mounted ");
    let input = bench.sandbox.write("input", vec![b'x'; 3 << 20]);
    let script =
        "cat /data/file; wc -c; echo \"$A $B\" >&2; touch made; touch /data/new 2>/dev/null || exit 7";
    let options =
        format!("--network none --mount {}:/data:ro -e \"A=a b\" -e B", data.parent().unwrap().display());
    let mut command = bench.command(&format!("run run.toml {options} -- sh -c '{script}'"));
    let ran = run(command.env("B", "inherited").stdin(File::open(input).unwrap())).exits(7);
    assert_eq!(ran.stdout, format!("mounted {}", 3 << 20));
    assert_eq!(ran.stderr, "a b inherited");
    assert!(bench.sandbox.path("work/made").exists());

    let missing = run(&mut bench.command("run run.toml --network none -- no-such-program"));
    assert_ne!(
        missing.says(if bench.runner == "apptainer" { "not found" } else { "No such file" }).status,
        Some(0)
    );
    run(&mut bench.command("run engine:no-such-image")).exits(1).says("holds no image");
}

fn sizes_shared_memory(bench: &Bench) {
    let df = |options| {
        run(&mut bench
            .command(&format!("run run.toml --network none {options} -- df --output=size /dev/shm")))
    };
    let kilobytes = |ran: Ran| ran.exits(0).stdout.split_whitespace().last().unwrap().parse::<u64>().unwrap();
    assert!(kilobytes(df("")) > 512 << 10);
    match bench.runner {
        "apptainer" => drop(df("--shm-size 100m").says("has no --shm-size")),
        _ => assert_eq!(kilobytes(df("--shm-size 100m")), 100 << 10),
    }
    let shared = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    run(&mut bench
        .command(&format!("run run.toml --network none --ipc host -- ls {}", shared.path().display())))
    .exits(0);
}

fn passes_on_signals(bench: &Bench) {
    let trapping = "trap \"exit 9\" TERM; echo ready; sleep 600 & wait";
    for (script, name, status) in [(trapping, "TERM", 9), ("echo ready; exec sleep 600", "INT", 130)] {
        let mut command =
            interruptible(&bench.command(&format!("run run.toml --network none -- sh -c '{script}'")));
        let mut process = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        wait_until(|| bench.containers_of(process.id()) == "running");
        signal(&process, name);
        assert_eq!(process.wait().unwrap().code(), Some(status));
        assert_eq!(bench.containers_of(process.id()), "");
    }
}

fn gives_a_terminal_if_there_is_one(bench: &Bench) {
    let plain = bench.command("");
    let line = format!("{} run run.toml --network none -- tty", plain.get_program().display());
    let mut script = Command::new("script");
    script
        .args(["--quiet", "--return", "--command", &line, "/dev/null"])
        .current_dir(bench.sandbox.path("work"));
    script.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    run(&mut script).exits(0).says(if bench.runner == "apptainer" { "/dev/" } else { "/dev/pts/" });
    run(&mut bench.command("run run.toml --network none -- tty")).exits(1).says("not a tty");
}

fn attaches_a_gpu_only_if_there_is_one(bench: &Bench) {
    // Docker refuses the device request, since it has no container toolkit or no such card.
    let mut command = bench.command_with_gpu("run run.toml --network none -- ls /usr/local/nvidia/lib64");
    let ran = run(command.env("MOCK_SM", "35")).exits(0).says("Attached GPU 0 (Paper) directly");
    ran.says("libcuda.so.1").says("the image starts at 7.5; CUDA 11.8 runs on it");
    let mut command = bench.command_with_gpu("run run.toml --mps");
    run(command.env("CUDA_MPS_PIPE_DIRECTORY", bench.sandbox.path("mps"))).exits(3).says("no daemon listens");
    run(&mut bench.command_with_gpu("run run.toml --attach cdi")).exits(3).says("attach a GPU through CDI");
    let mut in_slurm = bench.command_with_gpu("run run.toml --network none -- ls /usr/local/nvidia/lib64");
    assert_ne!(run(in_slurm.env("SLURM_JOB_ID", "7")).says("--gres").status, Some(0));
    run(&mut bench.command("run run.toml --gpus free")).exits(3).says("no GPU");
    run(bench.command("run run.toml --display").env_remove("DISPLAY")).exits(3).says("DISPLAY is not set");
}
