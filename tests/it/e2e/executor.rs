//! Steps and packages' scripts give one digest in every runner, for root and for any other user.

use std::process::{Command, Stdio};

use super::engines::{Bench, interruptible, signal, wait_until};
use super::{Loaded, in_container};
use crate::support::{BuiltImage, Item, Ran, run, without_root};

/// A recipe whose downloads are in a mirror, so that each build can start from an empty cache.
struct Project(Bench);

impl Project {
    fn new(bench: Bench, recipe: &str) -> Self {
        bench.sandbox.write("work/recipe.toml", format!("extends = 'current'\nflavor = 'base'\n{recipe}"));
        run(&mut bench.command("lock recipe.toml")).exits(0);
        run(&mut bench.command("fetch recipe.toml -o mirror")).exits(0);
        Self(bench)
    }

    fn with_step(bench: Bench, script: &str) -> Self {
        Self::new(bench, &format!("[[steps]]\nname = 'probe'\nin_image = true\nrun = '''{script}'''"))
    }

    /// Builds with the cache of this name.
    fn build(&self, cache: &str, options: &str) -> Command {
        self.0.command(&format!("build recipe.toml --offline --mirror mirror --cache-dir {cache} {options}"))
    }

    /// Builds in the sandbox, for a user who is not root and has other settings.
    fn build_unprivileged(&self, options: &str) -> Ran {
        std::fs::copy(env!("CARGO_BIN_EXE_cudaimg"), self.0.sandbox.path("work/cudaimg")).unwrap();
        let mut shell = Command::new("/bin/sh");
        let build = "./cudaimg build recipe.toml --offline --mirror mirror --cache-dir user --runner sandbox";
        shell
            .args(["-c", &format!("umask 027; exec {build} {options}")])
            .current_dir(self.0.sandbox.path("work"));
        run(without_root(shell.env_clear().env("TZ", "Asia/Tokyo").env("LANG", "de_DE.UTF-8"))).exits(0)
    }

    fn scratch(&self, cache: &str) -> Vec<String> {
        let entries = self.0.sandbox.path(format!("work/{cache}/v1/tmp")).read_dir().into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

fn changes_are_those_of_a_real_system(engine: Bench, shared_mode: &str, inner_group: u32) {
    let script = format!("SHARED_MODE={shared_mode}\n{}", include_str!("programs/changes.sh"));
    let project = Project::with_step(engine, &script);
    let digest = project.build_unprivileged("-o by-user").stdout;
    let image = BuiltImage::read(project.0.sandbox.path("work/by-user"));
    run(&mut project.build("engine", "--runner engine -o by-engine")).exits(0);
    let real = BuiltImage::read(project.0.sandbox.path("work/by-engine"));
    assert_eq!(image.text("opt/seen"), real.text("opt/seen"));
    assert_eq!(image.manifest, real.manifest);
    assert_eq!(run(&mut project.build("own", "--runner sandbox")).exits(0).stdout, digest);

    let seen = image.text("opt/seen");
    for line in [
        "uid=0(root) gid=0(root) groups=0(root)\nbuild\n0022\n",
        "/etc/shadow 640 0:42\n/usr/bin/passwd 4755 0:0\n/var/mail 2775 0:8\n",
        "setuid 4755 1000:0\ncleared 755 1:0\n/srv/link 777 1000:1000\n",
        &format!("/srv/shared/inner/file 644 0:{inner_group}\n"),
        "/usr/share/base-files 315619200\n",
    ] {
        assert!(seen.contains(line), "{line:?} is not in\n{seen}");
    }
    assert_eq!(image.text("home/ada/id"), "uid=1000(ada) gid=1000(ada) groups=1000(ada)\n");
    let layer = image.layers.iter().find(|layer| layer.contains_key("opt/seen")).unwrap();
    for changed in
        ["usr/bin/.wh.tac", "etc/skel/.wh..bashrc", "usr/share/common-licenses", "etc/debian_version"]
    {
        assert!(matches!(layer.get(changed), Some(Item::File { .. })), "{changed}");
    }
    for same in ["etc/fstab", "usr/bin/env", "usr/bin/yes", "etc/hosts", "opt/t/pipe", "tmp/old", "sys"] {
        assert_eq!(layer.get(same), None, "{same}");
    }
    assert_eq!(layer["opt/t/two"], Item::Hardlink("opt/t/one".into()));
    assert_eq!(layer["media"], Item::Dir { mode: 0o700 });
}

#[test]
#[ignore = "needs Docker, user namespaces and the real toolkit"]
fn a_steps_changes_are_the_same_in_the_sandbox_and_in_docker() {
    // Docker may store its files with fuse-overlayfs, where a setgid folder passes nothing on.
    changes_are_those_of_a_real_system(Bench::docker(), "775", 0);
}

#[test]
#[ignore = "needs Podman, user namespaces and the real toolkit"]
fn a_steps_changes_are_the_same_in_podman() {
    changes_are_those_of_a_real_system(Bench::podman(), "2775", 8);
}

#[test]
#[ignore = "needs Docker, user namespaces and the real toolkit"]
fn a_failed_step_offers_its_log_and_a_shell_and_an_interrupted_one_leaves_nothing() {
    let project = Project::with_step(Bench::docker(), "seq 1000; echo left >/opt/state; exit 7");
    let typed = project.0.sandbox.write("typed", "cat /opt/state; echo $SOURCE_DATE_EPOCH\n");
    for runner in ["sandbox", "engine"] {
        let failed = run(&mut project.build("cache", &format!("--runner {runner}"))).exits(1);
        let failed =
            failed.says("step `probe` failed with status 7").says("| 1000\n").says("--shell-on-failure");
        let log = failed.stderr.lines().find_map(|line| line.strip_prefix("The whole log is in ")).unwrap();
        assert_eq!(std::fs::read_to_string(log).unwrap().lines().count(), 1000);

        let mut with_shell = project.build("cache", &format!("--runner {runner} --shell-on-failure"));
        run(with_shell.stdin(std::fs::File::open(&typed).unwrap())).exits(1).says("left\n315619200");
    }
    run(&mut project.0.command("cache prune --cache-dir cache")).exits(0);

    let recipe = project.0.sandbox.path("work/recipe.toml");
    let waiting = std::fs::read_to_string(&recipe).unwrap().replace("exit 7", "sleep 1000");
    std::fs::write(recipe, waiting).unwrap();
    for runner in ["sandbox", "engine"] {
        let mut build = interruptible(&project.build("cache", &format!("--runner {runner}")));
        let mut process = build.stderr(Stdio::null()).spawn().unwrap();
        let has_output = |name: &String| {
            let log = project.0.sandbox.path(format!("work/cache/v1/tmp/{name}/log"));
            log.metadata().is_ok_and(|log| log.len() > 0)
        };
        wait_until(|| project.scratch("cache").iter().any(has_output));
        signal(&process, "INT");
        assert!(!process.wait().unwrap().success());
        assert_eq!(project.scratch("cache"), [""; 0]);
        assert_eq!(project.0.containers_of(process.id()), "");
    }
}

fn packages_work_as_after_apt(packages: &str, script: &str) -> String {
    let project = Project::new(Bench::docker(), &format!("packages = {packages}"));
    let digest = project.build_unprivileged("").stdout;
    let loaded = Loaded::by(&mut project.build("engine", "--runner engine"));
    assert!(digest.contains(loaded.built.json()[0]["digest"].as_str().unwrap()), "{digest}");
    let secrets = "grep -rlE '^-----BEGIN .*PRIVATE KEY' /etc /var /root; find /var/log -type f -size +0";
    in_container("", &loaded.name, &format!("dpkg --audit; {{ {secrets}; }} || true; {script}"))
        .exits(0)
        .stdout
}

#[test]
#[ignore = "needs Docker, user namespaces and the real toolkit"]
fn packages_scripts_run_and_leave_no_key() {
    let script = "echo 'digraph { a -> b }' | dot -Tsvg | grep -o '</svg>'; stat -c '%G %a' /etc/ssl/private";
    assert_eq!(packages_work_as_after_apt("['graphviz', 'ssl-cert']", script), "</svg>\nssl-cert 710");
}

#[test]
#[ignore = "needs Docker, user namespaces and the real toolkit"]
fn slow_scripts_of_many_kinds_of_package_give_one_digest() {
    let packages = "['imagemagick', 'default-jre-headless', 'openssh-server', 'postgresql', 'locales', \
                    'python3-yaml', 'libopenblas0-pthread', 'dbus']";
    let script = "convert -size 2x2 xc:red txt: | grep -c red
        keytool -list -cacerts -storepass changeit | grep -o isrg_root_x1
        id -un postgres; python3 -c 'import yaml'; ldconfig -p | grep -o 'libblas.so.3 '
        find /etc/machine-id /var/lib/dbus /etc/ssh/ssh_host_* -type f -size +0 2>/dev/null || true";
    assert_eq!(packages_work_as_after_apt(packages, script), "4\nisrg_root_x1\npostgres\nlibblas.so.3");
}
