//! `cudaimg test --runner kubernetes` in a real cluster, whose nodes offer GPUs and have none.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use itertools::Itertools;
use serde_json::Value;

use super::cards::write_old_recipe;
use super::cluster::Cluster;
use super::engines::{Bench, interruptible, signal, wait_until};
use super::testing::{PAPER_NVCC, outcomes};
use crate::support::run;

const NODES: [&str; 2] = [
    "nvidia.com/gpu.product=H100,nvidia.com/gpu.compute.major=9,nvidia.com/gpu.compute.minor=0,\
     nvidia.com/cuda.driver-version.full=595.10.02,pool=first",
    "cloud.google.com/gke-accelerator=l4,pool=second",
];
const SAMPLES: [(&str, &str); 6] = [
    ("broken", "error: not C"),
    ("confined", r#"[ "$(id -u)" = 65534 ] && echo '$(HOME)' >~/note >note && [ ! -e /run/secrets ]"#),
    ("hangs", "echo PASSED; sleep 600"),
    ("leaves", "sleep 600 & echo left"),
    ("talks", "yes | head -c 50000000; echo FAILED: at last"),
    ("wrong", "printf 'no newline'; exit 124"),
];
const SLEEPER: &str = "oci:paper.tar --samples hangs";

struct Lab<'a> {
    bench: &'a Bench,
    cluster: &'a mut Cluster,
}

#[test]
#[ignore = "needs root, Kubernetes, containerd, docker-registry and the real toolkit"]
fn samples_run_on_each_kind_of_card_and_each_mishap_has_its_verdict() {
    let bench = Bench::daemonless("sandbox");
    std::fs::set_permissions(bench.sandbox.write("work/nvcc", PAPER_NVCC), PermissionsExt::from_mode(0o755))
        .unwrap();
    let bench = &bench.with_image("paper", "flavor = 'base'\nfiles = [{ from = 'nvcc', to = '/usr/bin/' }]");
    for (name, body) in SAMPLES {
        bench.sandbox.write(format!("work/mine/{name}.cu"), format!("#!/bin/sh\n{body}\n"));
    }
    run(&mut bench.command("test current --samples vector-add --compile-only -o small.tar")).exits(0);

    write_old_recipe(bench);

    Cluster::with(&NODES, |cluster| {
        let mut lab = Lab { bench, cluster };
        lab.each_sample_gets_its_verdict_on_each_card();
        lab.the_small_image_starts_a_real_program();
        lab.a_wrong_library_is_blocked_on_its_card();
        lab.gke_autopilots_rules_are_met();
        lab.openshift_chooses_the_user();
        lab.a_missing_right_is_named();
        lab.a_patch_applies_or_is_refused();
        lab.a_pod_that_cannot_start_has_a_verdict();
        lab.jobs_go_with_ctrl_c_and_expire_after_a_kill();
        lab.a_lost_node_spoils_only_its_own_card();
    });
}

impl Lab<'_> {
    fn each_sample_gets_its_verdict_on_each_card(&self) {
        let arguments = "paper.toml --samples ./mine --timeout 8 -o paper.tar --junit junit.xml --json";
        let report = run(&mut self.test(arguments)).exits(1).says("wrong on l4 printed").json();
        assert_eq!(verdicts(&report), ["ran", "ran"], "{report}");
        let jobs = &report["jobs"];
        assert_eq!(
            [&jobs[0]["node"], &jobs[1]["node"], &jobs[0]["driver"]["version"]],
            ["node1", "node2", "595.10.02"]
        );
        assert_eq!(report["architectures"], serde_json::json!(["sm_75", "sm_90"]));
        for card in 0..2 {
            let results = report["samples"].as_array().unwrap().iter().filter(|result| result["gpu"] == card);
            let details =
                results.map(|result| format!("{} {}", result["outcome"], result["detail"]).replace('"', ""));
            let failed = [
                "failed it did not end within 8 s",
                "failed at last",
                "failed it exited with status 124: no newline",
            ];
            assert_eq!(
                details.collect_vec(),
                ["passed ", failed[0], "passed ", failed[1], failed[2]],
                "{report}"
            );
        }
        let junit = std::fs::read_to_string(self.bench.sandbox.path("work/junit.xml")).unwrap();
        assert!(
            junit.contains(r#"name="confined on H100""#) && junit.contains(r#"name="hangs on l4""#),
            "{junit}"
        );
        self.no_job_is_left();

        let table = run(&mut self.test("oci:paper.tar --samples confined --nodes pool=first,pool=second"))
            .exits(0)
            .stdout;
        assert!(table.contains("SAMPLE    H100    l4\nconfined  passed  passed"), "{table}");
        self.no_job_is_left();
    }

    fn the_small_image_starts_a_real_program(&self) {
        self.cluster.kubectl("label node node2 nvidia.com/cuda.driver-version.full=470.82.01");
        let report = run(&mut self.test("oci:small.tar --json")).exits(3).says("H100 (no card)").json();
        assert_eq!(verdicts(&report), ["no-card", "unfit"], "{report}");
        self.cluster.kubectl("label node node2 nvidia.com/cuda.driver-version.full-");
    }

    fn a_wrong_library_is_blocked_on_its_card(&self) {
        let report =
            run(&mut self.test("old.toml --samples ./calls --nodes pool=first --json")).exits(1).json();
        assert_eq!(outcomes(&report["samples"]), ["cublas: cannot-run-here", "cufft: passed"], "{report}");
    }

    fn gke_autopilots_rules_are_met(&self) {
        let policy = format!("--filename {}/tests/it/e2e/cluster/autopilot.yaml", env!("CARGO_MANIFEST_DIR"));
        self.cluster.kubectl(&format!("create {policy}"));
        let on = |nodes: &str| {
            run(&mut self.test(&format!("oci:paper.tar --samples confined --json --nodes {nodes}")))
        };
        wait_until(|| on("pool=absent --start-timeout 1").stderr.contains("takes no Job"));
        let card = "cloud.google.com/gke-accelerator";
        assert_eq!(verdicts(&on(&format!("{card}=l4")).exits(0).json()), ["ran"]);
        // Autopilot starts a node only for a pod that asks for it.
        let unseen = on(&format!("{card}=t4,{card}=a100 --start-timeout 2")).exits(3).json();
        assert_eq!(verdicts(&unseen), ["unschedulable"; 2], "{unseen}");
        self.cluster.kubectl(&format!("delete {policy}"));
    }

    /// Nothing here assigns a uid as OpenShift does, so the kubelet's refusal shows that the pod names none.
    fn openshift_chooses_the_user(&self) {
        let api = format!("--filename {}/tests/it/e2e/cluster/openshift.yaml", env!("CARGO_MANIFEST_DIR"));
        let is_openshift = || self.cluster.kubectl("api-versions").stdout.contains("openshift");
        self.cluster.kubectl(&format!("create {api}"));
        wait_until(is_openshift);
        self.ends_as("", "not-started", "image will run as root");
        self.cluster.kubectl(&format!("delete {api}"));
        wait_until(|| !is_openshift());
    }

    fn a_missing_right_is_named(&self) {
        run(self.test(SLEEPER).envs(self.cluster.login("guest")))
            .exits(3)
            .says("lack the right to create jobs");
        self.cluster.kubectl("create rolebinding guest --role cudaimg-test --user guest");
        run(self.test(SLEEPER).envs(self.cluster.login("guest")))
            .exits(3)
            .says("lack the right to list pods");
        self.cluster.kubectl("create rolebinding guest-watch --role cudaimg-watch --user guest");
        run(self.test(SLEEPER).envs(self.cluster.login("guest")))
            .exits(3)
            .says("right to list nodes")
            .says("--nodes");
        let mut blind = self.test("oci:paper.tar --samples confined --nodes pool=second --json");
        assert_eq!(run(blind.envs(self.cluster.login("guest"))).exits(0).json()["jobs"][0]["node"], "node2");
    }

    fn a_patch_applies_or_is_refused(&self) {
        let misspelt = self.patch("runtimeClasName: nvidia");
        run(&mut self.test(&format!("{SLEEPER} {misspelt}")))
            .exits(1)
            .says("unknown field")
            .says("patch.yaml");
        // The namespace enforces the `restricted` standard.
        self.ends_as(&self.patch("hostPID: true"), "refused", "PodSecurity");
    }

    fn a_pod_that_cannot_start_has_a_verdict(&self) {
        let absent =
            format!("containers: [{{name: samples, image: '{}/absent'}}]", self.cluster.registry.host);
        self.ends_as(&self.patch(&absent), "pull-refused", "not found");
        self.cluster.kubectl("cordon node1");
        self.ends_as("--start-timeout 5", "unschedulable", "were unschedulable");
        self.cluster.kubectl("uncordon node1");
    }

    fn jobs_go_with_ctrl_c_and_expire_after_a_kill(&self) {
        let mut process = self.start_sleeping(SLEEPER, 2);
        signal(&process, "INT");
        assert_eq!(process.wait().unwrap().signal(), Some(2));
        self.no_job_is_left();

        let mut process = self.start_sleeping(&format!("{SLEEPER} --nodes pool=first"), 1);
        process.kill().and_then(|()| process.wait()).unwrap();
        let job = self.cluster.kubectl("get jobs --output json").json()["items"][0].take();
        assert_eq!(
            [&job["spec"]["activeDeadlineSeconds"], &job["spec"]["ttlSecondsAfterFinished"]],
            [490, 600]
        );
        // The same limits, without the wait.
        let sooner = r#"{"spec": {"activeDeadlineSeconds": 1, "ttlSecondsAfterFinished": 1}}"#;
        self.cluster.kubectl(&format!("patch job {} --patch '{sooner}'", job["metadata"]["name"]));
        wait_until(|| self.cluster.kubectl("get jobs,pods --output name").stdout.is_empty());
    }

    fn a_lost_node_spoils_only_its_own_card(&mut self) {
        let process = self.start_sleeping(&format!("{SLEEPER} --timeout 45 --json"), 2);
        self.cluster.lose_last_node();
        let report: Value = serde_json::from_slice(&process.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(verdicts(&report), ["ran", "node-lost"], "{report}");
        assert_eq!(report["samples"][1]["outcome"], "cannot-run-here");
        self.no_job_is_left();
    }

    fn test(&self, arguments: &str) -> Command {
        let registry = &self.cluster.registry.host;
        let mut command = self
            .bench
            .command(&format!("test --runner kubernetes --offline --registry {registry}/tests {arguments}"));
        command.envs(self.cluster.login("tester"));
        command
    }

    /// The option that adds a line to the pod's spec, from a file as Notepad saves it.
    fn patch(&self, line: &str) -> String {
        self.bench
            .sandbox
            .write("work/patch.yaml", format!("\u{feff}spec:\r\n template:\r\n  spec:\r\n   {line}\r\n"));
        "--job-patch patch.yaml".to_owned()
    }

    #[track_caller]
    fn ends_as(&self, options: &str, verdict: &str, cause: &str) {
        let report =
            run(&mut self.test(&format!("{SLEEPER} --nodes pool=first --json {options}"))).exits(3).json();
        assert_eq!(verdicts(&report), [verdict], "{report}");
        assert!(report["jobs"][0]["detail"].as_str().unwrap().contains(cause), "{report}");
        self.no_job_is_left();
    }

    fn start_sleeping(&self, arguments: &str, pods: usize) -> Child {
        wait_until(|| self.cluster.kubectl("get pods --output name").stdout.is_empty());
        let mut process = interruptible(&self.test(arguments))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let running =
            || self.cluster.kubectl("get pods --field-selector status.phase=Running --output name").stdout;
        wait_until(|| running().lines().count() == pods || process.try_wait().unwrap().is_some());
        process
    }

    #[track_caller]
    fn no_job_is_left(&self) {
        assert_eq!(self.cluster.kubectl("get jobs --output name").stdout, "");
    }
}

fn verdicts(report: &Value) -> Vec<&str> {
    report["jobs"].as_array().unwrap().iter().map(|job| job["verdict"].as_str().unwrap()).collect()
}
