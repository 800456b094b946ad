//! The sandbox, for a user who is not root and has no engine.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use super::cudaimg;
use super::engines::{signal, wait_until};
use crate::support::foreign::{Editable, tar_of};
use crate::support::{Ran, Sandbox, run, unprivileged};

/// A user ID that no account has.
const UID: u32 = 1234;

/// A home that holds the cache and a copy of cudaimg, and is also the working folder.
struct User(Sandbox);

impl User {
    fn new() -> Self {
        let home = Sandbox::new();
        let program = home.write("bin/cudaimg", "");
        std::fs::copy(env!("CARGO_BIN_EXE_cudaimg"), program).unwrap();
        run(cudaimg("fetch current --flavor base -o").arg(home.path("mirror"))).exits(0);
        Self(home)
    }

    /// A script in which `$BASE` stands for the smallest image.
    fn shell(&self, script: &str) -> Command {
        let mut shell = unprivileged(&self.0, script);
        if rustix::process::geteuid().is_root() {
            shell.uid(UID).gid(UID);
        }
        shell.env("PATH", format!("{}:/usr/bin:/bin", self.0.path("bin").display()));
        shell.env("DOCKER_HOST", format!("unix://{}", self.0.path("no.sock").display()));
        shell.env("CUDAIMG_HOST_ROOT", self.0.path("no-gpu"));
        shell.env(
            "BASE",
            format!("current --flavor base --offline --mirror {}", self.0.path("mirror").display()),
        );
        shell
    }

    #[track_caller]
    fn ok(&self, script: &str) -> Ran {
        run(&mut self.shell(script)).exits(0)
    }

    /// Starts a script, and waits for its first line.
    fn start(&self, script: &str) -> Child {
        let mut process = self.shell(script).stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        process
    }

    fn scratch_is_empty(&self) -> bool {
        self.0.path(".cache/cudaimg/v1/tmp").read_dir().unwrap().next().is_none()
    }
}

#[test]
#[ignore = "needs user namespaces and the real toolkit"]
fn a_user_with_no_engine_works_in_the_sandbox() {
    let user = &User::new();
    unpacking_survives_a_kill_and_a_rival(user);
    the_trees_are_the_images_layers_and_none_was_compressed(user);
    the_caller_has_an_account_and_no_rights(user);
    nothing_in_it_can_alter_the_cache(user);
    ports_and_volumes_are_kept(user);
    nothing_outlives_cudaimg(user);
    other_tools_layers_stack_as_in_an_engine(user);
    the_cache_knows_its_trees(user);
}

fn unpacking_survives_a_kill_and_a_rival(user: &User) {
    let mut killed = user.shell("exec cudaimg run $BASE -- true").stderr(Stdio::null()).spawn().unwrap();
    let is_unpacking = |entry: walkdir::DirEntry| entry.path().ends_with("files/usr/bin");
    let scratch = user.0.path(".cache/cudaimg/v1/tmp");
    wait_until(|| walkdir::WalkDir::new(&scratch).max_depth(5).into_iter().flatten().any(is_unpacking));
    signal(&killed, "KILL");
    killed.wait().unwrap();

    let both =
        user.ok("cudaimg run $BASE -- dpkg --verify bash & cudaimg run $BASE -- dpkg --verify bash; wait $!");
    assert_eq!(both.stderr.matches("the sandbox is used").count(), 2);
    user.ok("cudaimg cache check").says(": 0 damaged");
    assert!(user.scratch_is_empty());
}

fn the_trees_are_the_images_layers_and_none_was_compressed(user: &User) {
    let kinds = user.ok("cudaimg cache").stdout;
    assert!(kinds.contains("trees") && !kinds.contains("layers"), "{kinds}");
    let trees = user.ok("ls .cache/cudaimg/trees/v1 | cut -d. -f1").stdout;
    user.ok("cudaimg build $BASE -o built");
    let config = Editable::open(&user.0.path("built")).config;
    let diff_ids = config["rootfs"]["diff_ids"].as_array().unwrap();
    assert_eq!(trees.lines().count(), diff_ids.len());
    assert!(trees.contains(&diff_ids[0].as_str().unwrap()[7..]), "{trees}");
    // The tree of a wheel has a name of its own, but the same files as the layer.
    let list = "sh -c 'find /usr/local -printf \"%p %m %y %l\\n\" -type f -printf \"%T@ \" -exec md5sum {} \\; | sort'";
    let [direct, unpacked] =
        ["$BASE", "oci:built"].map(|image| user.ok(&format!("cudaimg run {image} -- {list}")).stdout);
    assert!(direct.contains("libcudart.so") && direct == unpacked, "{direct}\n{unpacked}");
    // An app's layers are cut from whole ones, which here are trees.
    user.ok("cudaimg run current --app /bin/echo --offline --mirror mirror -- hello").says("hello");
}

fn the_caller_has_an_account_and_no_rights(user: &User) {
    let ran =
        user.ok("USER=ada cudaimg run $BASE -- sh -c 'whoami; grep CapEff /proc/self/status; touch made'");
    assert_eq!(ran.stdout, "ada\nCapEff:\t0000000000000000");
    user.ok("test -O made");
    run(&mut user.shell("cudaimg run $BASE -- no-such-program")).exits(127);
    run(&mut user.shell("cudaimg run $BASE -- /etc/passwd")).exits(126);
    run(&mut user.shell("cudaimg run $BASE --network bridge")).exits(2).says("needs an engine");
}

fn nothing_in_it_can_alter_the_cache(user: &User) {
    let attempts = [
        "touch .cache/cudaimg/trees/v1/new",
        "touch .cache/cudaimg/v1/blobs/new",
        "touch /trees/new",
        "mv .cache moved",
        "umount .cache/cudaimg/trees",
        "unshare -Urm mount -o remount,bind,rw .cache/cudaimg/trees",
        "ls /proc/1/root/",
    ];
    let script = attempts.map(|attempt| format!("! {attempt}")).join(" && ");
    user.ok(&format!("cudaimg run $BASE -v .cache/cudaimg/trees/v1:/trees -- sh -c '{script}'"));
    // The image itself can be changed, for as long as the job runs.
    user.ok("cudaimg run $BASE -- sh -ec 'echo >>/usr/bin/ls; rm -r /usr/share; mkdir -m 0 /usr/share'");
    user.ok("cudaimg run $BASE -- ls /usr/share/doc/bash; cudaimg cache check");
    assert!(user.scratch_is_empty());
}

fn ports_and_volumes_are_kept(user: &User) {
    user.ok("cudaimg run $BASE -v type=volume,src=kept,dst=/kept -- touch /kept/file");
    user.ok("cudaimg run $BASE -v type=volume,src=kept,dst=/other -- ls /other/file");

    // The job's network is this machine's, so a server here stands in for one in the image.
    let [server, free] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let (inside, outside) = (server.local_addr().unwrap().port(), { free }.local_addr().unwrap());
    let mut process = user.start(&format!(
        "exec cudaimg run $BASE -p {}:{inside} -- sh -c 'echo; exec sleep 600'",
        outside.port()
    ));
    let (mut client, mut answer) = (TcpStream::connect(outside).unwrap(), String::new());
    server.accept().unwrap().0.write_all(b"relayed").unwrap();
    client.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "relayed");
    signal(&process, "TERM");
    assert_eq!(process.wait().unwrap().code(), Some(143));
}

fn nothing_outlives_cudaimg(user: &User) {
    let mut process = user.start("exec cudaimg run $BASE -- sh -c 'setsid sleep 600 & echo; wait'");
    signal(&process, "KILL");
    // The pipe ends only when the last process that holds it has.
    process.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    process.wait().unwrap();
}

fn other_tools_layers_stack_as_in_an_engine(user: &User) {
    user.ok("cudaimg build $BASE -o image; mkdir outside; echo kept >outside/file");
    let outside = user.0.path("outside").display().to_string();
    let mut image = Editable::open(&user.0.path("image"));
    let (escape, twice) = (format!("escape -> {outside}"), tar_of(&["opt/twice=again"]));
    for layer in [
        tar_of(&["opt/a/old=1", "opt/b/old=1", "opt/c=1"]),
        twice.clone(),
        tar_of(&["opt/a/.wh..wh..opq=", "opt/a/new=2", "opt/.wh.b=", "opt/.wh.twice="]),
        tar_of(&[&escape, "escape/file=lost", "up -> ../../..", "up/planted=1", "4755 opt/suid=1"]),
        twice,
    ] {
        image.push_layer(&layer);
    }
    image.save();
    let listed = user.ok("cd outside; cudaimg run oci:../image -- sh -c 'find /opt /planted -type f | sort'");
    assert_eq!(listed.stdout, "/opt/a/new\n/opt/c\n/opt/suid\n/opt/twice\n/planted");
    assert_eq!(user.ok("cat outside/*; cudaimg run oci:image -- find /opt -perm -4000").stdout, "kept");

    image.push_layer(&tar_of(&["opt/promised=1"]));
    image.save();
    image.overwrite_blob(image.layer_count() - 1, &tar_of(&["opt/other=1"]));
    run(&mut user.shell("cudaimg run oci:image -- true")).exits(1).says("it is damaged");
}

fn the_cache_knows_its_trees(user: &User) {
    user.ok("for file in .cache/cudaimg/trees/v1/*/files/usr/bin/bash; do echo >$file; done");
    run(&mut user.shell("cudaimg cache check")).exits(1).says("1 damaged");
    user.ok("cudaimg cache check --repair; cudaimg run $BASE -- bash -c 'echo mended'").says("mended");
    assert_eq!(user.ok("cudaimg cache prune --all >&2; find .cache/cudaimg/trees/v1 -mindepth 1").stdout, "");
}

#[test]
#[ignore = "needs user namespaces and the real toolkit"]
fn a_full_disk_leaves_no_tree() {
    let script = "mount -t tmpfs -o size=60m full small
        cudaimg run $BASE --cache-dir small -- true && exit 1
        find small -name bash -o -name \".tmp*\"";
    let ran = User::new().ok(&format!("mkdir small; unshare -Urm sh -ec '{script}'"));
    assert_eq!(ran.says("cannot write to the cache").says("make room there").stdout, "");
}

#[test]
#[ignore = "needs user namespaces"]
fn where_user_namespaces_are_forbidden_it_says_what_to_ask_for() {
    let forbid = "echo 0 >/proc/sys/user/max_user_namespaces; exec cudaimg run $BASE -- true";
    let ran = run(&mut User::new().shell(&format!("unshare -Ur sh -ec '{forbid}'"))).exits(3);
    ran.says("no.sock").says("sysctl user.max_user_namespaces=").says("module load").says("cudaimg export");
}
