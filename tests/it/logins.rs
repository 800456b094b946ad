//! Where credentials come from, and where they must never go.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::*;

const TOKENS: Guard = Guard::Bearer { uses: 1000 };

/// Pushes a small image, and sees that the output holds no secret.
#[track_caller]
fn push(sandbox: &Sandbox, host: &str, variables: &[(&str, &str)]) -> Ran {
    let mut command = sandbox.command(&format!("push current --flavor base {FIXTURE} {host}/team/cuda:1"));
    let ran = run(command.envs(variables.iter().copied()));
    for secret in [REGISTRY_PASSWORD, &encoded_login(), "secret-token", "wrong-password"] {
        assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret), "{ran:?}");
    }
    ran
}

fn install_helper(sandbox: &Sandbox, name: &str, script: &str) {
    let path = sandbox
        .write(format!("bin/docker-credential-{name}"), format!("#!/bin/sh\nread -r server\n{script}\n"));
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn dockers_and_podmans_files_are_read() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::guarded(Guard::Basic));
    let host = &registry.host;
    let none = push(&sandbox, host, &[]).exits(1);
    none.says(&format!("{host} wants a login")).says(&format!("docker login {host}"));
    for (file, key, variables) in [
        ("home/.docker/config.json", host.clone(), &[][..]),
        ("elsewhere/config.json", format!("https://{host}/v2/"), &[("DOCKER_CONFIG", "elsewhere")]),
        ("run/containers/auth.json", host.clone(), &[("XDG_RUNTIME_DIR", "run")]),
        ("home/.config/containers/auth.json", format!("{host}/team"), &[]),
        ("mine.json", host.clone(), &[("REGISTRY_AUTH_FILE", "mine.json")]),
    ] {
        let logins =
            json!({"auths": {key: {"auth": encoded_login()}, format!("{host}/other"): {"auth": "YTpi"}}});
        let path = sandbox.write(file, format!("\u{feff}{logins:#}\n").replace('\n', "\r\n"));
        push(&sandbox, host, variables).exits(0);
        std::fs::remove_file(path).unwrap();
    }
    sandbox.write("home/.docker/config.json", format!("{{\"auths\": \"{REGISTRY_PASSWORD}"));
    push(&sandbox, host, &[]).exits(1).says("config.json is not a valid JSON file");
}

#[test]
fn helpers_give_passwords_and_identity_tokens() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::guarded(TOKENS));
    let host = &registry.host;
    let answer = |user| {
        format!(
            "[ \"$server\" = {host} ] && echo '{}'",
            json!({"Username": user, "Secret": REGISTRY_PASSWORD})
        )
    };
    install_helper(&sandbox, "password", &answer(REGISTRY_USER));
    install_helper(&sandbox, "token", &answer("<token>"));
    install_helper(&sandbox, "broken", &format!("echo {REGISTRY_PASSWORD}; exit 1"));
    let with = |config: serde_json::Value| {
        sandbox.write("home/.docker/config.json", config.to_string());
        push(&sandbox, host, &[])
    };
    with(json!({"credsStore": "broken"})).exits(1).says("docker-credential-broken failed");
    with(json!({"credsStore": "absent"})).exits(1).says("is not on PATH");
    with(json!({"credsStore": "broken", "credHelpers": {host: "token"}})).exits(0);
    assert!(registry.take_calls().iter().any(|call| call.is("POST", "/token")));
    registry.storage().blobs.clear();
    with(json!({"credsStore": "password", "auths": {host: {}}})).exits(0);
}

#[test]
fn the_environments_login_goes_only_to_its_registry() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::guarded(Guard::Basic));
    let host = &registry.host;
    push(&sandbox, host, &login_variables("localhost:1")).exits(1).says("none was found");
    push(&sandbox, host, &login_variables("")).exits(1).says("but not CUDAIMG_REGISTRY;");
    assert!(registry.take_calls().iter().all(|call| call.header("authorization").is_empty()));
    push(&sandbox, host, &login_variables(&format!("https://{host}/team"))).exits(0);
}

#[test]
fn refused_credentials_name_the_registry_their_source_and_the_remedy() {
    let sandbox = Sandbox::with_wheels();
    for guard in [Guard::Basic, TOKENS] {
        let registry = Registry::guarded(guard);
        let host = &registry.host;
        let mut variables = login_variables(host);
        variables[2].1 = "wrong-password";
        let refused = push(&sandbox, host, &variables).exits(1);
        refused
            .says(&format!("{host} refused the credentials from CUDAIMG_REGISTRY_PASSWORD"))
            .says("docker login");
    }
}

#[test]
fn a_registry_that_repeats_a_secret_is_not_quoted() {
    let sandbox = Sandbox::with_wheels();
    for (guard, status) in [(Guard::Basic, 400), (TOKENS, 401), (TOKENS, 403)] {
        let registry = Registry::guarded(guard);
        registry.on_call(move |call| {
            let echo = format!("bad {} or {REGISTRY_PASSWORD}", call.header("authorization"));
            call.is("POST", "").then(|| Mishap::Reply(Reply::error(status, "DENIED", &echo)))
        });
        push(&sandbox, &registry.host, &login_variables(&registry.host)).exits(1).says("DENIED: bad B");
    }
}

#[test]
fn credentials_follow_neither_a_redirect_nor_an_upload_to_another_host() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::guarded(Guard::Basic));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let calls = seen.clone();
    let other = serve_http(move |call, _| {
        calls.lock().unwrap().push(call.clone());
        let challenge = format!("Bearer realm=\"http://{}/token\"", call.header("host"));
        Some(if call.method == "HEAD" {
            Reply::new(404)
        } else {
            Reply::new(401).header("WWW-Authenticate", challenge)
        })
    });
    registry.on_call(move |call| {
        let status =
            [("HEAD", 307), ("POST", 202)].into_iter().find(|(method, _)| call.is(method, "/blobs/"))?.1;
        Some(Mishap::Reply(Reply::new(status).header("Location", format!("http://{other}/storage"))))
    });
    push(&sandbox, &registry.host, &login_variables(&registry.host)).exits(1).says("HTTP 401");
    let seen = seen.lock().unwrap();
    assert!(["HEAD", "PATCH"].iter().all(|method| seen.iter().any(|call| call.method == *method)));
    assert!(seen.iter().all(|call| call.header("authorization").is_empty() && call.path() == "/storage"));
}

#[test]
fn beyond_loopback_plain_http_needs_its_flag() {
    // The registry also plays the proxy, so that a name that is not loopback's leads to it.
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    let proxy = format!("http://{}", registry.host);
    push(&sandbox, "registry.test", &[("ALL_PROXY", &proxy)]).exits(1);
    let calls = registry.take_calls();
    assert!(!calls.is_empty() && calls.iter().all(|call| call.method == "CONNECT"));
    push(&sandbox, "registry.test", &[("ALL_PROXY", &proxy), ("CUDAIMG_PLAIN_HTTP", "a.test,registry.test")])
        .exits(0);
    assert!(registry.tagged("team/cuda", "1").is_some());
}

#[test]
fn a_login_goes_without_tls_only_to_a_token_service_that_was_allowed() {
    // The registry also plays the proxy, and so the token service.
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::guarded(TOKENS));
    registry.on_call(|call| {
        let challenge = Reply::new(401)
            .header("WWW-Authenticate", r#"Bearer realm="http://auth.test/token",service="tests""#);
        (call.path() == "/v2/").then_some(Mishap::Reply(challenge))
    });
    let proxy = format!("http://{}", registry.host);
    let mut variables = login_variables(&registry.host).to_vec();
    variables.push(("ALL_PROXY", &proxy));
    push(&sandbox, &registry.host, &variables).exits(1).says("give --plain-http auth.test");
    assert!(registry.take_calls().iter().all(|call| call.header("authorization").is_empty()));
    variables.push(("CUDAIMG_PLAIN_HTTP", "auth.test"));
    push(&sandbox, &registry.host, &variables).exits(0);
}

#[test]
fn the_password_of_an_apt_source_is_no_argument() {
    let sandbox = Sandbox::with_system("flavor = 'base'", &[]);
    let bash = deb::Deb::new("bash", "1").file_name();
    std::fs::rename(sandbox.path("mirror").join(bash), sandbox.path("bash.deb")).unwrap();
    let helper = r#"echo "$@" >arguments; /bin/cp "${3#*=}" login; /bin/cp bash.deb "$6""#;
    for (name, script) in
        [("apt-get", "echo tiny http://me:s%40fe@127.0.0.1:1/debian/"), ("apt-helper", helper)]
    {
        let path = sandbox.write(format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    sandbox.ok(&BUILD_ON_SYSTEM.replace("--offline", ""));
    assert!(sandbox.read("arguments").contains("download-file http://127.0.0.1:1/debian/"));
    assert_eq!(sandbox.read("login"), "machine http://127.0.0.1:1 login me password s@fe\n");
}

#[test]
fn a_file_that_is_no_certificate_is_named() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    sandbox.write("ca.der", [0x30, 0x82, 1, 2]);
    push(&sandbox, &registry.host, &[("CUDAIMG_REGISTRY_CA", "ca.der")])
        .exits(1)
        .says("ca.der holds no PEM certificate");
}
