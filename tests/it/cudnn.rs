//! cuDNN from NVIDIA's archives, its releases, and the cards that each serves.

use serde_json::{Value, json};

use crate::support::file_server::FileServer;
use crate::support::makeself::Payload;
use crate::support::*;

const INPUTS: &str = "--lock runfiles.lock --mirror mirror";

/// CUDA 8.0 in a mirror, and two releases of cuDNN on a server that stands in for NVIDIA's.
fn served() -> (Sandbox, FileServer) {
    let sandbox = Sandbox::new();
    let mut toolkit = Payload::least_toolkit("8.0.61");
    toolkit.library("cublas", "8.0.61", Vec::new());
    toolkit.file("include/cublas.h", "");
    sandbox.pin_runfiles("8.0", "linux/amd64", &[("cuda.run".into(), toolkit.nested_as("8.0.61").runfile())]);
    let mut lock = std::fs::read_to_string(sandbox.path("runfiles.lock")).unwrap();
    lock += "[archives]\n'8.0 linux/amd64' = [\n";
    for (release, major) in [("6.0", 6), ("5.1", 5)] {
        let (mut archive, soname) = (Payload::default(), format!("libcudnn.so.{major}"));
        archive.file("cuda/include/cudnn.h", release);
        archive.file("cuda/NVIDIA_SLA_cuDNN_Support.txt", "terms");
        archive.link("cuda/lib64/libcudnn.so", &soname);
        archive.link(&format!("cuda/lib64/{soname}"), &format!("libcudnn.so.{release}.21"));
        archive.file(&format!("cuda/lib64/libcudnn.so.{release}.21"), Elf::library(&soname).bytes());
        archive.file("cuda/lib64/libcudnn_static.a", "objects");
        let (file, bytes) = (format!("v{release}/cudnn-8.0-linux-x64-v{release}.tgz"), archive.gzipped());
        lock += &format!(
            "{{ name = 'cudnn', version = '{release}', file = '{file}', sha256 = '{}' }},\n",
            sha256(&bytes)
        );
        sandbox.write(format!("site/{file}"), bytes);
    }
    sandbox.write("runfiles.lock", lock + "]\n");
    let server = FileServer::start(sandbox.path("site"));
    let recipe = format!(
        "extends = '8.0'\nbase = 'scratch'\ncomponents = ['cudart']\ncomponent.cudnn.archive_url = '{}'",
        server.url
    );
    sandbox.write("paper.toml", recipe);
    (sandbox, server)
}

#[test]
fn an_old_toolkit_gets_the_newest_archive_and_hears_which_cards_that_leaves_out() {
    let (sandbox, _server) = served();
    let ran = sandbox.ok(&format!("build paper.toml --with cudnn {INPUTS} -o out"));
    assert_eq!(ran.stderr.matches("warning").count(), 1, "{}", ran.stderr);
    ran.says("cudnn 6.0 leaves out cards below capability 3.0, which the toolkit serves from 2.0 on");
    let image = BuiltImage::read(sandbox.path("out"));
    assert_eq!(image.text("usr/local/cuda-8.0/include/cudnn.h"), "6.0");
    assert_eq!(image.text("usr/local/cuda-8.0/licenses/cudnn/NVIDIA_SLA_cuDNN_Support.txt"), "terms");
    assert!(image.cached_libraries().iter().any(|library| library.contains("libcudnn.so.6")));
    assert_eq!(image.config["config"]["Labels"]["cudaimg.cc-min"], "3.0");
    sandbox.ok("sbom oci:out").says("pkg:generic/nvidia/cudnn@6.0");

    sandbox.ok(&format!("fetch paper.toml --with cudnn {INPUTS} -o kept"));
    std::fs::remove_dir_all(sandbox.path("cache")).unwrap();
    sandbox
        .ok("verify oci:out --offline --mirror kept --lock runfiles.lock")
        .says("is what its recipe builds");
}

#[test]
fn another_release_can_be_chosen() {
    let (sandbox, _server) = served();
    sandbox.ok(&format!("build paper.toml --with cuDNN=5 --flavor runtime {INPUTS} -o out"));
    let toolkit = BuiltImage::read(sandbox.path("out")).toolkit("8.0");
    let of_cudnn: Vec<_> =
        toolkit.keys().filter(|path| path.contains("libcudnn") || path.ends_with(".h")).collect();
    assert_eq!(of_cudnn, ["lib64/libcudnn.so.5", "lib64/libcudnn.so.5.1.21"]);
    sandbox.ok(&format!("verify oci:out {INPUTS} --offline")).says("cudnn=5");
    sandbox
        .fails(&format!("build paper.toml --with cudnn=7 {INPUTS}"))
        .says("the pinned releases are 5.1, 6.0");
    for (word, cause) in [("cudnn=new", "not a version"), ("cublas=9", "no releases of its own")] {
        run(&mut sandbox.command(&format!("build paper.toml --with {word} {INPUTS}"))).exits(2).says(cause);
    }
}

#[test]
fn an_altered_archive_is_refused() {
    let (sandbox, _server) = served();
    sandbox.write("site/v6.0/cudnn-8.0-linux-x64-v6.0.tgz", "other bytes");
    sandbox.fails(&format!("build paper.toml --with cudnn {INPUTS}")).says("cudnn-8.0-linux-x64-v6.0.tgz");
}

fn listed_cudnn(sandbox: &Sandbox, recipe: &str) -> Value {
    let rows = sandbox.ok(&format!("list {recipe} --platform linux/amd64 --json")).json();
    let row = rows.as_array().unwrap().iter().find(|row| row["name"] == "cudnn").unwrap();
    json!([row["release"], row["cc_min"]])
}

#[test]
fn every_toolkit_from_8_0_has_a_pinned_cudnn_and_its_true_range() {
    let sandbox = Sandbox::new();
    for (recipe, release, cc_min) in [
        ("8.0", "6.0", "3.0"),
        ("9.0", "7.6.5.32", "3.0"),
        ("9.1", "7.1.3", "3.0"),
        ("9.2", "7.6.5.32", "3.0"),
        ("10.0", "7.6.5.32", "3.0"),
        ("10.1", "7.6.5.32", "3.0"),
        ("10.2", "7.6.5.32", "3.0"),
        ("11.8", "9.10.2.21", "5.0"),
    ] {
        assert_eq!(listed_cudnn(&sandbox, recipe), json!([release, cc_min]), "{recipe}");
    }
    sandbox.ok("list 11.8").says("--with cudnn=8.7 starts at 3.5");
    sandbox.fails("build 7.5 --with cudnn --offline").says("CUDA 7.5 has no cudnn");
}

#[test]
fn cuda_12_names_the_cudnn_that_still_serves_its_oldest_cards() {
    let sandbox = Sandbox::new();
    let advice =
        "below capability 7.5, which the toolkit serves from 5.0 on; --with cudnn=9.10 starts at 5.0";
    assert_eq!(listed_cudnn(&sandbox, "12.4")[1], "7.5");
    sandbox.ok("list 12.4").says(advice);
    sandbox.fails("build 12.4 --with cudnn --offline").says(advice);
    run(sandbox.command("doctor 12.4 --with cudnn").env("CUDAIMG_HOST_ROOT", sandbox.path("no-gpu")))
        .exits(3)
        .says(advice);

    let older = sandbox.fails("build 12.4 --with cudnn=9.10 --offline --locked --platform linux/amd64");
    assert!(!older.stderr.contains("leaves out"), "{}", older.stderr);
    older.says("nvidia_cudnn_cu12-9.10.2.21");
    sandbox.fails("build 12.4 --with cudnn==9.8 --offline").says("cudaimg lock 12.4 --with 'cudnn=9.8'");
    sandbox.write("volta.toml", "extends = '12.4'\nwith = ['cudnn=9.10']");
    assert_eq!(listed_cudnn(&sandbox, "volta.toml"), json!(["9.10.2.21", "5.0"]));
}
