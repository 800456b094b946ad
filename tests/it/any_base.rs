//! Images as bases: what they have is read from them, and what they lack is added or said.

use crate::support::archive::{Archive, tool};
use crate::support::file_server::FileServer;
use crate::support::foreign::Editable;
use crate::support::*;

const BUILD: &str = "build recipe.toml --lock fixture.lock --mirror mirror --platform linux/amd64";
const STATUS: &str = "var/lib/dpkg/status=Package: libc6\nStatus: install ok installed\nVersion: 1\n";

/// A base with these more files, whose archive has gcc 13 by default, and 11 and 12 beside it.
fn on_debian(recipe: &str, files: &[&str]) -> (Sandbox, FileServer) {
    let sandbox = Sandbox::with_wheels();
    let versioned = |major| tool(&format!("g++-{major}"), "1").file(&format!("usr/bin/gcc-{major}"), "");
    let packages =
        [tool("g++", "4:13.2.0-7"), versioned(11), versioned(12), tool("make", "4"), tool("git", "2")];
    let archive = Archive::new(&sandbox);
    archive.publish("some", &packages);
    archive.publish("some-security", &[tool("git", "3")]);
    let server = FileServer::start(sandbox.path("archive"));
    let key = std::fs::read_to_string(sandbox.path("archive.asc")).unwrap();
    let sources = format!("etc/apt/sources.list=deb {0} some main\ndeb {0} some-security main\n", server.url);
    let key = format!("etc/apt/trusted.gpg.d/some.asc={key}");
    Editable::create(&sandbox.path("base"), &[&[&[STATUS, &sources, &key], files].concat()]);
    sandbox.write(
        "recipe.toml",
        format!("extends = 'current'\nbase = 'oci:base'\ncomponents = ['nvcc']\n{recipe}"),
    );
    (sandbox, server)
}

fn built(sandbox: &Sandbox) -> BuiltImage {
    sandbox.ok(&format!("{BUILD} -o out"));
    BuiltImage::read(sandbox.path("out"))
}

#[test]
fn packages_come_from_the_archive_that_the_image_names() {
    let (sandbox, _server) = on_debian("packages = ['git']", &[]);
    sandbox.fails(BUILD).says("cudaimg lock");
    sandbox.ok("lock recipe.toml --lock fixture.lock --platform linux/amd64");
    let image = built(&sandbox);
    assert_eq!([image.text("usr/bin/git"), image.text("usr/bin/g++")], ["3", "4:13.2.0-7"]);
    assert_eq!(image.text("var/lib/dpkg/status").matches("install ok installed").count(), 4);
    sandbox
        .ok("verify oci:out --recipe recipe.toml --lock fixture.lock --mirror mirror --offline")
        .says("verified: ");
}

#[test]
fn an_archive_that_the_image_does_not_trust_is_refused() {
    let (sandbox, _server) = on_debian("", &[]);
    Archive::new(&sandbox).publish("some", &[tool("g++", "1"), tool("make", "1")]);
    sandbox.fails(BUILD).says("no valid signature");
}

#[test]
fn devel_gets_the_newest_compiler_that_nvcc_accepts() {
    let (sandbox, _server) = on_debian("host.gcc_max = '12'", &["usr/bin/g++-13=", "usr/bin/g++ -> g++-13"]);
    let image = built(&sandbox);
    assert_eq!(image.files["usr/local/cuda-13.5/bin/g++"], Item::Symlink("/usr/bin/g++-12".into()));
    assert_eq!(image.files["usr/bin/g++"], Item::Symlink("g++-13".into()));

    let (sandbox, _server) = on_debian("host.gcc_max = '10'", &[]);
    sandbox.ok(BUILD).says("needs gcc 10 or older, and the base's archive has none");
}

#[test]
fn a_base_with_a_compiler_needs_no_archive() {
    let (sandbox, server) = on_debian("", &["usr/bin/g++-13=", "usr/bin/g++ -> g++-13", "usr/bin/make="]);
    let ran = sandbox.ok(&format!("{BUILD} --locked"));
    assert!(server.take_ranges().is_empty() && !ran.stderr.contains("g++"), "{}", ran.stderr);
}

#[test]
fn a_lock_or_mirror_with_no_compiler_gives_no_other_image() {
    let (sandbox, _server) = on_debian("", &[]);
    for option in ["--locked", "--offline"] {
        sandbox.fails(&format!("{BUILD} {option}")).says("g++-16, make");
    }
}

#[test]
fn a_base_with_no_dpkg_says_what_is_missing() {
    let sandbox = Sandbox::with_wheels();
    Editable::create(&sandbox.path("base"), &[&["etc/os-release=PRETTY_NAME=\"Other 9\"\n"]]);
    let recipe = "extends = 'current'\nbase = 'oci:base'\ncomponents = ['nvcc']\n";
    sandbox.write("recipe.toml", recipe);
    sandbox.ok(BUILD).says("the base image (Other 9) has no dpkg, so the image lacks g++ up to 16, make");
    sandbox
        .ok(&format!("{BUILD} --flavor runtime --components cudart --with gl"))
        .says("lacks freeglut3-dev");
    sandbox.write("recipe.toml", format!("{recipe}packages = ['git']"));
    for command in [format!("{BUILD} -o out"), "lock recipe.toml --lock fixture.lock".into()] {
        sandbox.fails(&command).says("has no dpkg, so `packages` cannot be added");
    }
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_bad_pair_is_named_before_the_toolkit_is_downloaded() {
    let sandbox = Sandbox::new();
    let offline =
        |arguments: &str| sandbox.fails(&format!("build {arguments} --offline --platform linux/amd64"));
    offline("12.9 --base debian13").says("glibc 2.41, and need 2.40 or older");
    offline("11.8 --base debian12").says("needs gcc 11 or older, and the base has gcc 12.2");
    offline("11.5 --base debian12-gcc11").says("needs gcc 10 or older");
    for harmless in ["12.9 --base debian13 --flavor runtime", "13.2 --base debian13"] {
        assert!(!offline(harmless).says("--offline").stderr.contains("warning"), "{harmless}");
    }
    Editable::create(
        &sandbox.path("base"),
        &[&["usr/bin/g++=", "usr/libexec/gcc/x86_64-other-linux/15/cc1plus="]],
    );
    offline("12.9 --base oci:base").says("needs gcc 14 or older, and the base has gcc 15");
}

#[test]
fn what_changes_nothing_on_a_base_is_said() {
    let sandbox = Sandbox::with_wheels();
    sandbox.ok(&format!("build current {FIXTURE} --with gl")).says("`gl` adds nothing");
    sandbox.write("recipe.toml", "extends = 'current'\nsecurity_updates = true");
    sandbox.ok(&format!("build recipe.toml {FIXTURE}")).says("`security_updates` changes nothing");
}

/// The mirror folder stands in for the official image and its archive, and has the image's own keys.
#[test]
fn ubuntu_is_a_shipped_name_whose_packages_are_pinned_on_first_use() {
    for (name, suite) in [("22.04", "jammy"), ("24.04", "noble")] {
        let sandbox = Sandbox::with_wheels();
        let archive = Archive::new(&sandbox);
        let packages = ["ca-certificates", "libgomp1", "make"].map(|name| tool(name, "1"));
        archive.publish(suite, &packages);
        archive.publish(&format!("{suite}-updates"), &[tool("g++", "4:11.2.0-1ubuntu1")]);
        archive.publish(&format!("{suite}-security"), &[]);
        let key = std::fs::read_to_string(sandbox.path("archive.asc")).unwrap();
        let key = format!("usr/share/keyrings/ubuntu-archive-keyring.gpg={key}");
        Editable::create(&sandbox.path("mirror/images"), &[&[STATUS, &key]]);
        let index: serde_json::Value =
            serde_json::from_slice(&std::fs::read(sandbox.path("mirror/images/index.json")).unwrap())
                .unwrap();
        let lock = std::fs::read_to_string(sandbox.path("fixture.lock")).unwrap();
        sandbox.write(
            "fixture.lock",
            format!("{lock}[images]\n'ubuntu:{name}' = {}\n", index["manifests"][0]["digest"]),
        );
        sandbox.write("recipe.toml", format!("extends = ['current', 'bases/ubuntu{name}']\nbases.'ubuntu{name}'.archive.sections = ['main']"));
        sandbox
            .ok(&format!("{BUILD} --mirror archive --offline -o out"))
            .says("First use: recorded the packages");
        assert_eq!(BuiltImage::read(sandbox.path("out")).text("usr/bin/g++"), "4:11.2.0-1ubuntu1");
    }
}
