//! A real Kubernetes cluster and a registry, in a network namespace from which no route leads out.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::engines::wait_until;
use crate::support::{Ran, RealRegistry, Sandbox, Setup, run};

pub struct Cluster {
    pub registry: RealRegistry,
    nodes: Vec<Script>,
    _control_plane: Script,
    folder: Sandbox,
}

/// One of the scripts in this folder. All that it started ends with it.
struct Script(Child);

impl Cluster {
    /// Runs `test` on a thread that is in the cluster's network. There is a node for each list of labels.
    pub fn with(labels_of_nodes: &[&str], test: impl FnOnce(&mut Self) + Send) {
        assert!(rustix::process::geteuid().is_root(), "only root can start a kubelet");
        let folder = Sandbox::new();
        let mut control_plane = Script::start(&folder, "control-plane", &["--net"], &[]);
        control_plane.wait_for(&folder, "");
        let network = File::open(format!("/proc/{}/ns/net", control_plane.0.id())).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
                let start = |(number, labels): (u32, &&str)| {
                    Script::start(&folder, "node", &[], &[&number.to_string(), labels])
                };
                let mut nodes: Vec<_> = (1..).zip(labels_of_nodes).map(start).collect();
                (1..)
                    .zip(&mut nodes)
                    .for_each(|(number, node)| node.wait_for(&folder, &format!("node{number}")));
                let registry = RealRegistry::start(Setup::Anonymous);
                test(&mut Self { registry, nodes, _control_plane: control_plane, folder })
            });
        });
    }

    /// The variables by which kubectl is `admin`, `tester` or `guest`.
    pub fn login(&self, user: &str) -> [(&str, PathBuf); 2] {
        [
            ("KUBECONFIG", self.folder.path(format!("{user}.kubeconfig"))),
            ("KUBECACHEDIR", self.folder.path("kubectl")),
        ]
    }

    /// As the administrator. It must succeed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> Ran {
        run(Command::new("kubectl").args(shlex::split(arguments).unwrap()).envs(self.login("admin"))).exits(0)
    }

    /// As if its power failed.
    pub fn lose_last_node(&mut self) {
        self.nodes.pop();
    }
}

/// The containers of a killed node leave their empty cgroups on this machine.
impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.clear();
        let script = r#"cat node*/containerd.log | grep -oE '[0-9a-f]{64}' | sort -u | while read -r id; do
            rmdir /sys/fs/cgroup/k8s.io/$id /sys/fs/cgroup/*/k8s.io/$id; done"#;
        std::thread::sleep(std::time::Duration::from_secs(1));
        let _ = Command::new("sh").args(["-c", script]).current_dir(self.folder.path("")).output();
    }
}

impl Script {
    fn start(folder: &Sandbox, name: &str, namespaces: &[&str], arguments: &[&str]) -> Self {
        let script = format!("{}/tests/it/e2e/cluster/{name}.sh", env!("CARGO_MANIFEST_DIR"));
        let log = File::options().create(true).append(true).open(folder.path("log")).unwrap();
        // The process also ends if the tests are killed.
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig=KILL", "unshare", "--pid", "--kill-child", "--mount-proc"])
            .args(namespaces);
        command.args(["bash", &script]).args(arguments).current_dir(folder.path(""));
        Self(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    fn wait_for(&mut self, folder: &Sandbox, own_folder: &str) {
        let ready = folder.path(own_folder).join("ready");
        wait_until(|| ready.exists() || self.0.try_wait().unwrap().is_some());
        assert!(
            ready.exists(),
            "the cluster did not start:\n{}",
            std::fs::read_to_string(folder.path("log")).unwrap()
        );
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
