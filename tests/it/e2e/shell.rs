//! A day's work under `cudaimg run`, by a user who is not root.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::engines::signal;
use super::{Loaded, cudaimg, in_container};
use crate::support::archive::{Archive, tool};
use crate::support::python::Wheel;
use crate::support::{Ran, Sandbox, run, unprivileged};

const RECIPE: &str = "extends = 'current'\nflavor = 'base'\nuser = 'app'\n[python]\nlock = 'pylock.toml'\n";
const VERSIONS: &str = "python -c 'import alpha, beta; print(alpha.VERSION, beta.VERSION)'";

/// A home with a copy of cudaimg, a mirror, and a project whose recipe has the package `alpha`.
struct User {
    home: Sandbox,
    runner: &'static str,
}

impl User {
    fn new(runner: &'static str) -> Self {
        let user = Self { home: Sandbox::new(), runner };
        std::fs::copy(env!("CARGO_BIN_EXE_cudaimg"), user.home.write("bin/cudaimg", "")).unwrap();
        let beta = Wheel::module("beta", "1.0")
            .file("{info}/entry_points.txt", "[console_scripts]\nbeta = beta:VERSION.strip\n");
        for wheel in [Wheel::module("alpha", "3.0"), beta] {
            user.home.write(format!("wheels/{}", wheel.file_name()), wheel.bytes());
        }
        user.home.write(".config/pip/pip.conf", "[global]\nno-index = true\nfind-links = ~/wheels\n");
        user.home.write("recipe.toml", RECIPE);
        user.lock("1.0");
        user
    }

    fn lock(&self, alpha: &str) {
        self.home.write_pylock("http://127.0.0.1:1", &[Wheel::module("alpha", alpha)]);
        for command in ["lock recipe.toml", "fetch recipe.toml -o inputs"] {
            run(cudaimg(&format!("{command} --mirror mirror")).current_dir(self.home.path(""))).exits(0);
        }
    }

    /// A script in which `$RUN` starts the recipe's image.
    fn shell(&self, script: &str) -> Command {
        let mut shell = unprivileged(&self.home, script);
        if self.runner == "engine" && rustix::process::geteuid().is_root() {
            shell.gid(std::fs::metadata("/var/run/docker.sock").unwrap().gid());
        }
        shell.env("PATH", format!("{}:/usr/bin:/bin", self.home.path("bin").display()));
        shell.env("CUDAIMG_HOST_ROOT", self.home.path("no-gpu")).env("CUDAIMG_RUNNER", self.runner);
        shell.env("RUN", "cudaimg run recipe.toml --offline --mirror inputs");
        shell.env("JOIN", format!("cudaimg join --runner {}", self.runner));
        shell
    }

    #[track_caller]
    fn ok(&self, script: &str) -> Ran {
        run(&mut self.shell(script)).exits(0)
    }
}

#[test]
#[ignore = "needs user namespaces, and the real wheels and packages"]
fn a_project_is_remembered_in_the_sandbox() {
    let user = &User::new("sandbox");
    bytecode_is_kept_for_its_own_image(user);
    works_and_comes_back(user);
}

#[test]
#[ignore = "needs Docker, and the real wheels and packages"]
fn slow_a_project_is_remembered_on_docker() {
    let user = &User::new("engine");
    let image =
        Loaded::by(user.shell("exec cudaimg build recipe.toml --offline --mirror inputs \"$@\"").arg("sh"));
    works_and_comes_back(user);

    let wheels = format!("-v {}:/wheels:ro", user.home.path("wheels").display());
    let script = format!(
        "pip install --no-index -f /wheels -U alpha beta; {VERSIONS}; python -m venv own; own/bin/pip -V"
    );
    in_container(&wheels, &image.name, &script).exits(0).says("3.0 1.0").says("/home/app/own/lib");
}

/// The two versions of `alpha.py` have one size and one time.
fn bytecode_is_kept_for_its_own_image(user: &User) {
    let import = "$RUN -- python -v -c 'import alpha; print(alpha.VERSION)'";
    assert!(!user.ok(import).stderr.contains("alpha.cpython-311.pyc matches"));
    assert_eq!(user.ok(import).says("alpha.cpython-311.pyc matches").stdout, "1.0");
    user.lock("2.0");
    assert_eq!(user.ok(import).stdout, "2.0");
}

fn works_and_comes_back(user: &User) {
    pips_packages_last_on_top_of_the_images(user);
    the_machines_settings_are_passed_on(user);
    a_second_terminal_joins(user);
    root_installs_packages_and_leaves_the_home_to_its_owner(user);
    user.ok("cudaimg cache prune --all; ls .local/share/cudaimg/homes/*/home/.local/bin/beta");
}

fn pips_packages_last_on_top_of_the_images(user: &User) {
    user.ok("$RUN -- sh -ec 'pip install -U alpha; python -m pip install --user beta; echo kept >~/note'");
    let back = user.ok(&format!("$RUN -- {VERSIONS}")).says("the recipe lacks: alpha==3.0, beta==1.0");
    assert_eq!(back.stdout, "3.0 1.0");
    assert_eq!(user.ok("$RUN -- sh -c 'cat ~/note; beta 2>&1; true'").stdout, "kept\n1.0");

    let is_clean = "sh -ec 'test ! -e ~/note; pip install -q beta; python -c \"import alpha, beta; assert alpha.VERSION < str(3)\"'";
    assert!(!user.ok(&format!("$RUN --clean -- {is_clean}")).stderr.contains("lacks"));
    user.ok(&format!(
        "cudaimg each 13.5 --recipe recipe.toml --in-place --offline --mirror inputs -- {is_clean}"
    ));
    user.ok("mkdir other; cd other; cudaimg run ../recipe.toml --offline -- sh -c 'test ! -e ~/note'");
}

fn the_machines_settings_are_passed_on(user: &User) {
    let root = crate::support::ROOT_CERTIFICATE;
    user.home.write("site.pem", root);
    let script = "sh -c 'echo $https_proxy; cat $PIP_CERT'";
    let ran =
        user.ok(&format!("https_proxy=http://127.0.0.1:1 REQUESTS_CA_BUNDLE=site.pem $RUN -- {script}"));
    assert!(
        ran.stdout.starts_with("http://127.0.0.1:1\n") && ran.stdout.contains(root.trim()),
        "{}",
        ran.stdout
    );
}

fn a_second_terminal_joins(user: &User) {
    run(&mut user.shell("$JOIN -- true")).exits(1).says("nothing is running");
    let mut first = user.shell("exec $RUN -e SEED=7 -- sh -c 'touch /tmp/first; echo ready; exec sleep 600'");
    let mut first = first.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(first.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let [plain, as_root, changed] = [
        "$JOIN -- sh -c 'ls /tmp/first; echo $SEED; cat ~/note; exit 7'",
        "$JOIN --user root -- sh -ec 'id -u; touch /usr/bin/added; chown 5:5 /usr/bin/added'",
        "$JOIN -- ls /usr/bin/added",
    ]
    .map(|script| run(&mut user.shell(script)));
    signal(&first, "TERM");
    first.wait().unwrap();
    assert_eq!(plain.exits(7).stdout, "/tmp/first\n7\nkept");
    assert_eq!(as_root.exits(0).stdout, "0");
    changed.exits(0);
}

fn root_installs_packages_and_leaves_the_home_to_its_owner(user: &User) {
    let script = "#!/bin/sh -e\nchown daemon:mail /usr/bin/helper\n";
    let package = tool("helper", "1");
    Archive::new(&user.home).publish_flat("Origin: tests", &[package.control_file("postinst", script)]);
    // Without this file, apt takes the index as it is.
    std::fs::remove_file(user.home.path("archive/InRelease")).unwrap();
    let install = "rm -f /etc/apt/sources.list.d/*; echo deb [trusted=yes] copy:/archive ./ >/etc/apt/sources.list; \
                   apt-get update; apt-get install -y helper; mkdir ~/of-root; touch ~/of-root/file";
    user.ok(&format!("$RUN --user root --network none -v archive:/archive:ro -- sh -ec '{install}'"))
        .says("add \"helper\" to `packages` in recipe.toml");
    user.ok("$RUN -- sh -ec 'rm -r ~/of-root; test ! -e /usr/bin/helper'");
}
