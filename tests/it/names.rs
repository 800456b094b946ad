//! What users call a toolkit, and what their images are called.

use crate::support::{FIXTURE, Reply, Sandbox, run, serve_http};

#[test]
fn another_name_for_a_toolkit_gets_a_command_that_lacks_only_its_downloads() {
    let sandbox = Sandbox::new();
    for (name, arguments) in [
        ("nvidia/cuda:12.4.1-devel-ubuntu22.04", "12.4 --base ubuntu22.04 --with nccl"),
        (
            "nvcr.io/nvidia/cuda:12.8.0-cudnn-runtime-ubuntu24.04",
            "12.8 --flavor runtime --base ubuntu24.04 --with cudnn,nccl",
        ),
        ("docker.io/nvidia/cuda:13.0.2-base-rockylinux9@sha256:00", "13.0 --flavor base"),
        ("nvidia/cuda:11.8.0-devel-ubuntu20.04", "11.8 --base ubuntu:20.04 --with nccl"),
        ("nvidia/cuda:10.2-cudnn8-devel-ubuntu18.04", "10.2 --base ubuntu18.04 --with cudnn=8"),
        ("nvidia/cudagl:11.3.0-devel", "11.3 --with nccl,gl"),
        ("nvidia/cuda", "13.5"),
        ("12", "12.9"),
        ("CUDA-9.1", "9.1"),
        ("cu130", "13.0"),
        ("ubuntu:22.04", "current --base ubuntu:22.04"),
    ] {
        sandbox.fails(&format!("build {name}")).says(&format!("\n  cudaimg build {arguments} --load"));
        sandbox
            .fails(&format!("build {arguments} --platform amd64 --offline"))
            .says("in neither the cache nor");
    }
}

#[test]
fn what_does_not_match_is_said() {
    let sandbox = Sandbox::new();
    sandbox.write("mine.toml", "extends = 'nvidia/cuda:12.4.1-devel-ubuntu22.04'");
    for (name, said) in [
        ("nvidia/cuda:12.4.0-devel", "holds 12.4.1 and not 12.4.0"),
        ("12.4.0", "holds 12.4.1 and not 12.4.0"),
        ("nvidia/cuda:12.4.1-devel-ubi9", "no package can be added to ubi9"),
        ("nvidia/cuda:12.7.0-devel", "no recipe for CUDA 12.7.0; the nearest are"),
        ("nvidia/cuda:12.1.1-cudnn8-devel", "cudaimg lock 12.1 --with cudnn=8,nccl\n"),
        ("14", "13.4, 13.5."),
        ("11", "11.0, 11.1,"),
        ("mine.toml", "The recipe is 12.4"),
        ("projects/12", "cannot read the recipe"),
    ] {
        sandbox.fails(&format!("build {name}")).says(said);
    }
    for command in ["list @", "doctor @", "export @ out", "samples @ out", "fetch @", "lock @"] {
        sandbox.fails(&command.replace('@', "nvidia/cuda:13.0.2-devel")).says("The recipe is 13.0");
    }
}

#[test]
fn a_projects_image_keeps_a_name_of_its_own_beside_the_plain_one() {
    let sandbox = Sandbox::with_wheels();
    let engine_with_every_image = serve_http(|call, _| {
        let body =
            r#"{"Version": "29.0.0", "ApiVersion": "1.44", "Id": "sha256:1", "Architecture": "amd64"}"#;
        let body = if call.path().ends_with("/tag") { "" } else { body };
        Some(Reply::new(200).header("Content-Type", "application/json").body(body))
    });
    let tags = |arguments: &str| {
        let mut build = sandbox.command(&format!("build {arguments} {FIXTURE} --flavor base --json"));
        let built = run(build.env("DOCKER_HOST", format!("tcp://{engine_with_every_image}"))).exits(0).json();
        serde_json::from_value::<Vec<String>>(built[0]["tags"].clone()).unwrap()
    };
    let [first, second] = ["a/my äpp", "b/my äpp"].map(|folder| {
        sandbox.write(format!("{folder}/cudaimg.toml"), "extends = 'current'");
        tags(&format!("'{folder}/cudaimg.toml' --load"))
    });
    assert_eq!([&first[0], &second[0]], ["cudaimg:13.5-base-cudaimg-scratch"; 2]);
    assert!(first[1].starts_with("cudaimg:13.5-base-cudaimg-scratch-my--pp-") && first[1] != second[1]);
    assert_eq!(tags("'b/../a/my äpp/cudaimg.toml' --load"), first);
    assert_eq!(tags("'a/my äpp/cudaimg.toml' -o out.tar"), first[..1]);
    assert_eq!(tags("'a/my äpp/cudaimg.toml' --load -t mine:1"), ["mine:1"]);
    assert_eq!(tags("current --load"), ["cudaimg:13.5-base-scratch"]);
}
