//! Downloads: `cudaimg fetch`, mirrors, and servers that misbehave.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::support::file_server::{FileServer, cut};
use crate::support::*;

/// Needs one wheel, `cuda-runtime`.
const BASE: &str = "current --flavor base --platform linux/amd64 --lock fixture.lock --base scratch";

fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(sandbox.path(folder)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name != ".cudaimg-mirror");
    names.sort();
    names
}

fn runtime_wheel(sandbox: &Sandbox) -> Vec<u8> {
    std::fs::read(sandbox.path(wheel_file("cuda-runtime"))).unwrap()
}

fn build_from(sandbox: &Sandbox, server: &FileServer) -> Ran {
    let mut command = sandbox.command(&format!("build {BASE} --offline --mirror {}", server.url));
    run(command.env("CUDAIMG_TIMEOUT", "2"))
}

fn clean_digest(sandbox: &Sandbox) -> String {
    sandbox.ok(&format!("build {BASE} --offline --mirror mirror --cache-dir clean")).stdout
}

/// Builds through a faulty server, which must give the clean digest. Gives the ranges asked for.
fn survives(fault: impl Fn(&Call, usize, Reply) -> Option<Reply> + Send + Sync + 'static) -> Vec<String> {
    let sandbox = Sandbox::with_wheels();
    let server = FileServer::faulty(sandbox.path("mirror"), fault);
    assert_eq!(build_from(&sandbox, &server).exits(0).stdout, clean_digest(&sandbox));
    assert_eq!(names_in(&sandbox, "cache/v1/tmp"), [""; 0]);
    server.take_ranges()
}

#[test]
fn a_fetched_folder_builds_the_same_image_with_no_network() {
    let sandbox = Sandbox::with_system("flavor = 'base'", &[]);
    let server = FileServer::start(sandbox.path("mirror"));
    let recipe = "recipe.toml --lock fixture.lock";
    let fetched = sandbox.ok(&format!("fetch {recipe} --mirror {} -o 'for site' --json", server.url));
    let fetched = fetched.says("Downloading 4 files").says("--mirror 'for site' --offline");
    assert!(!fetched.stderr.contains(['\r', '\x1b']), "{}", fetched.stderr);
    let only_what_is_needed = [
        "bash_1_all.deb",
        "libc6_1_amd64.deb",
        "nvidia_cuda_runtime-1-py3-none-any.whl",
        "zlib1g_1_amd64.deb",
    ];
    assert_eq!(names_in(&sandbox, "for site"), only_what_is_needed);
    assert_eq!(fetched.json()["files"][3]["sha256"], sha256(runtime_wheel(&sandbox)));

    let from_cache = sandbox.ok(&format!("build {recipe} --offline")).stdout;
    let from_folder = format!("build {recipe} --offline --mirror 'for site' --cache-dir other");
    assert_eq!(sandbox.ok(&from_folder).stdout, from_cache);
    assert_eq!(server.take_ranges().len(), 4);
}

#[test]
fn fetching_keeps_the_folders_other_files_even_under_a_pinned_name() {
    let sandbox = Sandbox::with_wheels();
    let copy = sandbox.write(wheel_file("cuda-runtime").replace("mirror", "out"), "my own build");
    sandbox.fails(&format!("fetch {BASE} --offline --mirror mirror -o out")).says("is not the pinned file");
    assert_eq!(std::fs::read(&copy).unwrap(), b"my own build");
    std::fs::remove_file(&copy).unwrap();
    sandbox.write("out/notes", "mine");
    sandbox.write("out/.cudaimg.part", "left by a killed run");
    sandbox.ok(&format!("fetch {BASE} --offline --mirror mirror -o out"));
    assert_eq!(std::fs::read(copy).unwrap(), runtime_wheel(&sandbox));
    assert_eq!(names_in(&sandbox, "out").len(), 2);
    sandbox.fails(&format!("fetch {BASE} --offline --mirror mirror -o out/notes")).says("out/notes");
}

#[test]
fn downloads_run_side_by_side() {
    let (sandbox, waiting, arrived) = (Sandbox::with_wheels(), Mutex::new(0), Condvar::new());
    let server = FileServer::faulty(sandbox.path("mirror"), move |_, _, reply| {
        let mut count = waiting.lock().unwrap();
        *count += 1;
        arrived.notify_all();
        let (_count, wait) =
            arrived.wait_timeout_while(count, Duration::from_secs(20), |count| *count < 4).unwrap();
        Some(if wait.timed_out() { Reply::new(404) } else { reply })
    });
    sandbox.ok(&format!(
        "fetch current --lock fixture.lock --base scratch --offline -j1 --mirror {}",
        server.url
    ));
}

#[test]
fn a_download_resumes_as_often_as_its_connection_drops() {
    let ranges = survives(|_, _, reply| Some(cut(reply, 100)));
    assert!(ranges.len() > 6);
    assert_eq!(ranges[..3], ["", "bytes=100-", "bytes=200-"]);
}

#[test]
fn a_stalled_download_resumes() {
    let stall = |reply| Reply { stalls: true, ..cut(reply, 100) };
    let ranges = survives(move |_, before, reply| Some(if before == 0 { stall(reply) } else { reply }));
    assert_eq!(ranges, ["", "bytes=100-"]);
}

#[test]
fn a_server_that_ignores_range_is_read_from_the_start() {
    let whole = Mutex::new(None);
    let ranges = survives(move |_, before, reply| {
        let reply = whole.lock().unwrap().get_or_insert(reply).clone();
        Some(if before == 0 { cut(reply, 100) } else { reply })
    });
    assert_eq!(ranges, ["", "bytes=100-"]);
}

#[test]
fn a_busy_or_silent_server_is_asked_again() {
    let ranges = survives(|_, before, reply| [Some(Reply::new(503)), None, Some(reply)][before].clone());
    assert_eq!(ranges.len(), 3);
}

#[test]
fn the_next_run_resumes_what_a_failed_one_left() {
    let sandbox = Sandbox::with_wheels();
    let server = FileServer::faulty(sandbox.path("mirror"), |_, before, reply| {
        Some([cut(reply.clone(), 100), Reply::new(403), reply][before].clone())
    });
    build_from(&sandbox, &server).exits(1).says("403 Forbidden");
    assert_eq!(build_from(&sandbox, &server).exits(0).stdout, clean_digest(&sandbox));
    assert_eq!(server.take_ranges(), ["", "bytes=100-", "bytes=100-"]);
}

#[test]
fn damaged_leftovers_do_not_spoil_the_next_run() {
    let sandbox = Sandbox::with_wheels();
    sandbox.write(format!("cache/v1/tmp/{}.part", sha256(runtime_wheel(&sandbox))), "not its start");
    let server = FileServer::start(sandbox.path("mirror"));
    assert_eq!(build_from(&sandbox, &server).exits(0).stdout, clean_digest(&sandbox));
}

#[test]
fn a_damaged_download_in_the_cache_is_fetched_again() {
    let sandbox = Sandbox::with_wheels();
    sandbox.write(format!("cache/v1/blobs/{}", sha256(runtime_wheel(&sandbox))), "truncated");
    let server = FileServer::start(sandbox.path("mirror"));
    assert_eq!(build_from(&sandbox, &server).exits(0).says("is damaged").stdout, clean_digest(&sandbox));
}

#[test]
fn wrong_bytes_stop_the_build_and_never_enter_the_cache() {
    let sandbox = Sandbox::with_wheels();
    let wheel = runtime_wheel(&sandbox);
    let altered: Vec<_> = wheel.iter().map(|byte| byte ^ 1).collect();
    for (body, cause) in [
        (altered, "damaged or altered"),
        (wheel[..100].to_vec(), "truncated"),
        (b"<html>Sign in</html>".to_vec(), "HTML page"),
    ] {
        let (expected, found) = (sha256(&wheel), sha256(&body));
        let server =
            FileServer::faulty(sandbox.path("mirror"), move |_, _, reply| Some(reply.body(body.clone())));
        let failed = build_from(&sandbox, &server).exits(1).says("nvidia_cuda_runtime-1").says(cause);
        failed.says(&format!("expected SHA-256 {expected}")).says(&format!("found    SHA-256 {found}"));
        assert_eq!(
            [names_in(&sandbox, "cache/v1/blobs"), names_in(&sandbox, "cache/v1/tmp")].concat(),
            [""; 0]
        );
    }
}

#[test]
fn a_server_that_sends_too_much_is_cut_off() {
    let sandbox = Sandbox::with_wheels();
    let server = FileServer::faulty(sandbox.path("mirror"), |_, _, reply| {
        let body = [reply.body.clone(), vec![0; 4 << 20]].concat();
        Some(reply.body(body))
    });
    let size = runtime_wheel(&sandbox).len();
    build_from(&sandbox, &server).exits(1).says(&format!("more than the {size} bytes"));
    assert_eq!([names_in(&sandbox, "cache/v1/blobs"), names_in(&sandbox, "cache/v1/tmp")].concat(), [""; 0]);
}

#[test]
fn the_next_mirror_is_tried_and_no_password_is_shown() {
    let sandbox = Sandbox::with_wheels();
    let (empty, full) = (FileServer::start(sandbox.path("none")), FileServer::start(sandbox.path("mirror")));
    let fetch = format!("fetch {BASE} --offline --mirror {}", empty.url.replace("//", "//me:secret@"));
    assert!(!sandbox.fails(&fetch).says("404 Not Found").stderr.contains("secret"));
    sandbox.ok(&format!("{fetch} --mirror {}", full.url));
    run(&mut sandbox.command(&format!("{fetch} --mirror mistyped"))).exits(2).says("neither a folder nor");
}

#[test]
fn a_machine_without_root_certificates_can_use_a_plain_mirror() {
    let sandbox = Sandbox::with_wheels();
    let server = FileServer::start(sandbox.path("mirror"));
    let build = |mirrors: &str| {
        let mut command = sandbox.command(&format!("build {BASE} --offline {mirrors}"));
        run(command.env("SSL_CERT_FILE", sandbox.write("no-roots.pem", "")))
    };
    let secure = format!("--mirror {}", server.url.replace("http:", "https:"));
    build(&secure).exits(1).says("install ca-certificates");
    assert_eq!(build(&format!("{secure} --mirror {}", server.url)).exits(0).stdout, clean_digest(&sandbox));
}

#[test]
fn the_space_for_downloads_and_layers_is_checked_before_any_download() {
    let sandbox = Sandbox::with_wheels();
    let lock = std::fs::read_to_string(sandbox.path("fixture.lock")).unwrap();
    let size = format!("size = {},", runtime_wheel(&sandbox).len());
    sandbox.write("fixture.lock", lock.replace(&size, "size = 4_000_000_000_000_000,"));
    let server = FileServer::start(sandbox.path("mirror"));
    build_from(&sandbox, &server).exits(1).says("about 8.0 PB in").says("cache/v1").says("--cache-dir");
    assert_eq!(server.take_ranges().len(), 0);
}

#[test]
fn offline_lists_all_that_is_missing() {
    let sandbox = Sandbox::new();
    let old = sandbox.fails("build 9.1 --platform linux/amd64 --offline").says("the base image");
    old.says("cuda_9.1.85_387.26_linux (1.6 GB)").says("cuda_9.1.85.3_linux").says("cudaimg fetch");
    let both = sandbox.fails("build current --flavor base --platform linux/amd64,linux/arm64 --offline");
    let both = both.says("x86_64.whl").says("aarch64.whl").says("_amd64.deb").says("_arm64.deb");
    assert!(!both.stderr.contains("cublas"));
}

#[test]
fn offline_lists_the_pins_that_it_cannot_make_with_the_rest() {
    let failed = Sandbox::new().fails("build 4.0 --platform linux/amd64,linux/386 --offline");
    let failed = failed.says("library/ubuntu:12.04@sha256").says("pins for the digest of i386/ubuntu:12.04");
    let failed = failed.says("pins for the packages g++-4.4, make").says("cudatools_4.0.17_linux_32.run");
    failed.says("cudatoolkit_4.0.17_linux_64").says("gpucomputingsdk_4.0.17_linux.run");
}
