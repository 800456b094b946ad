//! `run` and `test` as far as they get with no engine.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use crate::support::{FIXTURE, Reply, Sandbox, run, serve_http};
use std::sync::{Arc, Mutex};

#[test]
fn no_engine_is_status_3_and_points_to_the_other_ways() {
    let sandbox = Sandbox::new();
    for command in ["run current -- true", "test current", "test current --compile-only"] {
        let ran = run(&mut sandbox.command(command)).exits(3);
        assert_eq!(ran.says("no.sock").says("--runner sandbox").stdout, "");
    }
}

#[test]
fn a_runner_that_was_asked_for_is_never_exchanged_for_another() {
    run(&mut Sandbox::new().command("run current --runner apptainer")).exits(3).says("module load apptainer");
}

#[test]
fn a_socket_of_something_else_is_no_engine() {
    let sandbox = Sandbox::new();
    let listener = UnixListener::bind(sandbox.path("no.sock")).unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello");
        }
    });
    run(&mut sandbox.command("run current")).exits(3).says("does not answer as Docker or Podman would");
}

#[test]
fn wrong_usage_is_found_before_the_engine_is_asked() {
    let sandbox = Sandbox::new();
    for (command, why) in [
        ("run current --mount missing:/data", "No such file"),
        ("run current -p 80:http", "no port"),
        ("run current -p 80 --network none", "needs a network"),
        ("run current --shm-size big", "512m"),
        ("run current --ipc hots", "choose host"),
        ("run current --runner docker", "engine, sandbox, apptainer"),
        ("run current -e =1", "NAME=VALUE"),
        ("run current --gpus some", "expected all, none, free"),
        ("run current --platform amd64,arm64", "one platform"),
        ("run engine:cuda --flavor base", "built already"),
        ("test current --arch hopper", "sm_90"),
        ("test current --samples vector-ad", "did you mean `vector-add`"),
        ("test current --timeout 0", "--timeout"),
    ] {
        run(&mut sandbox.command(command)).exits(2).says(why);
    }
}

#[test]
fn a_load_that_containerds_store_could_not_unpack_fails() {
    let (sandbox, calls) = (Sandbox::with_wheels(), Arc::new(Mutex::new(Vec::new())));
    let seen = calls.clone();
    let host = serve_http(move |call, _| {
        let mut seen = seen.lock().unwrap();
        seen.push(call.method.clone());
        let body = match call.path() {
            path if path.ends_with("/version") => r#"{"Version": "29.0.0", "ApiVersion": "1.44"}"#,
            path if path.ends_with("/info") => "{}",
            path if path.ends_with("/load") => {
                "{\"stream\":\"Loaded image: a:1\\n\"}\n{\"stream\":\"Error unpacking image a:1: no space left on device\\n\"}\n"
            }
            _ if call.method == "DELETE" => "[]",
            _ if seen.contains(&"POST".into()) => r#"{"Id": "sha256:1", "Architecture": "amd64"}"#,
            _ => return Some(Reply::new(404).body(r#"{"message": "no such image"}"#)),
        };
        Some(Reply::new(200).header("Content-Type", "application/json").body(body))
    });
    let mut load = sandbox.command(&format!("build current --flavor base {FIXTURE} --load -t a:1"));
    run(load.env("DOCKER_HOST", format!("tcp://{host}"))).exits(1).says("no space left on device");
    assert_eq!(calls.lock().unwrap().last().unwrap(), "DELETE");
}
