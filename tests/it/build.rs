//! `build` from wheels: what an image holds, and that nothing but its inputs decides its digest.

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::*;

const ROOT: &str = "usr/local/cuda-13.5";

fn built(sandbox: &Sandbox, options: &str) -> BuiltImage {
    let _ = std::fs::remove_dir_all(sandbox.path("out"));
    sandbox.ok(&format!("build current {FIXTURE} -o out {options}"));
    BuiltImage::read(sandbox.path("out"))
}

fn holds(image: &BuiltImage, path: &str) -> bool {
    image.open(&format!("{ROOT}/{path}")).is_some()
}

#[test]
fn wheels_become_an_installed_toolkit() {
    let image = built(&Sandbox::with_wheels(), "");
    let at = |path: &str| image.files.get(&format!("{ROOT}/{path}")).cloned();
    let nvcc = Item::File { mode: 0o755, content: member_content("bin/nvcc").into() };
    assert_eq!(at("bin/nvcc"), Some(nvcc));
    assert_eq!(at("lib64"), Some(Item::Symlink("targets/x86_64-linux/lib".into())));
    assert_eq!(at("targets/x86_64-linux/lib/libcublas.so"), Some(Item::Symlink("libcublas.so.13".into())));
    assert_eq!(image.files["usr/local/cuda"], Item::Symlink("cuda-13.5".into()));
    for path in ["lib/stubs/libcuda.so", "lib/stubs/libnvidia-ml.so", "licenses/nvidia-cublas/License.txt"] {
        assert!(holds(&image, path), "{path}");
    }
    let is_packaging =
        |path: &&String| ["dist-info", ".metadata", "/x86/"].iter().any(|part| path.contains(part));
    assert_eq!(image.files.keys().find(is_packaging), None);
}

#[test]
fn the_environment_follows_nvidias_images() {
    let image = built(&Sandbox::with_wheels(), "");
    assert!(image.env("PATH").unwrap().starts_with("/usr/local/nvidia/bin:/usr/local/cuda/bin:"));
    let libraries = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64:/usr/local/cuda/lib64";
    assert_eq!(image.env("LD_LIBRARY_PATH"), Some(libraries));
    assert_eq!(image.env("LIBRARY_PATH"), Some("/usr/local/cuda/lib64/stubs"));
    assert_eq!(image.env("NVIDIA_REQUIRE_CUDA"), Some("cuda>=13.0"));
    assert_eq!(image.env("NVIDIA_VISIBLE_DEVICES"), Some("all"));
    assert_eq!(image.env("NVIDIA_DRIVER_CAPABILITIES"), Some("compute,utility"));
    assert_eq!(image.config["config"]["Labels"]["org.opencontainers.image.version"], "13.5.0");
    assert_eq!(image.config["history"].as_array().unwrap().len(), image.layers.len());
}

#[test]
fn each_flavour_is_a_prefix_of_the_next() {
    let sandbox = Sandbox::with_wheels();
    let [base, runtime, devel] =
        ["base", "runtime", "devel"].map(|name| built(&sandbox, &format!("--flavor {name}")));
    for (smaller, larger) in [(&base, &runtime), (&runtime, &devel)] {
        let shared = &smaller.layer_digests()[..smaller.layers.len() - 1];
        assert!(larger.layer_digests().starts_with(shared));
    }
    assert!(holds(&base, "lib/libcudart.so.13") && !holds(&base, "lib/libcublas.so.13"));
    assert!(holds(&runtime, "lib/libcublas.so.13") && !holds(&runtime, "include/cublas_v2.h"));
    assert!(holds(&runtime, "include/cuda_runtime.h") && holds(&runtime, "include/crt/host_config.h"));
    assert!(
        !holds(&base, "include/cuda_runtime.h")
            && !holds(&runtime, "bin/nvcc")
            && !holds(&devel, "lib/libnccl.so.2")
    );
    assert!(devel.layers.len() <= 40);
}

#[test]
fn components_need_only_their_own_wheels_and_keep_their_layers() {
    let whole = built(&Sandbox::with_wheels(), "");
    let sandbox = Sandbox::with_wheels();
    for unused in ["cufft", "cusolver", "npp", "cuda-cupti"] {
        std::fs::remove_file(sandbox.path(wheel_file(unused))).unwrap();
    }
    let reduced = built(&sandbox, "--components NVCC,cublas");
    assert!(holds(&reduced, "bin/nvcc") && holds(&reduced, "include/cuda_runtime.h"));
    assert!(holds(&reduced, "lib/libcublas.so.13") && !holds(&reduced, "lib/libcufft.so.12"));
    let in_whole = BTreeSet::from_iter(whole.layer_digests());
    assert!(reduced.layer_digests()[..reduced.layers.len() - 1].iter().all(|layer| in_whole.contains(layer)));
    sandbox.fails(&format!("build current {FIXTURE} --components cublass")).says("did you mean `cublas`");
}

#[test]
fn add_ons_join_the_toolkit() {
    let image = built(&Sandbox::with_wheels(), "--with cudnn,nccl");
    for path in ["include/cudnn.h", "include/nccl.h", "lib/libcudnn.so", "lib/libnccl.so"] {
        assert!(holds(&image, path), "{path}");
    }
}

#[test]
fn zstd_holds_the_same_files() {
    let sandbox = Sandbox::with_wheels();
    let (gzip, zstd) = (built(&sandbox, ""), built(&sandbox, "--compression zstd"));
    assert_eq!(zstd.manifest["layers"][0]["mediaType"], "application/vnd.oci.image.layer.v1.tar+zstd");
    assert_eq!(gzip.config["rootfs"], zstd.config["rootfs"]);
}

#[test]
fn several_platforms_make_one_index() {
    let sandbox = Sandbox::with_wheels();
    let build =
        |platforms| sandbox.ok(&format!("build current {FIXTURE} -o out --platform {platforms}")).stdout;
    assert_eq!(build("linux/amd64,linux/arm64"), build("linux/arm64,linux/amd64"));
    let images = BuiltImage::read_all(sandbox.path("out"));
    assert_eq!(Vec::from_iter(images.iter().map(|image| &image.config["architecture"])), ["amd64", "arm64"]);
    sandbox.fails(&format!("build current {FIXTURE} --platform linux/386")).says("linux/amd64, linux/arm64");
}

#[test]
fn a_wheels_deflate_stream_is_in_the_layer_as_it_was() {
    let sandbox = Sandbox::with_wheels();
    let content: String = (0..50_000).map(|number| format!("{} ", number * 7919 % 1009)).collect();
    let wheel = zip_of([("nvidia/cu13/lib/libcurand.so.10", &content)]);
    let mut stream = Vec::new();
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(&wheel)).unwrap();
    std::io::copy(&mut archive.by_index_raw(0).unwrap(), &mut stream).unwrap();
    sandbox.replace_wheel("curand", &wheel);

    let image = built(&sandbox, "");
    assert_eq!(image.text(&format!("{ROOT}/targets/x86_64-linux/lib/libcurand.so.10")), content);
    let blob =
        |digest: &&str| std::fs::read(sandbox.path("out/blobs").join(digest.replace(':', "/"))).unwrap();
    assert!(
        image.layer_digests().iter().map(blob).any(|blob| bstr::ByteSlice::contains_str(&blob[..], &stream))
    );
}

#[test]
fn nothing_of_the_machine_reaches_the_digest() {
    for compression in ["gzip", "zstd"] {
        let arguments = format!("build current {FIXTURE} --compression {compression}");
        let first = Sandbox::with_wheels().ok(&format!("{arguments} -j 1")).stdout;

        let sandbox = Sandbox::with_wheels();
        run(Command::new("chmod").args(["-R", "a+rwX"]).arg(sandbox.path(""))).exits(0);
        let mut other = sandbox.command_after("umask 077", &format!("{arguments} -j 7"));
        other.env("TZ", "Pacific/Chatham").env("LC_ALL", "tr_TR.UTF-8").env("USER", "other");
        assert_eq!(run(without_root(&mut other)).exits(0).stdout, first);
    }
}

#[test]
fn source_date_epoch_is_the_time_of_the_image() {
    let sandbox = Sandbox::with_wheels();
    let build = |epoch| {
        run(sandbox.command(&format!("build current {FIXTURE} -o out")).env("SOURCE_DATE_EPOCH", epoch))
    };
    build("86400").exits(0);
    assert_eq!(BuiltImage::read(sandbox.path("out")).config["created"], "1970-01-02T00:00:00Z");
    build("0").exits(0);
    assert_eq!(BuiltImage::read(sandbox.path("out")).config["created"], "1970-01-01T00:00:00Z");
    // Zip has no time before 1980, and the last time zone is twelve hours behind.
    build("").exits(0);
    assert_eq!(BuiltImage::read(sandbox.path("out")).config["created"], "1980-01-02T00:00:00Z");
    build("yesterday").exits(1).says("SOURCE_DATE_EPOCH");
}

#[test]
fn stdout_is_the_digest_alone_and_the_summary_says_what_comes_next() {
    let sandbox = Sandbox::with_wheels();
    let first = sandbox.ok(&format!("build current {FIXTURE}"));
    let first =
        first.says("(0 cached)").says("driver parts left out: none").says("Next: cudaimg build current");
    let again = sandbox.ok(&format!("build 13.5 {FIXTURE} --json -t a:1 -t b:2")).json();
    assert_eq!(again[0]["digest"], first.stdout);
    assert_eq!(again[0]["tags"], serde_json::json!(["a:1", "b:2"]));
    assert!(
        again[0]["platforms"][0]["layers"].as_array().unwrap().iter().all(|layer| layer["cached"] == true)
    );
}

#[test]
fn several_recipes_carry_on_past_a_failure() {
    let sandbox = Sandbox::with_wheels();
    let ran = sandbox.fails(&format!("build 13.6 current {FIXTURE} --json")).says("1 of 2 recipes failed");
    assert!(ran.json()[0]["error"].as_str().unwrap().contains("13.5"));
    assert_eq!(ran.json()[1]["version"], "13.5.0");
}

#[test]
fn driver_parts_in_a_wheel_are_left_out_and_named() {
    let sandbox = Sandbox::with_wheels();
    let members = ["lib/libcurand.so.10", "lib/libcuda.so.1", "bin/nvidia-smi"];
    sandbox.replace_wheel("curand", zip_of(members.map(|path| (format!("nvidia/cu13/{path}"), "x"))));
    sandbox.ok(&format!("build current {FIXTURE}")).says("bin/nvidia-smi (driver utility)");
    let image = built(&sandbox, "");
    assert!(!holds(&image, "lib/libcuda.so.1") && !holds(&image, "bin/nvidia-smi"));
}

#[test]
fn a_failed_build_leaves_no_output_and_spoils_nothing() {
    let sandbox = Sandbox::with_wheels();
    let clean = Sandbox::with_wheels().ok(&format!("build current {FIXTURE}")).stdout;
    let good = std::fs::read(sandbox.path(wheel_file("curand"))).unwrap();
    let cases = [
        (zip_of([("nvidia/cu13/../../../../../etc/passwd", "x")]), "would leave"),
        (zip_of([("nvidia/cu13/lib/.wh.libcudart.so.13", "x")]), "deletes files"),
        (b"<html>".to_vec(), "not a zip file"),
    ];
    for (wheel, message) in cases {
        sandbox.replace_wheel("curand", wheel);
        for output in ["out", "out.tar"] {
            sandbox
                .fails(&format!("build current {FIXTURE} -o {output}"))
                .says("nvidia_curand")
                .says(message);
            assert!(!sandbox.path(output).exists());
        }
    }
    sandbox.replace_wheel("curand", good);
    assert_eq!(sandbox.ok(&format!("build current {FIXTURE}")).stdout, clean);
}

#[test]
fn a_toolkit_without_its_compiler_is_refused() {
    let sandbox = Sandbox::with_wheels();
    sandbox.replace_wheel("cuda-nvcc", zip_of([("nvidia/cu13/bin/ptxas", "x")]));
    sandbox.fails(&format!("build current {FIXTURE}")).says("bin/nvcc");
}
