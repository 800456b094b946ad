//! `cudaimg run` in the jobs of a real Slurm, for a user who is not root.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};

use itertools::Itertools;

use super::cudaimg;
use super::engines::wait_until;
use crate::support::{Ran, Sandbox, run};

/// Slurm serves only users with an account, which this one has everywhere.
const NOBODY: &str = "65534";

/// What `slurm.sh` starts, in a folder that is also the user's home.
struct Cluster {
    home: Sandbox,
    node: Child,
}

impl Cluster {
    fn start() -> Self {
        assert!(rustix::process::geteuid().is_root(), "only root can start Slurm");
        let home = Sandbox::new();
        std::fs::set_permissions(home.path(""), PermissionsExt::from_mode(0o1777)).unwrap();
        std::fs::copy(env!("CARGO_BIN_EXE_cudaimg"), home.write("bin/cudaimg", "")).unwrap();
        run(cudaimg("fetch current --flavor base -o").arg(home.path("mirror"))).exits(0);
        mock_two_cards(&home);

        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--uts", "--pid", "--mount-proc", "--kill-child"]);
        unshare.args(["sh", "-ec", include_str!("slurm.sh")]).current_dir(home.path(""));
        unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(home.path("log")).unwrap());
        let mut node = unshare.spawn().unwrap();
        let is_ready = BufReader::new(node.stdout.take().unwrap()).lines().next().is_some();
        let cluster = Self { home, node };
        assert!(is_ready, "Slurm did not start:\n{}", cluster.read("log"));
        cluster
    }

    /// Runs a script on the node as the user. In it, `$RUN` is `cudaimg run` of the smallest image.
    #[track_caller]
    fn shell(&self, runner: &str, script: &str) -> Ran {
        let (home, node) = (self.home.path("").display().to_string(), self.node.id().to_string());
        let mut shell = Command::new("nsenter");
        shell.args(["--target", &node, "--mount", "--net", "--uts", "--setuid", NOBODY, "--setgid", NOBODY]);
        shell.arg(format!("--pid=/proc/{node}/ns/pid_for_children"));
        shell.args(["timeout", "300", "sh", "-ec", &format!("cd; {script}")]).env_clear().envs([
            ("HOME", home.clone()),
            ("PATH", format!("{home}bin:/usr/bin:/bin:{home}tools/bin")),
            ("SLURM_CONF", format!("{home}slurm.conf")),
            ("CUDAIMG_HOST_ROOT", format!("{home}gpu")),
            ("LD_LIBRARY_PATH", format!("{home}driver")),
            ("RUN", format!("cudaimg run current --flavor base --offline --mirror mirror --runner {runner}")),
        ]);
        run(&mut shell)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.home.path(name)).unwrap_or_default()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This closes its input.
        let _ = self.node.wait();
    }
}

/// The driver's files for the cards whose device nodes `slurm.sh` makes.
fn mock_two_cards(home: &Sandbox) {
    let library = home.write("driver/libcuda.so", "");
    let source = home.write("driver.c", include_str!("mock_driver.c"));
    run(Command::new("gcc").args(["-shared", "-fPIC", "-o"]).args([&library, &source])).exits(0);
    home.write(format!("gpu{}", library.display()), std::fs::read(&library).unwrap());
    for card in 0..2 {
        home.write(format!("gpu/proc/driver/nvidia/gpus/{card}/information"), "Model: Paper\n");
    }
    symlink("/dev", home.path("gpu/dev")).unwrap();
}

#[test]
#[ignore = "needs root, Slurm, Apptainer, gcc and the real toolkit"]
fn run_works_in_slurm_jobs() {
    let cluster = &Cluster::start();
    for runner in ["sandbox", "apptainer"] {
        each_task_gets_its_own_card(cluster, runner);
        a_job_gets_no_card_of_another(cluster, runner);
        the_status_comes_through(cluster, runner);
        a_cancelled_batch_job_leaves_nothing(cluster, runner);
    }
}

/// The first time, the two tasks also fill one empty cache.
fn each_task_gets_its_own_card(cluster: &Cluster, runner: &str) {
    let srun = "srun -n2 --gpus-per-task=1 $RUN -e SLURM_PROCID -- sh -c 'echo $SLURM_PROCID /dev/nvidia*'";
    let printed = cluster.shell(runner, srun).exits(0).stdout;
    assert_eq!(printed.lines().sorted().collect_vec(), ["0 /dev/nvidia0", "1 /dev/nvidia1"]);
}

fn a_job_gets_no_card_of_another(cluster: &Cluster, runner: &str) {
    let nodes = "-- find /dev -name 'nvidia*'";
    let without = cluster.shell(runner, &format!("srun $RUN {nodes}")).exits(0);
    assert_eq!(without.says("ask Slurm for cards").stdout, "");
    cluster.shell(runner, "srun $RUN --gpus all -- true").exits(3).says("this job was given none");

    let holder = cluster.shell(runner, "sbatch --parsable --gres=gpu:1 --wrap 'sleep 600'").exits(0).stdout;
    wait_until(|| cluster.shell(runner, &format!("squeue -h -j {holder} -o %T")).stdout == "RUNNING");
    let second = cluster.shell(runner, &format!("srun --gres=gpu:1 $RUN --gpus all {nodes}")).exits(0);
    assert_eq!(second.stdout, "/dev/nvidia1");
    cluster.shell(runner, "srun --gres=gpu:1 $RUN --gpus 0 -- true").exits(2).says("not given to this job");
    cluster.shell(runner, &format!("scancel {holder}")).exits(0);
}

fn the_status_comes_through(cluster: &Cluster, runner: &str) {
    let ran = cluster.shell(runner, "echo input | srun $RUN -- sh -c 'cat; id -u; exit 7'").exits(7);
    assert_eq!(ran.stdout, format!("input\n{NOBODY}"));
}

fn a_cancelled_batch_job_leaves_nothing(cluster: &Cluster, runner: &str) {
    // Slurm's plainest tracking of processes would lose one that leaves its session and its parent.
    let job = "#!/bin/sh\n$RUN -- sh -c '(setsid sleep 601 &); echo started; exec sleep 601'\n";
    cluster.home.write("job", job);
    let id = cluster.shell(runner, "sbatch --parsable job").exits(0).stdout;
    let sleepers = || cluster.shell(runner, "pgrep -cxf 'sleep 601'").stdout;
    wait_until(|| sleepers() == "2" && cluster.read(&format!("slurm-{id}.out")).contains("started"));

    cluster.shell(runner, &format!("scancel {id}")).exits(0);
    wait_until(|| cluster.shell(runner, "squeue -h").exits(0).stdout.is_empty());
    wait_until(|| sleepers() == "0");
    // Slurm kills what outlives the script, so cudaimg may have had no time to remove its scratch folder.
    assert_eq!(cluster.shell(runner, "srun $RUN -- true; ls -A .cache/cudaimg/v1/tmp").exits(0).stdout, "");
}
