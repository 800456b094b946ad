use std::collections::BTreeMap;
use std::fs::{File, FileTimes};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Barrier};
use std::time::{Duration, SystemTime};

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::support::foreign::Editable;
use crate::support::{FIXTURE, Reply, Sandbox, run, serve_http, sha256, wheel_file};

/// A blob of 1,000 bytes that was last used some days ago.
fn blob(sandbox: &Sandbox, start: &str, days: u64) -> PathBuf {
    let content = format!("{start:1000}");
    let path = sandbox.write(format!("cache/v1/blobs/{}", sha256(&content)), content);
    let then = SystemTime::now() - Duration::from_secs(days * 86_400);
    File::open(&path).unwrap().set_times(FileTimes::new().set_accessed(then).set_modified(then)).unwrap();
    path
}

#[test]
fn show_counts_each_kind() {
    let sandbox = Sandbox::new();
    sandbox.ok("cache").says("0 B in 0 files");
    let paths = ["PK one", "PK two", "!<arch>", "#!/bin/sh"].map(|start| blob(&sandbox, start, 0));
    std::fs::hard_link(&paths[0], sandbox.path("linked")).unwrap();
    sandbox.ok("cache").says("4.0 kB in 4 files (1.0 kB shared with layouts)");
    let shown = sandbox.ok("cache show --json").json();
    let kinds =
        shown["kinds"].as_array().unwrap().iter().map(|kind| format!("{} {}", kind["kind"], kind["bytes"]));
    assert_eq!(kinds.collect::<Vec<_>>(), [r#""runfiles" 1000"#, r#""wheels" 2000"#, r#""packages" 1000"#]);
}

#[test]
fn prune_takes_the_least_recently_used_and_looking_is_no_use() {
    let sandbox = Sandbox::new();
    let paths = [40, 20, 10, 0].map(|days| blob(&sandbox, &days.to_string(), days));
    let left = || paths.iter().map(|path| path.exists()).collect::<Vec<_>>();
    sandbox.ok("cache show");
    sandbox.ok("cache check");
    sandbox.ok("cache prune --all --dry-run").says("would remove 4.0 kB");
    sandbox.ok("cache prune");
    assert_eq!(left(), [true; 4]);
    sandbox.ok("cache prune --older-than 30d");
    assert_eq!(left(), [false, true, true, true]);
    sandbox.ok("cache prune --max-size 2.5kB");
    assert_eq!(left(), [false, false, true, true]);
    assert_eq!(sandbox.ok("cache prune --all --json").json()["removed"]["bytes"], 2000);
    assert_eq!(left(), [false; 4]);
}

#[test]
fn check_names_damage_and_repair_removes_only_that() {
    let sandbox = Sandbox::new();
    let (sound, altered) = (blob(&sandbox, "sound", 0), blob(&sandbox, "altered", 0));
    std::fs::write(&altered, "x").unwrap();
    let record = sandbox.write(format!("cache/v1/records/layers/{}.json", "a".repeat(64)), "{");
    sandbox.fails("cache check").says(altered.to_str().unwrap()).says("a.json").says("--repair");
    sandbox.ok("cache check --repair");
    assert_eq!([sound.exists(), altered.exists(), record.exists()], [true, false, false]);
    sandbox.ok("cache check").says("0 damaged");
}

#[test]
fn prune_waits_for_a_running_build_while_show_and_check_do_not() {
    let sandbox = Sandbox::with_wheels();
    let digest = sandbox.ok(&format!("build current {FIXTURE} --flavor base --cache-dir other")).stdout;
    let (wheel, step) =
        (std::fs::read(sandbox.path(wheel_file("cuda-runtime"))).unwrap(), Arc::new(Barrier::new(2)));
    let servers_step = step.clone();
    let host = serve_http(move |_, _| {
        servers_step.wait();
        servers_step.wait();
        Some(Reply::new(200).body(wheel.clone()))
    });
    let start = |arguments: &str| {
        sandbox.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let unused = blob(&sandbox, "PK", 0);
    let build = start(&format!(
        "build current --lock fixture.lock --mirror http://{host} --offline --base scratch --flavor base -o out"
    ));
    step.wait();

    sandbox.ok("cache show");
    sandbox.ok("cache check");
    let mut prune = start("cache prune --all");
    let said = BufReader::new(prune.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(said.starts_with("waiting") && unused.exists(), "{said}");
    step.wait();

    assert_eq!(build.wait_with_output().unwrap().stdout.trim_ascii(), digest.as_bytes());
    assert!(prune.wait().unwrap().success());
    sandbox.ok("cache").says("0 B in 0 files");
    sandbox.ok("verify oci:out --lock fixture.lock --mirror mirror --offline");
}

/// Made by hand from the description in docs/locks.md. If this fails, the format needs a new number.
#[test]
fn a_cache_of_format_1_is_read() {
    let sandbox = Sandbox::with_wheels();
    let record = |kind: &str, key: &str, record: Value| {
        let sealed = json!({ "sha256": sha256(record.to_string()), "record": record });
        sandbox.write(format!("cache/v1/records/{kind}/{key}.json"), sealed.to_string());
    };
    let wheel = std::fs::read(sandbox.path(wheel_file("cuda-runtime"))).unwrap();
    sandbox.write(format!("cache/v1/blobs/{}", sha256(&wheel)), &wheel);
    sandbox.write("cache/v2/blobs/of-a-later-cudaimg", "");

    // With its layer gone, only the record can say what the image holds.
    Editable::create(&sandbox.path("old"), &[]);
    let layer = Editable::create(&sandbox.path("new"), &[&["unread=1"]]).layer_path(0);
    std::fs::remove_file(&layer).unwrap();
    let meta = json!({ "kind": { "file": { "size": 7 } }, "mode": 0o644, "uid": 0, "gid": 0 });
    let entries = json!([["noted", { "meta": meta, "sha256": sha256("content"), "mtime": 0 }]]);
    record("scans", layer.file_name().unwrap().to_str().unwrap(), json!({ "entries": entries }));

    sandbox.ok("cache check").says("in 2 files: 0 damaged");
    sandbox.ok("diff oci:old oci:new").says("+ /noted (7 B)");
    sandbox.ok("build current --lock fixture.lock --offline --base scratch --flavor base");
    sandbox.ok("cache prune --all");
    assert!(sandbox.path("cache/v2/blobs/of-a-later-cudaimg").exists());
}

#[test]
fn a_build_writes_format_1_as_described() {
    let sandbox = Sandbox::with_wheels();
    sandbox.ok(&format!("build current {FIXTURE} --flavor base"));
    let files = walkdir::WalkDir::new(sandbox.path("cache")).into_iter().map(Result::unwrap);
    let (mut blobs, mut records) = (0, 0);
    for file in files.filter(|file| !file.file_type().is_dir()) {
        let content = std::fs::read(file.path()).unwrap();
        let name = file.path().strip_prefix(sandbox.path("cache")).unwrap().to_str().unwrap();
        match name.split('/').collect::<Vec<_>>()[..] {
            ["v1", "lock"] => assert_eq!(content, b""),
            ["v1", "blobs", hash] => {
                assert_eq!(hash, sha256(content));
                blobs += 1;
            }
            ["v1", "records", _, key] if key.len() == 64 + ".json".len() => {
                let sealed: BTreeMap<String, &RawValue> = serde_json::from_slice(&content).unwrap();
                assert_eq!(sealed["sha256"].get().trim_matches('"'), sha256(sealed["record"].get()));
                records += 1;
            }
            _ => panic!("docs/locks.md has no word of {name}"),
        }
    }
    assert!(blobs > 0 && records > 0);
}

#[test]
fn what_a_killed_build_left_goes_unasked_and_a_partial_download_by_pruning() {
    let sandbox = Sandbox::new();
    let scratch = ["v1/tmp/.tmpDeAd01", "v1/tmp/.tmp0123456789abcdefDeAd01/tree/file", "views/.tmpDeAd01/a"];
    let scratch = scratch.map(|name| sandbox.write(format!("cache/{name}"), "half"));
    for name in ["part", "clients/.tmpDeAd01/a.whl"] {
        sandbox.write(format!("cache/v1/tmp/{}.{name}", sha256("")), "half");
    }
    sandbox.ok("cache").says("8 B in 2 files");
    assert!(scratch.iter().all(|path| !path.exists()));
    sandbox.ok("cache prune");
    assert_eq!(sandbox.path("cache/v1/tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn a_users_files_in_the_cache_folder_are_neither_counted_nor_removed() {
    let sandbox = Sandbox::with_wheels();
    let names = [
        "v1/train/a.csv",
        "v1/notes.txt",
        "v1/blobs/photo.jpg",
        "v1/blobs/2024/a.bin",
        "v1/records/a.csv",
        "v1/records/patients/1.json",
        "v1/tmp/draft.txt",
        "v1/tmp/.tmp_notes",
        "v1/tmp/video.part",
        "trees/v1/oak/contents.json",
        "trees/v1/elm.txt",
        "views/.tmpl/index.html",
    ];
    let own = names.map(|name| sandbox.write(format!("cache/{name}"), "mine"));
    sandbox.ok(&format!("build current {FIXTURE} --flavor base"));
    for command in ["prune", "check --repair", "prune --older-than 0s", "prune --max-size 0", "prune --all"] {
        sandbox.ok(&format!("cache {command}"));
        assert_eq!(own.iter().find(|path| !path.exists()), None, "{command}");
    }
    sandbox.ok("cache").says("0 B in 0 files");
}

#[test]
fn a_bad_limit_is_wrong_usage() {
    for limit in ["--max-size lots", "--older-than 30", "--all --max-size 1GB"] {
        run(&mut Sandbox::new().command(&format!("cache prune {limit}"))).exits(2);
    }
}
