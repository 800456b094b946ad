//! Layers are packed while other inputs are still on their way.

use std::time::Duration;

use crate::support::file_server::FileServer;
use crate::support::*;

const BUILD: &str =
    "build current --components cudart,curand --flavor runtime --lock fixture.lock --base scratch";

/// A mirror that answers for cuRAND with `late`, and only once a layer has been made.
fn holding_back(sandbox: &Sandbox, late: fn(Reply) -> Reply) -> FileServer {
    let layers = sandbox.path("cache/v1/records/layers");
    FileServer::faulty(sandbox.path("mirror"), move |call, _, reply| {
        if !call.path().contains("curand") {
            return Some(reply);
        }
        let is_packed = (0..3000).any(|_| {
            std::thread::sleep(Duration::from_millis(20));
            layers.exists()
        });
        Some(if is_packed { late(reply) } else { Reply::new(410) })
    })
}

#[test]
fn a_layer_is_packed_before_the_last_download_has_come() {
    let sandbox = Sandbox::with_wheels();
    let mirror = holding_back(&sandbox, |reply| reply);
    let built = sandbox.ok(&format!("{BUILD} -j 1 --offline --mirror {}", mirror.url));
    assert_eq!(built.stdout, sandbox.ok(&format!("{BUILD} --cache-dir other --mirror mirror")).stdout);
}

#[test]
fn a_download_that_fails_late_ends_the_build_and_what_was_packed_stays() {
    let sandbox = Sandbox::with_wheels();
    let mirror = holding_back(&sandbox, |reply| Reply { body: vec![0; reply.body.len()], ..reply });
    sandbox.fails(&format!("{BUILD} --mirror {} -o out", mirror.url)).says("does not match its pin");
    assert!(!sandbox.path("out").exists());
    let ran = sandbox.ok(&format!("{BUILD} --mirror mirror")).says("packing curand");
    assert!(!ran.stderr.contains("packing cudart"), "{}", ran.stderr);
}

#[test]
fn a_layer_that_cannot_be_made_is_the_error_while_downloads_go_on() {
    let sandbox = Sandbox::with_wheels();
    sandbox.replace_wheel("cublas", "PK, but no zip file");
    let mirror = FileServer::start(sandbox.path("mirror"));
    let options = FIXTURE.replace("--mirror mirror", &format!("--mirror {}", mirror.url));
    sandbox.fails(&format!("build current {options}")).says("it is not a zip file");
}
