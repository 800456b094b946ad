//! `--app`: images of one program and what it loads.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::deb::Deb;
use crate::support::*;

const TOOLKIT: &str = "usr/local/cuda-13.5/targets/x86_64-linux/lib";
const SYSTEM: &str = "usr/lib/x86_64-linux-gnu";

/// A toolkit whose cuBLAS and NVRTC are ELF files that need what the real ones need.
fn sandbox(recipe: &str) -> Sandbox {
    let sandbox = Sandbox::with_wheels();
    let library = |name, needs| (format!("nvidia/cu13/lib/{name}"), Elf::library(name).needs(needs).bytes());
    let licence = ("x.dist-info/licenses/License.txt".to_owned(), b"terms".to_vec());
    let cublas = [
        library("libcublas.so.13", "libcublasLt.so.13"),
        library("libcublasLt.so.13", "libc.so.6"),
        library("libnvblas.so.13", "libcublas.so.13"),
        licence,
    ];
    sandbox.replace_wheel("cublas", zip_of(cublas));
    let nvrtc = [library("libnvrtc.so.13", ""), library("libnvrtc-builtins.so.13.5", "")];
    sandbox.replace_wheel("cuda-nvrtc", zip_of(nvrtc));
    sandbox.and_system(recipe, &[library_package("libextra", "libextra.so.1", "libz.so.1")])
}

fn with_program(needs: &str) -> Sandbox {
    let sandbox = sandbox("");
    sandbox.write("serve", Elf::program().needs(needs).bytes());
    sandbox
}

fn elf_files(image: &BuiltImage) -> Vec<&str> {
    let is_elf = |item: &Item| matches!(item, Item::File { content, .. } if content.starts_with(b"\x7fELF"));
    image.files.iter().filter(|(_, item)| is_elf(item)).map(|(path, _)| path.as_str()).collect()
}

fn build(app: &str) -> String {
    format!("{BUILD_ON_SYSTEM} --app {app}")
}

#[test]
fn a_program_gets_its_libraries_a_user_and_no_shell() {
    let sandbox = Sandbox::with_system("", &[]);
    sandbox.write("serve", Elf::program().needs("libc.so.6").bytes());
    let image = sandbox.build_on_system("--app serve");
    let system = ["ld-linux-x86-64.so.2", "libc.so.6.0", "libdl.so.2"].map(|name| format!("{SYSTEM}/{name}"));
    assert_eq!(elf_files(&image), [&["app/serve".to_owned()][..], &system].concat());
    assert!(matches!(image.files["app/serve"], Item::File { mode: 0o755, .. }));
    for link in ["lib", "lib64", "usr/lib64/ld-linux-x86-64.so.2", &format!("{SYSTEM}/libc.so.6")] {
        assert!(matches!(image.files[link], Item::Symlink(_)), "{link}");
    }
    let config = &image.config["config"];
    assert_eq!((&config["Entrypoint"], &config["Cmd"]), (&json!(["/app/serve"]), &json!(null)));
    assert_eq!(config["User"], "65532:65532");
    assert!(image.text("etc/passwd").contains("nonroot:*:65532:65532::/home/nonroot:"));
    assert_eq!(image.env("NVIDIA_VISIBLE_DEVICES"), Some("all"));
    assert!(image.text("var/lib/dpkg/status.d/libc6").starts_with("Package: libc6\n"));
}

#[test]
fn each_file_has_a_reason_and_no_other_wheel_is_read() {
    let sandbox = with_program("libcublas.so.13 libextra.so.1 libcuda.so.1");
    std::fs::remove_file(sandbox.path(wheel_file("cufft"))).unwrap();
    sandbox.ok(&build("serve")).says("needed by libcublas.so.13").says("the host's driver: libcuda.so.1");

    let built = sandbox.ok(&build("serve --json")).json();
    let files = built[0]["platforms"][0]["app"]["files"].as_array().unwrap();
    let why =
        |path: &str| files.iter().find(|file| file["path"] == format!("/{path}")).map(|file| &file["why"]);
    for (folder, name, reason) in [
        (TOOLKIT, "libcublas.so.13", "needed by serve"),
        (TOOLKIT, "libcublasLt.so.13", "needed by libcublas.so.13"),
        (TOOLKIT, "libnvrtc.so.13", "opened at run time by libcublasLt.so.13"),
        (TOOLKIT, "libnvrtc-builtins.so.13.5", "opened at run time by libnvrtc.so.13"),
        (SYSTEM, "libz.so.1.0", "needed by libextra.so.1"),
        (SYSTEM, "libdl.so.2", "needed by the host's driver"),
        ("usr/share/doc/zlib1g", "copyright", "licence"),
        ("usr/local/cuda-13.5/licenses/nvidia-cublas", "License.txt", "licence"),
    ] {
        assert_eq!(why(&format!("{folder}/{name}")), Some(&json!(reason)), "{name}");
    }
    let image = BuiltImage::read(sandbox.path("out"));
    assert!(elf_files(&image).into_iter().all(|path| why(path).is_some() && !path.contains("nvblas")));
}

#[test]
fn a_named_component_is_held_for_a_program_that_opens_it() {
    let image = with_program("").build_on_system("--app serve --with nvrtc");
    assert!(image.cached_libraries().contains(&"/usr/local/cuda-13.5/lib64/libnvrtc.so.13".into()));
}

#[test]
fn every_missing_library_is_named_with_what_needs_it() {
    let sandbox = with_program("libcublas.so.11 libpng16.so.16");
    let ran = sandbox.fails(&build("serve"));
    ran.says("libcublas.so.11, needed by /app/serve").says("libpng16.so.16, needed by /app/serve");
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_folder_is_held_whole_and_its_libraries_are_followed() {
    let sandbox = sandbox("");
    sandbox.write("dist/bin/serve", Elf::program().needs("libown.so.1").runpath("$ORIGIN/../lib").bytes());
    sandbox.write("dist/lib/libown.so.1.2", Elf::library("libown.so.1").needs("libz.so.1").bytes());
    symlink(sandbox.path("dist/lib/libown.so.1.2"), sandbox.path("dist/lib/libown.so.1")).unwrap();
    sandbox.write("dist/plugins/a.so", Elf::library("a.so").needs("libnvrtc.so.13 libgone.so.1").bytes());
    sandbox.write("dist/stubs/libcuda.so", Elf::library("libcuda.so.1").bytes());
    sandbox.write("dist/model.txt", "weights");
    sandbox.ok(&build("dist")).says("warning: not found: libgone.so.1, needed by /app/plugins/a.so");

    let image = BuiltImage::read(sandbox.path("out"));
    assert_eq!(image.config["config"]["Entrypoint"], json!(["/app/bin/serve"]));
    assert_eq!(image.text("app/model.txt"), "weights");
    assert_eq!(image.files["app/lib/libown.so.1"], Item::Symlink("libown.so.1.2".into()));
    for held in [format!("{SYSTEM}/libz.so.1.0"), format!("{TOOLKIT}/libnvrtc.so.13")] {
        assert!(image.files.contains_key(&held), "{held}");
    }
    assert!(!(image.cached_libraries().concat() + &image.text("etc/ld.so.conf")).contains("stubs"));
}

#[test]
fn an_rpath_comes_before_the_toolkit_and_a_runpath_after_it() {
    for (program, takes_the_toolkits) in
        [(Elf::program().rpath("$ORIGIN"), false), (Elf::program().runpath("$ORIGIN"), true)]
    {
        let sandbox = sandbox("");
        sandbox.write("dist/serve", program.needs("libcublas.so.13 libnvblas.so.13").bytes());
        sandbox.write("dist/libnvblas.so.13", Elf::library("libnvblas.so.13").bytes());
        let image = sandbox.build_on_system("--app dist");
        assert_eq!(image.files.contains_key(&format!("{TOOLKIT}/libnvblas.so.13")), takes_the_toolkits);
    }
}

#[test]
fn a_recipe_chooses_among_programs_and_adds_files() {
    let recipe = "entrypoint = ['/app/b', '-v']\nuser = '7'\nfiles = [{ from = 'b.conf', to = '/etc/' }]";
    let (undecided, decided) = (sandbox(""), sandbox(recipe));
    for sandbox in [&undecided, &decided] {
        sandbox.write("b.conf", "port = 1");
        sandbox.write("dist/a", Elf::program().bytes());
        sandbox.write("dist/b", Elf::program().bytes());
    }
    undecided.fails(&build("dist")).says("several programs (/app/a, /app/b)");
    let image = decided.build_on_system("--app dist");
    assert_eq!(image.config["config"]["Entrypoint"], json!(["/app/b", "-v"]));
    assert_eq!(image.config["config"]["User"], "7");
    assert_eq!(image.text("etc/b.conf"), "port = 1");
}

#[test]
fn a_changed_program_changes_one_layer() {
    let sandbox = with_program("libcublas.so.13");
    let first = sandbox.build_on_system("--app serve");
    assert_eq!(with_program("libcublas.so.13").build_on_system("--app serve").manifest, first.manifest);
    sandbox.write("serve", Elf::program().needs("libcublas.so.13 libc.so.6").bytes());
    let second = sandbox.build_on_system("--app serve");
    let pairs = first.layer_digests().into_iter().zip(second.layer_digests());
    assert_eq!(pairs.filter(|(old, new)| old != new).count(), 1);
}

#[test]
fn what_cannot_be_an_app_is_refused_with_the_cause() {
    let sandbox = sandbox("");
    sandbox.write("script", "#!/bin/sh\n");
    sandbox.write("library.so", Elf::library("library.so").bytes());
    sandbox.write("foreign", Elf::program().for_arm64().bytes());
    sandbox.write("cut", &Elf::program().needs("libz.so.1").bytes()[..240]);
    sandbox.write("bundle/serve", Elf::program().bytes());
    sandbox.write("bundle/libcuda.so.1", "the driver");
    for (app, cause) in [
        ("absent", "cannot read what --app names"),
        ("script", "takes a compiled Linux program"),
        ("library.so", "only libraries"),
        ("foreign", "compiled for linux/arm64, not linux/amd64"),
        ("cut", "cut short or damaged"),
        ("bundle", "is part of NVIDIA's driver"),
    ] {
        sandbox.fails(&build(app)).says(cause);
    }
}

#[test]
fn libraries_on_the_programs_search_path_are_taken() {
    for search_path in ["$ORIGIN/../lib", "${ORIGIN}/../lib:", "HERE/build/lib", "/gone/project/build/lib"] {
        let sandbox = sandbox("");
        let search_path = search_path.replace("HERE", sandbox.path("").to_str().unwrap());
        sandbox.write(
            "build/bin/sim",
            Elf::program().needs("libkern.so.1 libcuda.so.1").runpath(&search_path).bytes(),
        );
        let kern = Elf::library("libkern.so.1").needs("libdeep.so libcublas.so.13").runpath("$ORIGIN");
        sandbox.write("build/lib/libkern.so.1.2", kern.bytes());
        symlink("libkern.so.1.2", sandbox.path("build/lib/libkern.so.1")).unwrap();
        for name in ["libdeep.so", "libunused.so", "libcublas.so.13", "libcuda.so.1"] {
            sandbox.write(format!("build/lib/{name}"), Elf::library(name).bytes());
        }
        for app in ["build/bin", "build/bin/sim"] {
            sandbox.ok(&build(app)).says("needed by libkern.so.1, from its search path");
            let image = BuiltImage::read(sandbox.path("out"));
            std::fs::remove_dir_all(sandbox.path("out")).unwrap();
            let own = Vec::from_iter(image.files.keys().filter(|path| path.starts_with("app/")));
            assert_eq!(own, ["app/libdeep.so", "app/libkern.so.1", "app/sim"], "{search_path}");
            assert!(image.cached_libraries().contains(&"/app/libkern.so.1".into()));
            assert!(image.files.contains_key(&format!("{TOOLKIT}/libcublas.so.13")));
        }
        let changed = Elf::library("libdeep.so").needs("libz.so.1").bytes();
        sandbox.write("build/lib/libdeep.so", &changed);
        let image = sandbox.build_on_system("--app build/bin/sim");
        assert!(matches!(&image.files["app/libdeep.so"], Item::File { content, .. } if *content == changed));
    }
}

#[test]
fn a_library_that_is_on_no_search_path_is_not_taken() {
    let sandbox = with_program("libkern.so");
    sandbox.write("libkern.so", Elf::library("libkern.so").bytes());
    sandbox.fails(&build("serve")).says("libkern.so, needed by /app/serve");
}

#[test]
fn a_listed_package_is_held_whole_with_the_data_of_its_dependencies() {
    let zones = Deb::new("zones", "1")
        .file("usr/share/zoneinfo/Europe/Oslo", "zone")
        .link("usr/share/zoneinfo/posix", "Europe")
        .file("etc/services", "http 80/tcp")
        .file("usr/bin/zdump", Elf::program().needs("libz.so.1").bytes());
    let names =
        Deb::new("names", "1").file("usr/share/names/all", "names").file("usr/bin/names", "#!/bin/sh");
    let sandbox = Sandbox::with_system("", &[zones, names]);
    let edit = |file: &str, old: &str, new: &str| {
        sandbox.write(file, std::fs::read_to_string(sandbox.path(file)).unwrap().replace(old, new));
    };
    edit("recipe.toml", r#", "names""#, "");
    edit("fixture.lock", r#"name = "zones""#, "name = 'zones'\nneeds = ['names']");
    sandbox.write("serve", Elf::program().bytes());
    let image = sandbox.build_on_system("--app serve");
    let data = ["usr/share/zoneinfo/Europe/Oslo", "etc/services", "usr/share/names/all"];
    assert_eq!(data.map(|path| image.text(path)), ["zone", "http 80/tcp", "names"]);
    assert_eq!(image.files["usr/share/zoneinfo/posix"], Item::Symlink("Europe".into()));
    for held in ["usr/bin/zdump", &format!("{SYSTEM}/libz.so.1.0"), "var/lib/dpkg/status.d/names"] {
        assert!(image.files.contains_key(held), "{held}");
    }
    assert!(!image.files.contains_key("usr/bin/names") && !image.files.contains_key("usr/bin/bash"));
}

#[test]
fn a_folder_leaves_out_what_files_would_and_its_links_are_followed() {
    let sandbox = sandbox("");
    for program in ["dist/serve", "dist/tests/check"] {
        sandbox.write(program, Elf::program().needs("libown.so.1").runpath("$ORIGIN").bytes());
    }
    sandbox.write("built/libown.so.1", Elf::library("libown.so.1").needs("libcublas.so.13").bytes());
    symlink("../built/libown.so.1", sandbox.path("dist/libown.so.1")).unwrap();
    sandbox.write("dist/.env", "TOKEN=sesame");
    sandbox.write("dist/.dockerignore", "tests\n.dockerignore");
    sandbox.ok(&build("dist")).says("as credentials: .env");

    let image = BuiltImage::read(sandbox.path("out"));
    let own = Vec::from_iter(image.files.keys().filter_map(|path| path.strip_prefix("app/")));
    assert_eq!(own, ["libown.so.1", "serve"]);
    assert!(elf_files(&image).iter().any(|path| path.ends_with("libcublas.so.13")));
}
