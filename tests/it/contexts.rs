//! Docker's contexts, laid out as `docker context create` does.

use std::process::Command;

use serde_json::json;

use crate::support::{Ran, Reply, Sandbox, run, serve_http, sha256};

const FOLDER: &str = "home/.docker";

/// The address of an engine that tells this version.
fn engine(version: &'static str) -> String {
    let host = serve_http(move |_, _| {
        let body = json!({ "Version": version, "ApiVersion": "1.44" }).to_string();
        Some(Reply::new(200).header("Content-Type", "application/json").body(body))
    });
    format!("tcp://{host}")
}

fn create(sandbox: &Sandbox, folder: &str, name: &str, address: &str) {
    let endpoint = json!({ "Host": address, "SkipTLSVerify": name == "unverified" });
    let meta = json!({ "Name": name, "Metadata": {}, "Endpoints": { "docker": endpoint } });
    sandbox.write(format!("{folder}/contexts/meta/{}/meta.json", sha256(name)), meta.to_string());
    sandbox
        .write(format!("{folder}/config.json"), format!("\u{feff}{}\r\n", json!({ "currentContext": name })));
}

fn with(mut command: Command, variables: &[(&str, &str)]) -> Ran {
    run(command.env_remove("DOCKER_HOST").envs(variables.iter().copied()))
}

#[test]
fn the_engine_is_chosen_as_docker_chooses_it() {
    let (sandbox, named) = (Sandbox::new(), engine("4.0"));
    create(&sandbox, FOLDER, "colima", &engine("1.0"));
    create(&sandbox, FOLDER, "desktop-linux", &engine("2.0"));
    create(&sandbox, "elsewhere", "rootless", &engine("3.0"));
    for (variables, version) in [
        (&[][..], "2.0"),
        (&[("DOCKER_HOST", ""), ("DOCKER_CONTEXT", ""), ("DOCKER_TLS_VERIFY", "1")], "2.0"),
        (&[("DOCKER_CONTEXT", "colima")], "1.0"),
        (&[("DOCKER_CONFIG", "elsewhere")], "3.0"),
        (&[("DOCKER_CONTEXT", "colima"), ("DOCKER_HOST", &named)], "4.0"),
        (&[("CONTAINER_HOST", &named)], "4.0"),
    ] {
        with(sandbox.command("doctor"), variables).says(&format!("Docker {version} answers"));
    }
}

#[test]
fn a_context_that_cannot_be_used_is_named_and_no_other_engine_is_taken() {
    let sandbox = Sandbox::new();
    for name in ["secure", "unverified", "damaged"] {
        create(&sandbox, FOLDER, name, "tcp://127.0.0.1:1");
    }
    create(&sandbox, FOLDER, "remote", "ssh://someone@127.0.0.1:1");
    create(&sandbox, FOLDER, "stopped", &format!("unix://{}", sandbox.path("no.sock").display()));
    sandbox.write(format!("{FOLDER}/contexts/tls/{}/docker/ca.pem", sha256("secure")), "");
    sandbox.write(format!("{FOLDER}/contexts/meta/{}/meta.json", sha256("damaged")), "{");
    for (name, cause) in [
        ("secure", "without TLS"),
        ("unverified", "without TLS"),
        ("remote", "ssh -L"),
        ("stopped", "nothing listens there"),
        ("damaged", "meta.json is damaged"),
        ("../absent", "has no such context"),
    ] {
        let ran = with(sandbox.command("build current --load"), &[("DOCKER_CONTEXT", name)]).exits(3);
        ran.says(&format!("context `{name}`")).says(cause).says("DOCKER_CONTEXT=default");
    }
}
