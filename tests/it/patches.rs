//! Patches of every shape that we can think of, since nobody here has seen a real one.

use crate::support::makeself::{Member, Payload};
use crate::support::runfile_build::PINNED;
use crate::support::{BuiltImage, Elf, Item, Ran, Sandbox};

const OLD: &str = "libcublas.so.9.1.85";
const NEW: &str = "libcublas.so.9.1.181";
const COPY_ALL: &str = "copy lib64/* CUDADIR lib64\n";

fn cublas() -> Vec<u8> {
    Elf::library("libcublas.so.9.1").bytes()
}

fn patch(manifest: Option<&str>, library: (&str, Vec<u8>), with_links: bool) -> Payload {
    let mut patch = Payload::default();
    patch.file(&format!("payload/lib64/{}", library.0), library.1);
    if with_links {
        patch.link("payload/lib64/libcublas.so.9.1", library.0);
        patch.link("payload/lib64/libcublas.so", "libcublas.so.9.1");
    }
    manifest.iter().for_each(|manifest| patch.file("payload/install_manifest", manifest));
    patch
}

fn sandbox_with(toolkit: Payload, patches: Vec<Vec<u8>>) -> Sandbox {
    let mut files = vec![("cuda_9.1.85_387.26_linux".to_owned(), toolkit.nested_as("9.1.85").runfile())];
    files.extend(
        patches.into_iter().zip(1..).map(|(bytes, number)| (format!("cuda_9.1.85.{number}_linux"), bytes)),
    );
    let sandbox = Sandbox::new();
    sandbox.pin_runfiles("9.1", "linux/amd64", &files);
    sandbox
}

fn sandbox(patches: &[Payload]) -> Sandbox {
    let mut toolkit = Payload::least_toolkit("9.1.85");
    toolkit.library("cublas", "9.1.85", cublas());
    toolkit.file("include/cublas.h", "");
    sandbox_with(toolkit, patches.iter().map(Payload::runfile).collect())
}

fn arguments() -> String {
    format!("build 9.1 --components cublas {PINNED} -o out")
}

/// The patches that the image's record, and so `inspect`, the SBOM and the provenance, name.
fn claimed(sandbox: &Sandbox) -> Vec<u32> {
    let said = ["inspect oci:out --json", "sbom oci:out", "sbom oci:out --provenance"]
        .map(|command| sandbox.ok(command).stdout);
    let config = BuiltImage::read(sandbox.path("out")).config.to_string();
    let is_claimed = |number: &u32| {
        let name = format!("cuda_9.1.85.{number}_linux");
        assert!(said.iter().all(|text| text.contains(&name) == config.contains(&name)), "{said:?}");
        config.contains(&name)
    };
    (1..=3).filter(is_claimed).collect()
}

/// The build, the file that cuBLAS's two links lead to, and the releases of it in the image.
fn built(sandbox: &Sandbox) -> (Ran, String, Vec<String>) {
    let ran = sandbox.ok(&arguments());
    let toolkit = BuiltImage::read(sandbox.path("out")).toolkit("9.1");
    assert_eq!(toolkit["lib64/libcublas.so"], Member::Link("libcublas.so.9.1".into()));
    let Member::Link(target) = toolkit["lib64/libcublas.so.9.1"].clone() else { panic!("{toolkit:?}") };
    let releases = toolkit.keys().filter_map(|path| path.strip_prefix("lib64/libcublas.so.9.1."));
    (ran, target, releases.map(String::from).collect())
}

#[test]
fn the_toolkits_library_stays_unless_the_patchs_was_placed() {
    for (manifest, cause) in [
        (None, "neither a manifest nor a rule"),
        (Some("copy lib/* CUDADIR lib64\n"), "names no file of the patch"),
        (Some("install lib64/* CUDADIR lib64\n"), "the only known operation"),
        (Some("copy lib64/*.so* ELSEWHERE lib64\n"), "the only known operation"),
        (Some("copy lib64/libcublas.so.9.1 CUDADIR lib64\n"), "was not applied"),
        (Some("\u{0}\u{1}\u{1b}[2J"), "is skipped"),
    ] {
        let sandbox = sandbox(&[patch(manifest, (NEW, cublas()), true)]);
        let (ran, target, releases) = built(&sandbox);
        assert!(claimed(&sandbox).is_empty());
        assert!(!ran.stderr.contains('\u{1b}'));
        ran.says("warning: the patch cuda_9.1.85.1_linux was not applied").says(cause);
        assert_eq!((target.as_str(), releases), (OLD, vec!["85".to_owned()]), "{manifest:?}");
    }
}

#[test]
fn the_soname_leads_to_a_placed_library_with_or_without_the_patchs_links() {
    for (manifest, with_links) in
        [(COPY_ALL, false), (COPY_ALL, true), ("\u{feff}copy lib64/* CUDADIR lib64\r\n", false)]
    {
        let (ran, target, releases) = built(&sandbox(&[patch(Some(manifest), (NEW, cublas()), with_links)]));
        assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
        assert_eq!((target.as_str(), releases), (NEW, vec!["181".to_owned()]));
    }
}

#[test]
fn an_unknown_line_costs_only_a_warning() {
    let manifest = format!("{COPY_ALL}remove lib64/{OLD} CUDADIR\n");
    let sandbox = sandbox(&[patch(Some(&manifest), (NEW, cublas()), true)]);
    let (ran, target, _) = built(&sandbox);
    ran.says("warning: in the patch cuda_9.1.85.1_linux").says("remove lib64/");
    assert_eq!(target, NEW);
    let again = sandbox.ok(&format!("{} --json", arguments())).json();
    assert!(again[0]["platforms"][0]["warnings"][0].as_str().unwrap().contains("remove lib64/"));
    sandbox.ok("inspect mirror/cuda_9.1.85.1_linux").says("remove lib64/");
}

#[test]
fn the_last_patch_that_was_placed_wins() {
    let first = patch(Some(COPY_ALL), ("libcublas.so.9.1.128", cublas()), true);
    for (manifest, expected) in [(None, "128"), (Some(COPY_ALL), "181")] {
        let sandbox = sandbox(&[first.clone(), patch(manifest, (NEW, cublas()), false)]);
        let (_, target, releases) = built(&sandbox);
        assert_eq!(claimed(&sandbox), if manifest.is_some() { &[1, 2][..] } else { &[1] });
        assert_eq!((target, releases), (format!("libcublas.so.9.1.{expected}"), vec![expected.to_owned()]));
    }
}

#[test]
fn an_image_without_its_patch_is_the_unpatched_image_and_says_so_each_time() {
    let mut half_known =
        patch(Some(&format!("{COPY_ALL}install ptxas CUDADIR bin\n")), (NEW, cublas()), true);
    half_known.file("payload/ptxas", "fixed");
    let unpatched = sandbox(&[]).ok(&arguments()).stdout;
    let sandbox = sandbox(&[half_known]);
    for _ in 0..2 {
        let ran = sandbox.ok(&arguments()).says("was not applied: nothing installs its payload/ptxas");
        assert_eq!(ran.stdout, unpatched);
    }
}

#[test]
fn a_rule_can_place_a_patch_that_has_no_manifest() {
    let sandbox = sandbox(&[patch(None, (NEW, cublas()), true)]);
    sandbox.write("mine.toml", "extends = '9.1'\nrunfile.layout.rules = [{ from = 'payload', to = '' }]");
    sandbox.ok(&arguments().replace("9.1", "mine.toml"));
    let link = &BuiltImage::read(sandbox.path("out")).files["usr/local/cuda-9.1/lib64/libcublas.so.9.1"];
    assert_eq!(*link, Item::Symlink(NEW.into()));
}

#[test]
fn a_file_that_could_not_be_loaded_replaces_no_library() {
    for content in [Vec::new(), Elf::library("libcublas.so.9.1").for_arm64().bytes()] {
        for name in [NEW, OLD] {
            let sandbox = sandbox(&[patch(Some(COPY_ALL), (name, content.clone()), true)]);
            let (ran, target, releases) = built(&sandbox);
            ran.says("is not a library for the toolkit's processor");
            assert_eq!((target.as_str(), releases.len(), claimed(&sandbox)), (OLD, 1, Vec::new()));
        }
    }
}

#[test]
fn a_patch_that_cannot_be_read_is_left_out() {
    let good = patch(Some(COPY_ALL), (NEW, cublas()), true).runfile();
    for (bytes, cause) in [
        (b"#!/bin/sh\nexit\n".to_vec(), "no makeself header"),
        (good[..good.len() - 9].to_vec(), "truncated"),
    ] {
        let mut toolkit = Payload::least_toolkit("9.1.85");
        toolkit.library("cublas", "9.1.85", cublas());
        let (ran, target, _) = built(&sandbox_with(toolkit, vec![bytes]));
        ran.says("was not applied").says(cause);
        assert_eq!(target, OLD);
    }
}

#[test]
fn a_library_that_a_patch_has_and_the_image_lacks_stops_the_build() {
    let mut patch = patch(Some("copy ptxas CUDADIR bin\n"), (NEW, cublas()), true);
    patch.file("payload/ptxas", "fixed");
    let sandbox = sandbox_with(Payload::least_toolkit("9.1.85"), vec![patch.runfile()]);
    sandbox.fails(&arguments()).says("lacks lib64/libcublas.so.*").says("no rule for payload/lib64");
    assert!(!sandbox.path("out").exists());
}
