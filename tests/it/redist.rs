//! `--source redist`: NVIDIA's archive for each component, pinned from its manifest.

use serde_json::json;

use crate::support::file_server::FileServer;
use crate::support::redist::{MANIFEST, REDIST, archive_file};
use crate::support::*;

const USER_LOCK: &str = "home/.local/share/cudaimg/pins.lock";

#[test]
fn a_later_release_is_pinned_from_its_manifest_and_only_what_is_selected_is_downloaded() {
    let sandbox = Sandbox::with_redist();
    let server = FileServer::start(sandbox.path("archives"));
    let recipe =
        format!("extends = 'current'\nsource = 'redist'\nbase = 'scratch'\nredist.url = '{}'", server.url);
    sandbox.write("recipe.toml", recipe);
    let build = "build recipe.toml --components gdb --platform linux/amd64";
    sandbox.fails(&format!("{build} --locked")).says("--locked");
    let first = sandbox.ok(&format!("{build} -o out")).says("from NVIDIA's manifest").says(USER_LOCK);
    assert_eq!(server.take_ranges().len(), 3, "the manifest, cuda-gdb and the sanitizer");
    assert!(BuiltImage::read(sandbox.path("out")).open("usr/local/cuda/bin/cuda-gdb").is_some());
    assert!(!std::fs::read_to_string(sandbox.path(USER_LOCK)).unwrap().contains("nvidia_driver"));

    sandbox.ok("verify oci:out --mirror archives --offline --cache-dir other").says("verified: ");
    sandbox.ok("sbom oci:out").says("pkg:generic/nvidia/cuda_gdb@1");
    sandbox.ok("fetch recipe.toml --components gdb --platform linux/amd64 -o site");
    std::fs::remove_file(sandbox.path(USER_LOCK)).unwrap();
    let offline = format!("{build} --offline --mirror site --lock site/pins.lock --cache-dir empty");
    assert_eq!(sandbox.ok(&offline).stdout, first.stdout);
}

#[test]
fn lock_pins_every_archive_without_downloading_one() {
    let sandbox = Sandbox::with_redist();
    let manifest = std::fs::read(sandbox.path(MANIFEST)).unwrap();
    sandbox.write("only/redistrib_13.5.0.json", ["\u{feff}".as_bytes(), &manifest, b"\r\n"].concat());
    sandbox.ok("lock current --source redist --base scratch --lock my.lock --mirror only --offline");
    sandbox.ok(&format!("build current {REDIST} --lock my.lock --locked"));
}

#[test]
fn a_wrong_manifest_is_named_and_pins_nothing() {
    let entry = |field: &str, value: &str| {
        let mut archive = json!({ "relative_path": "a.tar.xz", "sha256": "0".repeat(64), "size": "1" });
        archive[field] = value.into();
        json!({ "version": "1", "linux-x86_64": archive })
    };
    for (field, value, cause) in [
        ("release_label", json!("13.4.3"), "manifest of \"cuda\" \"13.4.3\", not of CUDA 13.5.0"),
        ("release_product", json!("cudnn"), "manifest of \"cudnn\""),
        ("libcublas", entry("relative_path", "../../x"), "its entry libcublas is malformed"),
        ("libcublas", entry("sha256", "none"), "its entry libcublas is malformed"),
        ("libcublas", entry("size", "large"), "it has no size"),
    ] {
        let sandbox = Sandbox::with_redist();
        sandbox.edit_manifest(|manifest| manifest[field] = value);
        sandbox.fails(&format!("build current {REDIST} -o out")).says(cause);
        assert!(!sandbox.path(USER_LOCK).exists() && !sandbox.path("out").exists());
    }
    let sandbox = Sandbox::with_redist();
    sandbox
        .fails(&format!("build current {REDIST} --platform linux/arm64"))
        .says("no archive of the toolkit for linux/arm64");
    sandbox.write(MANIFEST, "<html>");
    sandbox.fails(&format!("build current {REDIST}")).says("not one of NVIDIA's manifests");
    std::fs::remove_file(sandbox.path(MANIFEST)).unwrap();
    sandbox.fails(&format!("build current {REDIST}")).says("pins for the archives of 13.5.0");
}

#[test]
fn a_damaged_or_truncated_archive_is_named_and_leaves_no_output() {
    let file = format!("archives/{}", archive_file("libcublas"));
    let good = std::fs::read(Sandbox::with_redist().path(&file)).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for (bytes, is_pinned, cause) in [
        (&good[..good.len() - 9], false, "bytes"),
        (&flipped[..], false, "SHA-256"),
        (&good[..good.len() - 9], true, "cannot unpack"),
        (&flipped[..], true, "cannot unpack"),
    ] {
        let sandbox = Sandbox::with_redist();
        sandbox.write(&file, bytes);
        if is_pinned {
            sandbox.replace_archive("libcublas", bytes);
        }
        sandbox.fails(&format!("build current {REDIST} -o out")).says("libcublas-linux-x86_64").says(cause);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn what_a_source_lacks_is_said_with_the_source_that_has_it() {
    let sandbox = Sandbox::with_redist();
    let whole = sandbox.ok(&format!("build current {FIXTURE}"));
    whole.says("wheels have no static maths libraries").says("--source redist");
    sandbox.ok("list current").says("wheels have no static maths libraries");
    for (part, program) in [("gdb", "cuda-gdb"), ("cuxxfilt", "cu++filt"), ("NVPrune", "nvprune")] {
        let ran = sandbox.ok(&format!("build current {FIXTURE} --components {part}"));
        ran.says(&format!("warning: the image has no {program}")).says("--source redist");
    }
    let ran = sandbox.ok(&format!("build current {REDIST} --components gdb,cuxxfilt"));
    assert!(!ran.stderr.contains("the image has no"), "{}", ran.stderr);
    sandbox
        .ok(&format!("build current {REDIST} --components memcheck"))
        .says("the image has no cuda-memcheck");
    sandbox.fails(&format!("build current {REDIST} --components samples")).says("--source runfile");
    sandbox.fails(&format!("build current {FIXTURE} --components profilers")).says("--source redist");
    sandbox
        .fails("build 12.8 --source wheels")
        .says("no nvcc")
        .says("--flavor runtime")
        .says("--source redist");
    sandbox.fails("build 11.3 --source redist").says("CUDA 11.3 has no redist");
}

#[test]
fn init_writes_the_best_source() {
    let sandbox = Sandbox::new();
    for (version, source) in [("11.3", "runfile"), ("11.4", "redist"), ("12.8", "redist"), ("13.2", "wheels")]
    {
        sandbox.ok(&format!("init {version}.toml --extends {version}"));
        let text = std::fs::read_to_string(sandbox.path(format!("{version}.toml"))).unwrap();
        assert!(text.contains(&format!("\nsource = \"{source}\"")), "{text}");
    }
}
