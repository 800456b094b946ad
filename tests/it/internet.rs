//! Servers that throttle, redirect or have lost a file, and proxies on the way to them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::support::file_server::{FileServer, cut};
use crate::support::runfile::nested;
use crate::support::runfile_build::PINNED;
use crate::support::socks::serve_socks;
use crate::support::*;

/// Needs three packages and a wheel.
const SYSTEM: &str = "build recipe.toml --flavor base --lock fixture.lock --offline";
const OLD: &str = "build recipe.toml --lock runfiles.lock";

fn system() -> (Sandbox, String) {
    let sandbox = Sandbox::with_system("", &[]);
    let clean = sandbox.ok(&format!("{SYSTEM} --mirror mirror --cache-dir clean")).stdout;
    (sandbox, clean)
}

/// Makes `recipe.toml` the recipe of 9.1, with its runfiles at `server`.
fn old_toolkit_at(sandbox: &Sandbox, server: &str) {
    let urls = Vec::from_iter(nested().runfiles.iter().map(|(name, _)| format!("{server}/{name}")));
    let recipe = format!(
        "extends = '9.1'\nflavor = 'base'\nbase = 'scratch'\nplatforms = ['linux/amd64']\n\
         runfile.urls.'linux/amd64' = {{ toolkit = {:?}, patches = {:?} }}",
        urls[0],
        &urls[1..]
    );
    sandbox.write("recipe.toml", recipe);
}

/// The server limits requests, redirects each file, breaks transfers off, and bans whoever does not slow down.
#[test]
fn a_server_that_throttles_as_debians_snapshots_gives_the_clean_digest() {
    let (sandbox, clean) = system();
    let (told, active) = (Mutex::new(HashMap::new()), AtomicUsize::new(0));
    let server = FileServer::faulty(sandbox.path("mirror"), move |call, before, reply| {
        let is_alone = active.fetch_add(1, SeqCst) == 0;
        // Gives parallel requests the chance to meet.
        std::thread::sleep(Duration::from_millis(20));
        active.fetch_sub(1, SeqCst);
        let since = told.lock().unwrap().entry(call.path().to_owned()).or_insert_with(Instant::now).elapsed();
        Some(match (call.target.ends_with("?by-hash"), before) {
            (false, 0) => Reply::new(429).header("Retry-After", 1),
            _ if !is_alone || since < Duration::from_secs(1) => Reply::new(400),
            (false, _) => Reply::new(302).header("Location", "?by-hash"),
            (true, 0) => cut(reply, 100),
            (true, 1) => Reply::new(504),
            (true, _) => reply,
        })
    });
    let built = sandbox.ok(&format!("{SYSTEM} --mirror {}", server.url));
    let built = built.says("limits requests (HTTP 429").says("using one connection");
    assert_eq!((built.stderr.matches("limits requests").count(), built.stdout), (1, clean));
}

#[test]
fn the_last_place_is_waited_for_when_it_stops_serving_with_no_word() {
    let (sandbox, clean) = system();
    let server = FileServer::faulty(sandbox.path("mirror"), |call, before, reply| match before {
        0 if call.path().ends_with(".whl") => Some(cut(reply, 100)),
        1..=5 if call.path().ends_with(".whl") => None,
        _ => Some(reply),
    });
    let built = sandbox.ok(&format!("{SYSTEM} --mirror {}", server.url));
    assert_eq!(built.says("has stopped serving").stdout, clean);
}

#[test]
fn a_wait_of_hours_is_named_and_leads_to_the_next_place() {
    let (sandbox, clean) = system();
    let busy = serve_http(|_, _| {
        let reply = Reply::new(503).header("Date", "Fri, 31 Dec 1999 20:00:00 GMT");
        Some(reply.header("Retry-After", "Fri, 31 Dec 1999 22:00:00 GMT"))
    });
    let build = format!("{SYSTEM} --mirror http://{busy}");
    sandbox.fails(&build).says(&format!("{busy} asks for a wait of 2h"));
    let other = FileServer::start(sandbox.path("mirror"));
    assert_eq!(sandbox.ok(&format!("{build} --mirror {}", other.url)).stdout, clean);
}

/// Each address leads to another server and another name, with a token that serves once.
#[test]
fn a_server_that_redirects_as_nvidias_gives_the_clean_digest_and_no_token_is_shown() {
    let sandbox = nested().sandbox();
    let (folder, is_open) = (sandbox.path("mirror"), Arc::new(AtomicBool::new(false)));
    let (used, gate) = (Mutex::new(Vec::<Call>::new()), is_open.clone());
    let storage = serve_http(move |call, _| {
        let mut used = used.lock().unwrap();
        let is_valid = call.target.ends_with("~hmac=a%2Fb-secret_==")
            && used.iter().all(|earlier| earlier.target != call.target);
        if !is_valid || !gate.load(SeqCst) {
            return Some(Reply::error(403, "DENIED", &call.target));
        }
        let before = used.iter().filter(|earlier| earlier.path() == call.path()).count();
        used.push(call.clone());
        let name = call.path().strip_prefix("/secure/Prod/")?.strip_suffix(".run")?;
        let reply = ranged(call, &std::fs::read(folder.join(name)).ok()?);
        // The first token has expired on the way.
        [Reply::new(403), cut(reply.clone(), 100), reply].get(before).cloned()
    });
    let issued = AtomicUsize::new(0);
    let front = serve_http(move |call, _| {
        let token = format!("{}~hmac=a%2Fb-secret_==", issued.fetch_add(1, SeqCst));
        let location = format!("http://{storage}/secure/Prod{}.run?{token}", call.path());
        Some(Reply::new(302).header("Location", location))
    });
    old_toolkit_at(&sandbox, &format!("http://{front}"));
    let clean = sandbox.ok(&format!("build recipe.toml {PINNED} --cache-dir clean")).stdout;

    let refused = sandbox.fails(OLD).says("403 Forbidden");
    is_open.store(true, SeqCst);
    let built = sandbox.ok(OLD);
    assert!(!format!("{refused:?} {built:?}").contains("secret"));
    assert_eq!(built.stdout, clean);
}

#[test]
fn a_mirrors_login_follows_a_redirect_only_on_its_own_server() {
    let (sandbox, clean) = system();
    let storage = FileServer::faulty(sandbox.path("mirror"), |call, _, reply| {
        Some(if call.header("authorization").is_empty() { reply } else { Reply::new(400) })
    });
    let front = serve_http(move |call, _| {
        let location = match call.path().strip_prefix("/moved") {
            Some(path) => format!("{}{path}", storage.url),
            None => format!("http://{}/moved{}", call.header("host"), call.path()),
        };
        let status = if call.header("authorization").is_empty() { 401 } else { 302 };
        Some(Reply::new(status).header("Location", location))
    });
    assert_eq!(sandbox.ok(&format!("{SYSTEM} --mirror http://me:secret@{front}")).stdout, clean);
}

#[test]
fn where_a_runfile_is_gone_the_error_says_how_to_pin_another_build() {
    let sandbox = nested().sandbox();
    for answer in [
        Reply::new(404),
        Reply::new(410),
        Reply::new(200).body("<!DOCTYPE html>Sign in"),
        Reply::new(302).header("Location", "/archive"),
    ] {
        let server = serve_http(move |call, _| {
            Some(if call.path() == "/archive" { Reply::new(200).body("<html>") } else { answer.clone() })
        });
        old_toolkit_at(&sandbox, &format!("http://{server}"));
        sandbox.fails(OLD).says("other build of CUDA 9.1").says("cudaimg lock  RECIPE --from FILE");
    }
    sandbox.write("other.run", nested().runfiles[0].1.runfile());
    let said = sandbox.fails(OLD).stderr.replace("RECIPE", "recipe.toml").replace("FILE", "other.run");
    for command in said.lines().filter_map(|line| line.strip_prefix("  cudaimg ")) {
        sandbox.ok(&format!("{command} --offline"));
    }
}

#[test]
fn endless_or_odd_redirects_are_named() {
    let (sandbox, _) = system();
    for (location, cause) in [("/again", "redirects more than"), ("file:///none", "no http or https address")]
    {
        let server = serve_http(move |_, _| Some(Reply::new(302).header("Location", location)));
        sandbox.fails(&format!("{SYSTEM} --mirror http://{server}")).says(cause);
    }
}

#[test]
fn downloads_and_pushes_go_through_a_socks_proxy() {
    let (sandbox, clean) = system();
    let server = FileServer::start(sandbox.path("mirror"));
    for (variable, scheme, mirror) in [
        ("ALL_PROXY", "socks5", server.url.as_str()),
        ("ALL_PROXY", "socks5h", "http://mirror.test"),
        ("http_proxy", "socks5h", "http://mirror.test"),
    ] {
        let (proxy, relayed) = serve_socks(server.url.trim_start_matches("http://"));
        let mut build =
            sandbox.command(&format!("{SYSTEM} --mirror {mirror} --cache-dir {variable}{scheme}"));
        build.env_remove("NO_PROXY").env(variable, format!("{scheme}://{proxy}"));
        assert_eq!(run(&mut build).exits(0).stdout, clean);
        assert!(relayed.load(SeqCst) > 0);
    }
    let registry = Registry::start();
    let mut push = sandbox.command(&format!(
        "{SYSTEM} --mirror mirror --push -t registry.test/cuda:1 --plain-http registry.test"
    ));
    run(push.env("ALL_PROXY", format!("socks5h://{}", serve_socks(&registry.host).0))).exits(0);
    assert_eq!(registry.tagged("cuda", "1"), Some(clean));
}

#[test]
fn a_proxy_that_fails_is_named_without_its_password() {
    let (sandbox, _) = system();
    // This proxy speaks no SOCKS.
    let proxy = serve_http(|_, _| None);
    let mut build = sandbox.command(&format!("{SYSTEM} --mirror http://mirror.test"));
    let failed = run(build.env("ALL_PROXY", format!("socks5h://me:secret@{proxy}"))).exits(1);
    assert!(!failed.says(&format!("through the proxy {proxy}")).stderr.contains("secret"));
}

#[test]
fn repeatable_options_count_on_both_sides_of_the_command() {
    let (sandbox, clean) = system();
    let wheel = wheel_file("cuda-runtime");
    sandbox.write(wheel.replace("mirror", "wheels"), std::fs::read(sandbox.path(&wheel)).unwrap());
    std::fs::remove_file(sandbox.path(wheel)).unwrap();
    let build = format!("--mirror wheels {SYSTEM} --mirror mirror");
    assert_eq!(run(sandbox.command(&build).env("CUDAIMG_MIRROR", "unused")).exits(0).stdout, clean);
    let mut from_variable = sandbox.command(&format!("{SYSTEM} --cache-dir empty"));
    run(from_variable.env("CUDAIMG_MIRROR", "mistyped")).exits(2).says("mistyped");

    let registry = Registry::start();
    let push = |before: &str, after: &str| {
        let mut push = sandbox.command(&format!("{before} {build} --push -t registry.test/cuda:1 {after}"));
        run(push.env("ALL_PROXY", format!("http://{}", registry.host)))
    };
    push("--plain-http a.test,registry.test", "--plain-http b.test").exits(0);
    sandbox.write("first.pem", "no certificate");
    sandbox.write("second.pem", ROOT_CERTIFICATE);
    push("--registry-ca first.pem", "--registry-ca second.pem").exits(1).says("first.pem holds no PEM");
}
