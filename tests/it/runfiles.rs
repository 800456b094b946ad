//! Runfiles of every era, built through the shipped recipes.

use bstr::ByteSlice;

use crate::support::deb::Deb;
use crate::support::foreign::Editable;
use crate::support::makeself::{Member, Payload, old_form};
use crate::support::runfile::{self, Fixture};
use crate::support::runfile_build::PINNED;
use crate::support::{BuiltImage, Item, Sandbox};

const TOOLKIT: &str = "cuda_9.1.85_387.26_linux";

fn build(sandbox: &Sandbox, arguments: &str) -> BuiltImage {
    sandbox.ok(&format!("build {arguments} {PINNED} -o out"));
    let image = BuiltImage::read(sandbox.path("out"));
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    image
}

fn changed(mut fixture: Fixture, runfile: usize, change: impl FnOnce(&mut Payload)) -> Fixture {
    change(&mut fixture.runfiles[runfile].1);
    fixture
}

#[test]
fn every_era_gives_the_installers_tree() {
    for (fixture, platform) in runfile::every_era() {
        fixture.check(platform, &fixture.packed(Payload::runfile));
    }
}

#[test]
fn a_long_header_with_no_checksum_and_a_plain_tar_gives_the_same() {
    let fixture = runfile::nested();
    fixture.check("linux/amd64", &fixture.packed(|payload| old_form(&payload.tar(), &"0".repeat(32), 900)));
}

#[test]
fn both_word_sizes_get_their_libraries_and_a_stub() {
    let image = build(&runfile::flat("4.2", 64).sandbox(), "4.2");
    for (folder, elf_class) in [("lib64", 2), ("lib", 1)] {
        let stub = &image.files[&format!("usr/local/cuda-4.2/{folder}/stubs/libcuda.so")];
        assert!(matches!(stub, Item::File { content, .. } if content[4] == elf_class), "{folder}");
        let lists_it = |text: &str| {
            text.split([':', '\n']).any(|path| path.ends_with(&format!("/{folder}")) && path.contains("cuda"))
        };
        assert!(lists_it(image.env("LD_LIBRARY_PATH").unwrap()), "{folder}");
        let lists = image.files.keys().filter(|path| path.starts_with("etc/ld.so.conf.d/"));
        assert!(lists_it(&lists.map(|path| image.text(path)).collect::<String>()), "{folder}");
    }
    assert!(!image.env("LD_LIBRARY_PATH").unwrap().contains("stubs"));
    assert!(image.env("PATH").unwrap().contains("/usr/local/cuda/bin"));
    assert!(image.text("usr/local/cuda-4.2/bin/nvvp").contains("exec /usr/local/cuda-4.2/libnvvp/nvvp"));
}

#[test]
fn flavours_and_components_are_made_of_the_same_layers() {
    let fixture = runfile::nested();
    // Each in a cache of its own, so that no layer is merely reused.
    let [base, runtime, devel, cublas] = ["--flavor base", "--flavor runtime", "", "--components cublas"]
        .map(|selection| build(&fixture.sandbox(), &format!("9.1 {selection}")));
    let files = |image: &BuiltImage| image.toolkit("9.1").into_keys().collect::<Vec<_>>();
    assert_eq!(files(&base), ["EULA.txt", "lib64/libcudart.so.9.1", "lib64/libcudart.so.9.1.85"]);
    assert!(files(&runtime).contains(&"lib64/libcublas.so.9.1.181".into()));
    for path in ["include/cublas.h", "lib64/libcublas.so", "bin/nvcc"] {
        assert!(files(&devel).contains(&path.into()) && !files(&runtime).contains(&path.into()), "{path}");
    }
    assert!(
        files(&cublas).contains(&"include/cublas.h".into()) && !files(&cublas).contains(&"bin/nvcc".into())
    );

    let shared =
        |image: &BuiltImage| image.manifest["layers"].as_array().unwrap().split_last().unwrap().1.to_vec();
    assert!(shared(&runtime).starts_with(&shared(&base)) && shared(&devel).starts_with(&shared(&runtime)));
    assert!(
        !shared(&cublas).is_empty() && shared(&cublas).iter().all(|layer| shared(&devel).contains(layer))
    );
}

#[test]
fn a_run_time_image_needs_neither_sdk_nor_tools() {
    let sandbox = runfile::flat("4.0", 64).sandbox();
    for name in ["gpucomputingsdk_4.0.17_linux.run", "cudatools_4.0.17_linux_64.run"] {
        std::fs::remove_file(sandbox.path("mirror").join(name)).unwrap();
    }
    assert!(build(&sandbox, "4.0 --flavor runtime").toolkit("4.0").contains_key("lib64/libcufft.so.4.0"));
}

#[test]
fn all_of_an_sdk_stays_in_the_samples_layer() {
    let fixture = changed(runfile::flat("3.0", 64), 1, |sdk| sdk.file("README", "no rule covers this"));
    let (alone, whole) =
        (build(&fixture.sandbox(), "3.0 --components misc"), build(&fixture.sandbox(), "3.0"));
    assert!(whole.layer_digests().contains(&alone.layer_digests()[0]));
    assert!(whole.toolkit("3.0").contains_key("unplaced/README"));
}

#[test]
fn current_builds_from_its_runfile_and_list_learns_the_sizes() {
    let sandbox = runfile::builds("13.5").sandbox();
    let toolkit = build(&sandbox, "current --source runfile --components nvcc").toolkit("13.5");
    assert!(toolkit.contains_key("nvvm/bin/cicc") && toolkit.keys().all(|path| !path.contains("cublas")));
    let rows = sandbox.ok("list current --source runfile --json").json();
    let size = |name: &str| &rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["size"];
    assert!(size("nvcc").as_u64() > Some(0) && size("cublas").is_null());
}

#[test]
fn old_toolkits_get_their_gcc_and_on_request_the_gl_packages() {
    let gl =
        ["freeglut3-dev", "libgl1-mesa-glx", "libglu1-mesa-dev", "libx11-dev", "libxi-dev", "libxmu-dev"];
    for (version, base, package, gcc) in [
        ("3.0", "debian6", "g++-4.3", "4.3"),
        ("4.0", "ubuntu12.04-gcc4.4", "g++-4.4", "4.4"),
        ("4.2", "ubuntu12.04", "g++", "4.6"),
    ] {
        let sandbox = runfile::flat(version, 64).sandbox();
        Editable::create(&sandbox.path("base"), &[&["etc/", "etc/issue=old"]]);
        let recipe = format!("extends = '{version}'\nbases.'{base}'.images.'linux/amd64' = 'oci:base'");
        sandbox.write("old.toml", recipe);

        let compiler = Deb::new(package, "1")
            .file(&format!("usr/bin/gcc-{gcc}"), "")
            .file(&format!("usr/bin/g++-{gcc}"), "");
        let others =
            gl.iter().chain(&["make"]).map(|name| Deb::new(name, "1").file(&format!("usr/{name}"), ""));
        let pins = others.chain([compiler]).map(|deb| {
            sandbox.write(format!("mirror/{}", deb.file_name()), deb.bytes());
            toml::Value::try_from(deb.pin()).unwrap()
        });
        let pins = toml::Value::Array(pins.collect());
        let lock = std::fs::read_to_string(sandbox.path("runfiles.lock")).unwrap();
        sandbox.write("runfiles.lock", format!("{lock}[debs]\n'{base} linux/amd64' = {pins}\n"));

        for (with, out) in [("", "plain"), ("--with gl", "graphical")] {
            sandbox.ok(&format!(
                "build old.toml --lock runfiles.lock --mirror mirror --offline {with} -o {out}"
            ));
            let image = BuiltImage::read(sandbox.path(out));
            assert_eq!(image.text("etc/issue"), "old");
            for (name, real) in [("gcc", "gcc"), ("cc", "gcc"), ("g++", "g++"), ("c++", "g++")] {
                let link = &image.toolkit(version)[&format!("bin/{name}")];
                assert!(
                    matches!(link, Member::Link(to) if to.ends_with(&format!("bin/{real}-{gcc}"))),
                    "{link:?}"
                );
            }
            assert!(
                gl.iter().all(|name| image.files.contains_key(&format!("usr/{name}")) != with.is_empty())
            );
        }
    }
}

#[test]
fn every_flavour_names_the_licence_and_keeps_its_text() {
    for (fixture, path) in
        [(runfile::flat("4.2", 64), "4.2/doc/EULA.txt"), (runfile::builds("12.4"), "12.4/EULA.txt")]
    {
        let sandbox = fixture.sandbox();
        let ran = sandbox.ok(&format!("build {} --flavor base {PINNED} -o out", fixture.version));
        ran.says("NVIDIA's CUDA EULA").says(&format!("its text is in /usr/local/cuda-{path}"));
        assert!(
            BuiltImage::read(sandbox.path("out")).text(&format!("usr/local/cuda-{path}")).contains("EULA")
        );
    }
}

#[test]
fn own_runfiles_are_pinned_and_built_where_they_lie() {
    let fixture = runfile::nested();
    let sandbox = Sandbox::new();
    let mut from = String::new();
    for (name, bytes) in fixture.packed(Payload::runfile) {
        sandbox.write(format!("my files/{name}"), bytes);
        from += &format!(" --from 'my files/{name}'");
    }
    sandbox.fails(&format!("build 9.1 --offline --base scratch {from}")).says("lock RECIPE --from");
    sandbox.ok(&format!("lock 9.1 --offline --lock my.lock {from}"));
    sandbox.ok(&format!("build 9.1 --offline --base scratch --lock my.lock {from} -o out"));
    let toolkit = BuiltImage::read(sandbox.path("out")).toolkit("9.1");
    assert_eq!(toolkit["bin/ptxas"], fixture.installed["bin/ptxas"]);
}

#[test]
fn a_toolkit_builds_without_its_sdk() {
    let mut fixture = runfile::flat("4.2", 64);
    fixture.runfiles.truncate(1);
    assert!(build(&fixture.sandbox(), "4.2").toolkit("4.2").contains_key("bin/nvcc"));
}

#[test]
fn a_path_with_no_rule_is_reported_and_kept() {
    let sandbox =
        changed(runfile::builds("12.4"), 0, |payload| payload.file("builds/novel/thing", "new")).sandbox();
    for _cached in [false, true] {
        sandbox.ok(&format!("build 12.4 {PINNED}")).says("warning: the recipe has no rule for builds/novel");
    }
    assert_eq!(build(&sandbox, "12.4").text("usr/local/cuda-12.4/unplaced/builds/novel/thing"), "new");

    sandbox.write(
        "mine.toml",
        "extends = '12.4'\nrunfile.layout.rules = [{ from = 'builds/novel', to = 'extras' }]",
    );
    assert_eq!(build(&sandbox, "mine.toml").text("usr/local/cuda-12.4/extras/thing"), "new");
}

#[test]
fn a_missing_compiler_stops_the_build_and_a_fix_that_does_not_apply_warns() {
    let without =
        |name: &'static str| move |payload: &mut Payload| payload.0.retain(|(path, _)| path != name);
    let sandbox = changed(runfile::flat("3.0", 64), 0, without("bin/nvcc")).sandbox();
    sandbox.fails(&format!("build 3.0 {PINNED}")).says("lacks bin/nvcc");
    let sandbox = changed(runfile::flat("3.0", 64), 1, without("sdk/C/common/common.mk")).sandbox();
    for _cached in [false, true] {
        sandbox.ok(&format!("build 3.0 {PINNED}")).says("gluErrorString").says("does not apply");
    }
    assert!(!sandbox.ok(&format!("build 3.0 {PINNED} --flavor base")).stderr.contains("does not apply"));
}

#[test]
fn a_header_that_spells_its_length_in_an_unknown_way_is_read() {
    let fixture = runfile::nested();
    let respelled = |payload: &Payload| payload.runfile().replacen("offset=`head", "offset=`HEAD", 1);
    assert_ne!(respelled(&fixture.runfiles[0].1), fixture.runfiles[0].1.runfile());
    fixture.check("linux/amd64", &fixture.packed(respelled));
}

#[test]
fn an_inner_file_that_only_looks_like_a_runfile_has_no_rule() {
    let fixture =
        changed(runfile::nested(), 0, |outer| outer.file("run_files/cuda-notes.run", "#!/bin/sh\n"));
    fixture.sandbox().ok(&format!("build 9.1 {PINNED}")).says("no rule for run_files/cuda-notes.run");
}

#[test]
fn each_bad_file_gets_its_own_message_whether_it_is_pinned_or_not() {
    let good = runfile::nested().runfiles[0].1.runfile();
    let mut flipped = good.clone();
    flipped[good.len() - 500] ^= 0x10;
    let driver =
        b"#! /bin/sh\nskip=3\nlabel=\"NVIDIA Accelerated Graphics Driver for Linux-x86_64 387.26\"\n";
    for (bytes, message) in [
        (good[..good.len() / 2].to_vec(), "is truncated"),
        (b"<!DOCTYPE html><title>Access denied</title>".to_vec(), " page"),
        (driver.to_vec(), "installs NVIDIA's driver"),
        (runfile::builds("12.4").runfiles[0].1.runfile(), "is the runfile of CUDA 12.4, not of 9.1"),
        (flipped, "has a damaged payload"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.pin_runfiles("9.1", "linux/amd64", &[(TOOLKIT.into(), good.clone())]);
        sandbox.write("given.run", &bytes);
        sandbox.fails(&format!("build 9.1 {PINNED} --from given.run")).says(message);
        sandbox.fails("lock 9.1 --offline --lock my.lock --from given.run").says(message);
        sandbox.pin_runfiles("9.1", "linux/amd64", &[(TOOLKIT.into(), bytes)]);
        sandbox.fails(&format!("build 9.1 {PINNED} -o out")).says(message);
        assert!(!sandbox.path("out").exists() && !sandbox.path("my.lock").exists());
    }
}

#[test]
fn names_and_links_cannot_lead_out_of_the_toolkit() {
    let sandbox =
        changed(runfile::flat("3.0", 64), 0, |payload| payload.file("bin/../../etc/passwd", "x")).sandbox();
    sandbox.fails(&format!("build 3.0 {PINNED}")).says("would leave the image's root");

    let sandbox = changed(runfile::flat("3.0", 64), 0, |payload| {
        payload.0.push(("doc/up".into(), Member::Link("../../../../../../etc".into())));
        payload.0.push(("doc/root".into(), Member::Link("/etc".into())));
        payload.file("doc/root/passwd", "x");
    });
    let image = build(&sandbox.sandbox(), "3.0");
    assert!(!image.files.contains_key("etc/passwd"));
    let toolkit = image.toolkit("3.0");
    assert!(!toolkit.contains_key("doc/up") && !toolkit.contains_key("doc/root"));
}

#[test]
fn a_platform_that_a_version_never_had_lists_those_it_has() {
    let sandbox = Sandbox::new();
    sandbox.fails("build 4.2 --offline --platform linux/arm64").says("linux/amd64, linux/386");
    sandbox.fails("build 12.4 --offline --platform linux/386").says("linux/amd64, linux/arm64");
}

#[test]
fn inspect_shows_what_each_rule_does() {
    let sandbox = changed(runfile::nested(), 0, |payload| payload.file("novel", "")).sandbox();
    let listing = sandbox.ok(&format!("inspect mirror/{TOOLKIT}")).says("toolkit by the recipe 9.1").stdout;
    for (path, fate) in [
        ("run_files/cuda-linux.9.1.85-23083092.run/bin/ (3 files)", " bin/ (nvcc)"),
        (
            "run_files/cuda-linux.9.1.85-23083092.run/lib64/stubs/libcuda.so ",
            "lib64/stubs/libcuda.so (cudart)",
        ),
        ("run_files/NVIDIA-Linux", "left out: driver installer"),
        ("cuda-installer.pl", "dropped: NVIDIA's installer"),
        ("novel", "NO RULE: kept as unplaced/novel"),
    ] {
        let line = listing.lines().find(|line| line.starts_with(path)).unwrap();
        assert!(line.ends_with(fate), "{line}");
    }

    let patch = sandbox.ok("inspect mirror/cuda_9.1.85.2_linux --json").json();
    assert_eq!((&patch["role"], &patch["paths"][0]["to"]), (&"patch".into(), &"bin/ptxas".into()));
    std::fs::rename(sandbox.path("mirror/cuda_9.1.85.2_linux"), sandbox.path("patch")).unwrap();
    crate::support::run(&mut sandbox.command("inspect patch")).exits(2).says("--recipe");
    sandbox.ok("inspect patch --recipe 9.1").says("bin/ptxas (nvcc)");
    sandbox.write("page.run", "<html>");
    sandbox.fails("inspect page.run").says("is a web page");
}

#[test]
fn the_old_paper_example_builds() {
    let recipe = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/old-paper/nvcc.toml");
    let fixture = runfile::nested();
    let sandbox = fixture.sandbox();
    // The fixture has no base, so `make` would have to come from a mount.
    sandbox.write("paper.toml", format!("extends = {recipe:?}\ncmd = ['/mnt/make']"));
    let image = build(&sandbox, "paper.toml");
    assert!(image.text("paper/experiment.cu").contains("__global__"));
    assert_eq!(image.config["config"]["WorkingDir"], "/paper");
    let toolkit = image.toolkit("9.1");
    assert_eq!(toolkit["bin/ptxas"], fixture.installed["bin/ptxas"]);
    assert!(!toolkit.contains_key("include/cublas.h"));
}
