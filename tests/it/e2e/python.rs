//! `[python]` with the real uv, pip and interpreter.

use std::os::unix::fs::PermissionsExt;

use itertools::Itertools;

use super::{cudaimg, tool};
use crate::support::file_server::FileServer;
use crate::support::python::*;
use crate::support::*;

const LOCK: &str = "lock recipe.toml --lock fixture.lock";

/// An index on loopback, with its files in a folder that `--mirror` does not name.
fn index(sandbox: &Sandbox, wheels: &[Wheel]) -> FileServer {
    for wheel in wheels {
        sandbox.write(format!("index/files/{}", wheel.file_name()), wheel.bytes());
    }
    for (name, wheels) in wheels.iter().into_group_map_by(|wheel| &wheel.name) {
        let link = |it: &&Wheel| {
            format!("<a href='/files/{0}#sha256={1}'>{0}</a>", it.file_name(), sha256(it.bytes()))
        };
        sandbox.write(
            format!("index/pages/{name}"),
            format!("<!DOCTYPE html>{}", wheels.iter().map(link).join("")),
        );
    }
    let pages = sandbox.path("index/pages");
    FileServer::faulty(sandbox.path("index"), move |call, _, reply| {
        let page = call
            .path()
            .strip_prefix("/simple/")
            .map(|name| std::fs::read(pages.join(name.trim_matches('/'))));
        Some(
            page.and_then(Result::ok)
                .map_or(reply, |page| Reply::new(200).header("content-type", "text/html").body(page)),
        )
    })
}

/// Puts one client alone on the sandbox's PATH.
fn provide(sandbox: &Sandbox, client: &str) {
    let real = tool(&format!("sh -c 'command -v {client}'")).stdout;
    let python = tool("python3 -c 'import sys; print(sys.executable)'").stdout;
    let start =
        if client == "pip" { format!("{python} -m pip") } else { format!("env UV_PYTHON={python} {real}") };
    let script = sandbox
        .write(format!("bin/{client}"), format!("#!/bin/sh\nPATH=/usr/bin:/bin exec {start} \"$@\"\n"));
    std::fs::set_permissions(script, PermissionsExt::from_mode(0o755)).unwrap();
}

fn resolves_from_another_index(client: &str) {
    let sandbox = Sandbox::with_python("flavor = 'base'", "requirements = 'requirements.txt'");
    // Where this machine has another Python, a client that judged markers for itself would go wrong.
    let needs = "Provides-Extra: gpu\nRequires-Dist: nvidia-cublas; extra == 'gpu'\n\
        Requires-Dist: only-there; python_full_version == '3.11.2'\n\
        Requires-Dist: not-there; python_full_version != '3.11.2'";
    let model = Wheel::module("model", "1").says(needs).tags("cp311-cp311-manylinux_2_28_x86_64");
    let cublas =
        |version| Wheel::of_nvidia("cublas", version, "lib/libcublas.so.13").file("version", version);
    let mut wheels = vec![model.clone(), cublas("1"), cublas("99"), Wheel::module("only-there", "1")];
    wheels.extend([Wheel::module("not-there", "1"), Wheel::module("held", "1"), Wheel::module("held", "2")]);
    wheels.push(Wheel::module("foreign", "1").tags("cp311-cp311-win_amd64"));
    let server = index(&sandbox, &wheels);
    provide(&sandbox, client);
    // The toolkit prefers this version, but the mirror has other bytes under its name.
    std::fs::remove_file(sandbox.path(wheel_file("cublas"))).unwrap();

    let first = format!("--index-url {}/simple\n", server.url);
    let hash = sha256(model.bytes());
    let text = format!(
        "\u{feff}{first}-r more/base.txt\nModel[gpu]==1 \\\n  --hash=sha256:{hash}  # ours\nx; os_name == 'nt'\n"
    );
    sandbox.write("requirements.txt", text.replace('\n', "\r\n"));
    let utf16 =
        "\u{feff}-c limits.txt\nheld\n./own-1-py3-none-any.whl\n".encode_utf16().flat_map(u16::to_le_bytes);
    sandbox.write("more/base.txt", utf16.collect_vec());
    sandbox.write("more/limits.txt", "held<2\n");
    sandbox.write("more/own-1-py3-none-any.whl", Wheel::module("own", "1").bytes());
    let pinned = |options: &str| {
        let changes = sandbox.ok(&format!("{LOCK} --json {options}")).json()["changes"].clone();
        let added = changes
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["table"] == "python" && it["name"] != "?python");
        added.map(|it| format!("{}={}", it["name"], it["to"]["version"]).replace('"', "")).join(" ")
    };
    assert_eq!(pinned(""), "held=1 model=1 nvidia-cublas=1 only-there=1 own=1");
    assert!(!sandbox.read("fixture.lock").contains("127.0.0.1"));
    sandbox.ok("build recipe.toml --lock fixture.lock --mirror mirror --cache-dir empty -o out");
    assert!(BuiltImage::read(sandbox.path("out")).open(&format!("{SITE_PACKAGES}/only_there.py")).is_some());

    sandbox.write("more/own-1-py3-none-any.whl", Wheel::module("own", "1").file("more.py", "").bytes());
    sandbox.fails(&format!("{LOCK} --check")).says("these Python packages");

    sandbox.write("requirements.txt", format!("{first}held\n"));
    assert_eq!(pinned(""), "held=1");

    sandbox.write("requirements.txt", format!("{first}held==2 --hash=sha256:{hash}\n"));
    sandbox.fails(LOCK).says("held-2-py3-none-any.whl").says("not among the hashes");
    sandbox.write("requirements.txt", format!("{first}foreign\n"));
    sandbox.fails(LOCK).says("foreign").says("no set of wheels for Python 3.11").says("pip wheel");
}

#[test]
#[ignore = "needs uv"]
fn uv_resolves_and_locates_wheels_on_another_index() {
    resolves_from_another_index("uv");
}

#[test]
#[ignore = "needs pip"]
fn pip_resolves_and_downloads_wheels_from_another_index() {
    resolves_from_another_index("pip");
}

#[test]
#[ignore = "needs user namespaces, and the real wheels and packages"]
fn the_cupy_example_imports_and_has_the_same_bytecode_on_one_core() {
    let (sandbox, example) =
        (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/cupy/recipe.toml"));
    let ok = |command: &str, options: &str| {
        run(cudaimg(&format!("{command} {example} --locked {options}")).current_dir(sandbox.path("")))
            .exits(0)
    };
    ok("fetch", "-o mirror");
    let digest = ok("build", "").stdout;
    let program = env!("CARGO_BIN_EXE_cudaimg");
    let (mirror, cache) = (sandbox.path("mirror"), sandbox.path("cache"));
    let anew =
        format!("build {example} --offline --mirror {} --cache-dir {}", mirror.display(), cache.display());
    assert_eq!(tool(&format!("taskset -c 0 {program} {anew}")).stdout, digest);

    let report = ok("test", "--runner sandbox --gpus none --samples cupy,jax --compile-only --json").json();
    let outcome = |list: &str, name: &str| {
        report[list].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["outcome"].clone()
    };
    assert_eq!(outcome("checks", "import cupy"), "passed");
    assert_eq!([outcome("samples", "cupy"), outcome("samples", "jax")], ["compiled", "skipped"]);

    let script = "pip check && python -v -c 'import cupy; print(cupy.cuda.nvrtc.getVersion())' 2>&1";
    let ran = ok("run", &format!("--runner sandbox --gpus none -- sh -c {script:?}"));
    ran.says("No broken requirements")
        .says("(13, 0)")
        .says("cupy/__pycache__/__init__.cpython-311.pyc matches");
}
