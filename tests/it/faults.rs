//! Killed runs, shared and damaged caches, and unwilling disks. Each ends in the clean digest or a clear error.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Instant;

use crate::support::*;

/// A toolkit with one library large enough for a kill to land inside it.
fn toolkit() -> Sandbox {
    let sandbox = Sandbox::with_wheels();
    let mut library = vec![0; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut library);
    sandbox.replace_wheel(
        "cuda-nvcc",
        zip_of([("nvidia/cu13/bin/nvcc", &library[..]), ("nvidia/cu13/bin/nvcc.profile", b"")]),
    );
    sandbox
}

/// The options that make `current` download from `sandbox`'s mirror folder.
fn downloading(sandbox: &Sandbox) -> String {
    let mirror = sandbox.path("mirror");
    let host = serve_http(move |call, _| match std::fs::read(mirror.join(&call.path()[1..])) {
        Ok(file) => Some(Reply::new(200).body(file)),
        Err(_) => Some(Reply::new(404)),
    });
    format!(
        "current --components nvcc {}",
        FIXTURE.replace("--mirror mirror", &format!("--mirror http://{host}"))
    )
}

fn files_below(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

/// Kills `command(round)` at 50 seeded moments of its run from an empty cache, and runs it again.
fn kill_and_rerun(sandbox: &Sandbox, command: impl Fn(usize) -> String, check: impl Fn(usize, Ran)) {
    let started = Instant::now();
    check(0, sandbox.ok(&command(0)));
    let whole_run = started.elapsed();
    let mut moments = fastrand::Rng::with_seed(7);
    let mut cut_short = 0;
    for round in 1..=50 {
        std::fs::remove_dir_all(sandbox.path("cache")).unwrap();
        let mut child =
            sandbox.command(&command(round)).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(whole_run.mul_f64(moments.f64()));
        child.kill().unwrap();
        cut_short += usize::from(child.wait().unwrap().code().is_none());
        check(round, sandbox.ok(&command(round)));
        assert_eq!(files_below(sandbox.path("cache/v1/tmp")), [] as [PathBuf; 0]);
    }
    assert!(cut_short > 0, "every run ended before its kill");
}

#[test]
#[ignore = "end to end: a hundred runs"]
fn a_killed_fetch_is_finished_by_the_next() {
    let sandbox = toolkit();
    let (options, clean) = (downloading(&sandbox), toolkit());
    let wheel = std::fs::read(clean.path(wheel_file("cuda-nvcc"))).unwrap();
    kill_and_rerun(
        &sandbox,
        |round| format!("fetch {options} -o {round}/mirror"),
        |round, _| {
            let folder = sandbox.path(round.to_string());
            assert!(std::fs::read(folder.join(wheel_file("cuda-nvcc"))).unwrap() == wheel);
            std::fs::remove_file(folder.join("mirror/.cudaimg-mirror")).unwrap();
            assert!(files_below(&folder).iter().all(|file| file.extension().is_some_and(|end| end == "whl")));
            std::fs::remove_dir_all(folder).unwrap();
        },
    );
}

#[test]
#[ignore = "end to end: a hundred runs"]
fn a_killed_build_is_finished_by_the_next() {
    let sandbox = toolkit();
    let options = downloading(&sandbox);
    let clean = toolkit().ok(&format!("build current --components nvcc {FIXTURE}")).stdout;
    kill_and_rerun(
        &sandbox,
        |_| format!("build {options} -o out"),
        |_, ran| {
            assert_eq!(ran.stdout, clean);
            assert_eq!(BuiltImage::read_all(sandbox.path("out")).len(), 1);
            assert_eq!(std::fs::read_dir(sandbox.path("out")).unwrap().count(), 3);
            std::fs::remove_dir_all(sandbox.path("out")).unwrap();
        },
    );
}

#[test]
#[ignore = "end to end: a hundred runs"]
fn a_killed_push_is_finished_by_the_next() {
    let sandbox = toolkit();
    let options = format!("current --components nvcc {FIXTURE}");
    let clean = toolkit().ok(&format!("build {options}")).stdout;
    let registries = Vec::from_iter((0..=50).map(|_| Registry::start()));
    kill_and_rerun(
        &sandbox,
        |round| format!("build {options} --push -t {}/cuda:1", registries[round].host),
        |round, _| {
            assert_eq!(registries[round].tagged("cuda", "1").as_ref(), Some(&clean));
            let manifest = registries[round].document("cuda", "1");
            let blobs = std::mem::take(&mut registries[round].storage().blobs);
            for layer in manifest["layers"].as_array().unwrap() {
                assert!(blobs.contains_key(&("cuda".into(), layer["digest"].as_str().unwrap().into())));
            }
        },
    );
}

#[test]
fn four_builds_share_an_empty_cache_and_one_layout() {
    let sandbox = toolkit();
    let options = downloading(&sandbox);
    let extras = ["", "", "--with nccl", "--compression zstd"];
    let digests = std::thread::scope(|scope| {
        let (sandbox, options) = (&sandbox, &options);
        let start = |(n, extra)| {
            scope.spawn(move || sandbox.ok(&format!("build {options} {extra} -o out -t cuda:{n}")))
        };
        let builds = Vec::from_iter(extras.iter().enumerate().map(start));
        Vec::from_iter(builds.into_iter().map(|build| build.join().unwrap().stdout))
    });

    let alone = toolkit();
    assert_eq!(
        digests,
        extras.map(|extra| alone.ok(&format!("build current --components nvcc {FIXTURE} {extra}")).stdout)
    );
    let index: serde_json::Value =
        serde_json::from_slice(&std::fs::read(sandbox.path("out/index.json")).unwrap()).unwrap();
    let tags = index["manifests"].as_array().unwrap().iter().map(|entry| entry["annotations"].to_string());
    assert_eq!(BTreeSet::from_iter(tags).len(), 4);
    assert_eq!(BuiltImage::read_all(sandbox.path("out")).len(), 4);
}

#[test]
fn whatever_is_damaged_in_the_cache_is_made_again() {
    let sandbox = toolkit();
    let build = format!("build {} -o out", downloading(&sandbox));
    let clean = sandbox.ok(&build).stdout;
    let truncate = |content: &mut Vec<u8>| content.truncate(content.len() / 2);
    let alter = |content: &mut Vec<u8>| {
        let middle = content.len() / 2;
        content[middle] ^= 1;
    };
    for folder in ["blobs", "records"] {
        for damage in [truncate, alter] {
            for file in files_below(sandbox.path("cache/v1").join(folder)) {
                let (mut content, time) =
                    (std::fs::read(&file).unwrap(), file.metadata().unwrap().modified().unwrap());
                damage(&mut content);
                std::fs::write(&file, content).unwrap();
                std::fs::File::open(&file).unwrap().set_modified(time).unwrap();
            }
            assert_eq!(sandbox.ok(&build).stdout, clean);
            BuiltImage::read(sandbox.path("out"));
        }
    }
}

#[test]
fn a_disk_that_fills_is_named_and_spoils_nothing() {
    let sandbox = toolkit();
    let clean = toolkit().ok(&format!("build current --components nvcc {FIXTURE}")).stdout;
    // A limit on the size of files fails a write halfway, as a full disk or a quota does.
    let limited =
        |arguments: &str| run(&mut sandbox.command_after("trap '' XFSZ; ulimit -f 1000", arguments));
    let from_folder = format!("build current --components nvcc {FIXTURE}");
    for build in [&format!("build {}", downloading(&sandbox)), &from_folder] {
        limited(build).exits(1).says(sandbox.path("cache").to_str().unwrap()).says("--cache-dir");
    }
    assert_eq!(sandbox.ok(&from_folder).stdout, clean);
    limited(&format!("{from_folder} -o out.tar")).exits(1).says("out.tar");
    assert!(
        !files_below(sandbox.path("")).iter().any(|file| file.parent() == Some(&sandbox.path(""))
            && file.extension().is_none_or(|end| end != "lock"))
    );
}

#[test]
fn a_read_only_cache_serves_what_it_has() {
    let sandbox = toolkit();
    let build = format!("build current --components nvcc {FIXTURE}");
    let clean = sandbox.ok(&build).stdout;
    let chmod = |mode, name| {
        run(std::process::Command::new("chmod").args(["-R", mode]).arg(sandbox.path(name))).exits(0)
    };
    chmod("a+rwX", "");
    chmod("a-w", "cache");
    let as_user = |arguments: &str| run(without_root(&mut sandbox.command_after(":", arguments)));
    assert_eq!(as_user(&format!("{build} -o out")).exits(0).stdout, clean);
    BuiltImage::read(sandbox.path("out"));
    as_user(&format!("{build} --compression zstd"))
        .exits(1)
        .says("cannot write to the cache")
        .says("--cache-dir");
    chmod("u+w", "cache");
}

#[test]
fn tmpdir_is_never_needed() {
    let sandbox = toolkit();
    let mut build = sandbox.command(&format!("build {} -o out.tar", downloading(&sandbox)));
    let digest = run(build.env("TMPDIR", sandbox.path("missing"))).exits(0).stdout;
    assert_eq!(digest, toolkit().ok(&format!("build current --components nvcc {FIXTURE}")).stdout);
}
