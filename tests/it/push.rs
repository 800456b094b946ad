//! `push` and `build --push`: what arrives, in which order, and through which faults.

use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use serde_json::json;

use crate::support::*;

const BASE: &str = "current --flavor base";

fn writes(calls: &[Call]) -> Vec<&Call> {
    calls.iter().filter(|call| !matches!(call.method.as_str(), "GET" | "HEAD")).collect()
}

#[test]
fn every_tag_gets_the_digest_that_build_prints_and_moves_last() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    let host = &registry.host;
    let pushed =
        sandbox.ok(&format!("push current {FIXTURE} {host}/cuda:{{version}}-{{flavor}} {host}/cuda"));
    assert_eq!(pushed.stdout, sandbox.ok(&format!("build current {FIXTURE}")).stdout);
    for tag in ["13.5-devel", "latest"] {
        assert_eq!(registry.tagged("cuda", tag).as_ref(), Some(&pushed.stdout));
    }
    let calls = registry.take_calls();
    let last: Vec<_> = writes(&calls).iter().rev().take(2).map(|call| call.path()).collect();
    assert_eq!(last, ["/v2/cuda/manifests/latest", "/v2/cuda/manifests/13.5-devel"]);
}

#[test]
fn devel_after_runtime_uploads_only_new_layers_and_a_repeat_nothing() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    let push = |flavor: &str| {
        registry.take_calls();
        let command = format!(
            "build current {FIXTURE} --flavor {flavor} --push -t {}/cuda:{flavor} --json",
            registry.host
        );
        let built = sandbox.ok(&command).json();
        let layers = built[0]["platforms"][0]["layers"].as_array().unwrap().iter();
        let layers: Vec<_> = layers.map(|layer| layer["digest"].as_str().unwrap().to_owned()).collect();
        (layers, built[0]["pushed"]["blobs"].clone(), registry.take_calls())
    };
    let (runtime, ..) = push("runtime");
    let (devel, _, calls) = push("devel");
    let uploaded: Vec<_> = calls.iter().flat_map(|call| call.query("digest")).collect();
    assert!(devel.len() > runtime.len() && devel.contains(&runtime[0]));
    for layer in &devel {
        assert_eq!(uploaded.contains(layer), !runtime.contains(layer), "{layer}");
    }
    let (_, blobs, calls) = push("devel");
    assert_eq!((&blobs["uploaded"], writes(&calls).len()), (&json!(0), 0));
}

#[test]
fn a_layer_goes_up_while_later_ones_are_still_to_be_made() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    sandbox.ok(&format!("build {BASE} {FIXTURE}"));
    // The rest of the build waits on this mirror, which waits for the first upload.
    let (upload_seen, upload) = mpsc::channel();
    registry.on_call(move |call| {
        let _ = call.is("PATCH", "").then(|| upload_seen.send(()));
        None
    });
    let (upload, folder) = (Mutex::new(Some(upload)), sandbox.path("mirror"));
    let mirror = serve_http(move |call, _| {
        if let Some(upload) = upload.lock().unwrap().take() {
            upload.recv_timeout(Duration::from_secs(60)).expect("nothing was uploaded");
        }
        Some(Reply::new(200).body(std::fs::read(folder.join(&call.path()[1..])).unwrap()))
    });
    let options = FIXTURE.replace("--mirror mirror", &format!("--mirror http://{mirror}"));
    sandbox.ok(&format!("build current --components curand {options} --push -t {}/cuda:1", registry.host));
}

#[test]
fn blobs_are_mounted_from_where_they_were_pushed_before() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::guarded(Guard::Bearer { uses: 1000 }));
    let push = |names: &str| {
        let names = names.replace('@', &format!("{}/", registry.host));
        let mut command = sandbox.command(&format!("push {BASE} {FIXTURE} --json {names}"));
        run(command.envs(login_variables(&registry.host))).exits(0).json()["blobs"].clone()
    };
    let both = push("@one @team/two");
    let count = &both["uploaded"];
    assert!(*count != 0 && both["mounted"] == *count, "{both}");
    assert_eq!(push("@three"), json!({"uploaded": 0, "uploaded_bytes": 0, "mounted": count, "present": 0}));

    registry
        .on_call(|call| call.is("POST", "mount=").then(|| Mishap::Reply(Reply::error(403, "DENIED", "no"))));
    assert_eq!(push("@refused")["uploaded"], *count);
    registry.on_call(|_| None);
    registry.storage().blobs.clear();
    assert_eq!(push("@forgotten")["uploaded"], *count);
}

#[test]
fn several_platforms_go_up_as_an_index_and_copy_between_registries() {
    let (sandbox, first, second) = (Sandbox::with_wheels(), Registry::start(), Registry::start());
    let (from, to) = (format!("{}/cuda:1", first.host), format!("{}/copy", second.host));
    let digest = sandbox.ok(&format!("push {BASE} {FIXTURE} --platform amd64,arm64 {from}")).stdout;
    let copied = sandbox.ok(&format!("push {from} {to}:all --json")).json();
    assert_eq!(second.tagged("copy", "all"), Some(digest));
    assert_eq!(copied["attestations"].as_array().unwrap().len(), 4);

    let arm = &second.document("copy", "all")["manifests"][1];
    assert_eq!(arm["platform"]["architecture"], "arm64");
    assert_eq!(arm["digest"], sandbox.ok(&format!("push {from} --platform arm64 {to}:arm")).stdout);
    run(&mut sandbox.command(&format!("push {from} --flavor base {to}"))).exits(2).says("not a recipe");
}

#[test]
fn dropped_connections_busy_answers_and_expiring_tokens_do_not_change_the_digest() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::guarded(Guard::Bearer { uses: 15 }));
    registry.on_call(every_kind_of_fault());
    let mut command = sandbox.command(&format!("push current {FIXTURE} {}/cuda:1", registry.host));
    let pushed = run(command.envs(login_variables(&registry.host))).exits(0);
    let pushed = pushed.says("429").says("503").says("the connection failed");
    assert_eq!(pushed.stdout, sandbox.ok(&format!("build current {FIXTURE}")).stdout);
    assert_eq!(registry.tagged("cuda", "1"), Some(pushed.stdout));
    assert!(registry.take_calls().iter().filter(|call| call.path() == "/token").count() > 5);
}

#[test]
fn retry_after_is_honoured_within_a_limit() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    let push = format!("push {BASE} {FIXTURE} {}/cuda:1", registry.host);
    let busy = |status: u16, seconds: u32, times: usize| {
        let seen = AtomicUsize::new(0);
        registry.on_call(move |call| {
            let refuses = call.is("PUT", "manifests/1") && seen.fetch_add(1, Ordering::Relaxed) < times;
            refuses.then(|| Mishap::Reply(Reply::new(status).header("Retry-After", seconds)))
        });
    };
    busy(429, 7200, 1);
    sandbox.fails(&push).says(&format!("{} asks for a wait of 2h", registry.host));
    busy(502, 0, 1000);
    sandbox.fails(&push).says("still fails after 8 retries");
    busy(429, 1, 1);
    sandbox.ok(&push).says("using one connection").says("trying again in 1.0 s");
}

#[test]
fn a_push_killed_halfway_leaves_the_old_tag_and_the_next_completes() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    let name = format!("{}/cuda:1", registry.host);
    let old = sandbox.ok(&format!("push {BASE} {FIXTURE} {name}")).stdout;
    let push = format!("push current {FIXTURE} {name}");
    for (method, target) in [("PATCH", ""), ("PUT", "digest="), ("PUT", "manifests/sha256-")] {
        let (reached, wait) = mpsc::channel();
        registry.on_call(move |call| call.is(method, target).then(|| reached.send(())).map(|_| Mishap::Drop));
        let mut child = sandbox.command(&push).stderr(Stdio::null()).spawn().unwrap();
        wait.recv_timeout(Duration::from_secs(60)).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(registry.tagged("cuda", "1").as_ref(), Some(&old));
    }
    registry.on_call(|_| None);
    let new = sandbox.ok(&push).stdout;
    assert_eq!(registry.document("cuda", &new.replace(':', "-"))["manifests"].as_array().unwrap().len(), 3);
    assert_eq!(registry.tagged("cuda", "1"), Some(new));
}

#[test]
fn a_damaged_blob_is_refused_from_a_layout_and_made_again_from_the_cache() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    let name = format!("{}/cuda:1", registry.host);
    let digest = sandbox.ok(&format!("build {BASE} {FIXTURE} -o out")).stdout;
    let layer = BuiltImage::read(sandbox.path("out")).layer_digests()[0].replace("sha256:", "");
    let intact = std::fs::read(sandbox.path(format!("out/blobs/sha256/{layer}"))).unwrap();
    for damaged in [vec![0; intact.len()], intact[1..].to_vec()] {
        sandbox.write(format!("out/blobs/sha256/{layer}"), &damaged);
        sandbox.write(format!("cache/v1/blobs/{layer}"), &damaged);
        let failed = sandbox.fails(&format!("push oci:out {name}"));
        failed
            .says(&registry.host)
            .says(&format!("{layer} does not match its digest; build the image again"));
        assert_eq!(registry.tagged("cuda", "1"), None);
    }
    assert_eq!(sandbox.ok(&format!("push {BASE} {FIXTURE} {name}")).stdout, digest);
}

#[test]
fn a_refusal_names_the_registry_and_the_remedy() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    for (method, target, status, code, remedy) in [
        ("POST", "", 405, "", "the registry is read-only; push to another"),
        ("POST", "", 404, "NAME_UNKNOWN", "create it in the registry first"),
        ("PATCH", "", 413, "", "have that limit raised"),
        ("PUT", "digest=", 400, "DIGEST_INVALID", "run `cudaimg cache check`"),
        ("GET", "/v2/", 404, "", "is not an OCI registry"),
    ] {
        registry.on_call(move |call| {
            call.is(method, target).then(|| Mishap::Reply(Reply::error(status, code, "no\u{1b}[2J")))
        });
        let failed = sandbox.fails(&format!("push {BASE} {FIXTURE} {}/cuda:1", registry.host));
        assert!(!failed.says(&registry.host).says(remedy).stderr.contains('\u{1b}'));
        assert_eq!(registry.tagged("cuda", "1"), None);
    }
    registry.on_call(|_| Some(Mishap::Drop));
    sandbox
        .fails(&format!("push {BASE} {FIXTURE} {}/cuda", registry.host))
        .says(&format!("cannot reach the registry {}", registry.host));
}

#[test]
fn a_layout_or_archive_named_without_its_prefix_is_told_so() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    for saved in ["out", "dist/out", "out.tar"] {
        let digest = sandbox.ok(&format!("build {BASE} {FIXTURE} -o {saved}")).stdout;
        let arguments = format!("{saved} {}/cuda --offline", registry.host);
        run(&mut sandbox.command(&format!("push {arguments}"))).exits(2).says(&format!("write oci:{saved}"));
        assert_eq!(sandbox.ok(&format!("push oci:{arguments}")).stdout, digest);
    }
}

#[test]
fn a_malformed_reference_is_wrong_usage() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    let host = &registry.host;
    for (reference, remedy) in [
        (format!("{host}/CUDA:1"), "lower case"),
        (format!("{host}/cuda:9.1+gcc"), "a tag is"),
        (format!("http://{host}/cuda"), "leave out the scheme"),
        (host.clone(), "write REGISTRY/REPOSITORY:TAG"),
    ] {
        for command in ["push current", "build current --push -t"] {
            run(&mut sandbox.command(&format!("{command} {reference} {FIXTURE}")))
                .exits(2)
                .says(host)
                .says(remedy);
        }
    }
    run(&mut sandbox.command(&format!("build current --push {FIXTURE}"))).exits(2).says("--tag");
    assert!(registry.take_calls().is_empty());
    sandbox
        .fails(&format!("push {BASE} {FIXTURE} {host}/cuda@sha256:{}", sha256("")))
        .says("name a tag instead");
}

#[test]
fn offline_it_lists_what_every_platform_lacks() {
    let (sandbox, registry) = (Sandbox::new(), Registry::start());
    let platforms = "--platform amd64,arm64 --base scratch";
    let ran = sandbox.fails(&format!("push {BASE} {platforms} --offline {}/cuda", registry.host));
    ran.says("x86_64.whl").says("aarch64.whl");
}
