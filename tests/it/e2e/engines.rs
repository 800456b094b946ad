//! Real runners for the tests of `run` and `test`, and a GPU that is only files.

use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{cudaimg, tags, tool};
use crate::support::{Sandbox, run};

/// A folder to work in, an image of its own, and the engine that holds it.
pub struct Bench {
    pub sandbox: Sandbox,
    pub image: String,
    /// The images to remove from Docker afterwards.
    own_images: Vec<String>,
    /// `None` for this machine's Docker.
    podman: Option<Child>,
    pub runner: &'static str,
}

impl Bench {
    /// `recipe` is the body of `recipe.toml`, which extends `current`.
    pub fn on_docker(name: &str, recipe: &str) -> Self {
        Self::docker().with_image(name, recipe)
    }

    pub fn docker() -> Self {
        Self::new(Sandbox::new(), None)
    }

    /// `sandbox` or `apptainer`.
    pub fn daemonless(runner: &'static str) -> Self {
        let mut bench = Self::docker();
        bench.runner = runner;
        bench
    }

    pub fn podman() -> Self {
        let sandbox = Sandbox::new();
        let mut podman = Command::new("podman");
        for option in ["root", "runroot", "tmpdir"] {
            podman.arg(format!("--{option}={}", sandbox.path(option).display()));
        }
        // Podman's own limits are higher than a CI machine may grant.
        let limits = "[containers]\ndefault_ulimits = [\"nofile=1024:1024\", \"nproc=4096:4096\"]\n";
        podman.env("CONTAINERS_CONF", sandbox.write("containers.conf", limits));
        let socket = sandbox.path("podman.sock");
        podman.args(["system", "service", "--time=0", &format!("unix://{}", socket.display())]);
        let service = podman.stderr(Stdio::null()).spawn().expect("podman is installed");
        wait_until(|| socket.exists());
        Self::new(sandbox, Some(service))
    }

    fn new(sandbox: Sandbox, podman: Option<Child>) -> Self {
        // Tests also work here as another user.
        for folder in sandbox.write("work/.keep", "").ancestors().skip(1).take(2) {
            std::fs::set_permissions(folder, PermissionsExt::from_mode(0o777)).unwrap();
        }
        Self { sandbox, image: String::new(), own_images: Vec::new(), podman, runner: "engine" }
    }

    /// Writes `NAME.toml` and loads it.
    pub fn with_image(mut self, name: &str, recipe: &str) -> Self {
        self.sandbox.write(format!("work/{name}.toml"), recipe_named(name, recipe));
        if recipe.contains("packages") {
            run(&mut self.command(&format!("lock {name}.toml"))).exits(0);
        }
        if self.runner != "engine" {
            run(&mut self.command(&format!("run {name}.toml -- true"))).exits(0);
            return self;
        }
        let tags = tags(&run(&mut self.command(&format!("build {name}.toml --load --json"))).exits(0));
        self.image = tags.last().unwrap().clone();
        self.own_images.extend(tags);
        self
    }

    pub fn will_remove(&mut self, image: &str) {
        self.own_images.push(image.to_owned());
    }

    /// Marks a test image in the working folder for removal from Docker.
    pub fn will_load(&mut self, archive: &str) {
        let archive = self.sandbox.path("work").join(archive);
        let manifest = tool(&format!("tar -xOf {} manifest.json", archive.display())).json();
        self.own_images.extend(manifest[0]["Config"].as_str().unwrap().rsplit('/').next().map(str::to_owned));
    }

    /// `cudaimg` in the working folder, on a machine with no GPU whatever this one has.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = cudaimg(arguments);
        command.current_dir(self.sandbox.path("work")).env("CUDAIMG_HOST_ROOT", self.sandbox.path("no-gpu"));
        command.env("CUDAIMG_RUNNER", self.runner);
        command.envs(self.socket().map(|socket| ("DOCKER_HOST", socket)));
        command
    }

    /// The same, with an sm_90 card and a `libcuda` that can be attached but run no kernel.
    pub fn command_with_gpu(&self, arguments: &str) -> Command {
        let sandbox = &self.sandbox;
        if !sandbox.path("gpu").exists() {
            let library = sandbox.write("driver/libcuda.so", "");
            let source = sandbox.write("driver.c", include_str!("mock_driver.c"));
            run(Command::new("gcc").args(["-shared", "-fPIC", "-o"]).args([&library, &source])).exits(0);
            sandbox.write(format!("gpu{}", library.display()), std::fs::read(&library).unwrap());
            sandbox.write("gpu/sys/module/nvidia/version", "580.65.06");
            let card = "Model: Paper\nBus Location: 0000:0a.00.0\n";
            sandbox.write("gpu/proc/driver/nvidia/gpus/0/information", card);
        }
        let mut command = self.command(arguments);
        command.env("CUDAIMG_HOST_ROOT", sandbox.path("gpu")).env("LD_LIBRARY_PATH", sandbox.path("driver"));
        command.envs([("MOCK_SM", "90"), ("MOCK_CUDA", "13000")]);
        command
    }

    /// The state of each container that this process of `cudaimg` has made.
    pub fn containers_of(&self, process: u32) -> String {
        if self.runner != "engine" {
            // The jobs that are asked about all sleep in the working folder.
            let work = self.sandbox.path("work");
            let is_job = |other: &std::fs::DirEntry| {
                let program = other.path().join("exe").read_link().unwrap_or_default();
                let is_here = other.path().join("cwd").read_link().is_ok_and(|it| it == work);
                is_here && program.ends_with("sleep")
            };
            let is_running = std::fs::read_dir("/proc").unwrap().flatten().any(|other| is_job(&other));
            return if is_running { "running" } else { "" }.to_owned();
        }
        let host = self.socket().map(|socket| format!("--host {socket}")).unwrap_or_default();
        tool(&format!("docker {host} ps --all --filter label=cudaimg.pid={process} --format {{{{.State}}}}"))
            .stdout
    }

    pub fn socket(&self) -> Option<String> {
        self.podman.as_ref().map(|_| format!("unix://{}", self.sandbox.path("podman.sock").display()))
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        match &mut self.podman {
            Some(service) => {
                signal(service, "TERM");
                let _ = service.wait();
                // Podman may leave its storage mounted on itself.
                let _ = Command::new("umount").arg(self.sandbox.path("root/overlay")).output();
            }
            None => drop(Command::new("docker").arg("rmi").args(&self.own_images).output()),
        }
    }
}

/// The label keeps the image apart from those of other tests.
fn recipe_named(name: &str, body: &str) -> String {
    format!("extends = \"current\"\nlabels = {{ test = \"{name}\" }}\n{body}\n")
}

/// The same arguments, folder and variables, after other leading words.
pub fn started_by(mut starter: Command, command: &Command) -> Command {
    starter.args(command.get_args()).current_dir(command.get_current_dir().unwrap());
    starter.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    starter
}

/// A shell starts background jobs, and so perhaps these tests, with SIGINT turned off.
pub fn interruptible(command: &Command) -> Command {
    let mut env = Command::new("/usr/bin/env");
    env.arg("--default-signal=INT").arg(command.get_program());
    started_by(env, command)
}

pub fn signal(process: &Child, name: &str) {
    tool(&format!("sh -c 'kill -{name} {}'", process.id()));
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    panic!("it did not happen in five minutes");
}
