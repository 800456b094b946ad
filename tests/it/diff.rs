use serde_json::json;

use crate::support::foreign::Editable;
use crate::support::{Sandbox, run};

type Layers<'a> = &'a [&'a [&'a str]];

fn pair(old: Layers, new: Layers) -> (Sandbox, Editable, Editable) {
    let sandbox = Sandbox::new();
    let (old, new) =
        (Editable::create(&sandbox.path("old"), old), Editable::create(&sandbox.path("new"), new));
    (sandbox, old, new)
}

/// The lines about files.
fn changes(old: Layers, new: Layers) -> Vec<String> {
    let (sandbox, ..) = pair(old, new);
    let stdout = sandbox.ok("diff oci:old oci:new").stdout;
    stdout.lines().filter(|line| line.get(1..3) == Some(" /")).map(String::from).collect()
}

#[test]
fn each_kind_of_change_is_named() {
    let old = ["same=1", "edited=abc", "grown=a", "gone=1", "su=1", "link -> a", "pipe"];
    let new = ["same=1", "edited=abd", "grown=ab", "came=12", "4755 su=1", "link -> b", "pipe|"];
    assert_eq!(
        changes(&[&old], &[&new]),
        [
            "+ /came (2 B)",
            "~ /edited (content)",
            "- /gone (1 B)",
            "~ /grown (content 1 bytes -> 2 bytes)",
            "~ /link (target a -> b)",
            "~ /pipe (type file -> pipe)",
            "~ /su (mode 0755 -> 4755)",
        ]
    );
}

#[test]
fn whiteouts_remove_what_a_shared_layer_holds() {
    let base: &[&str] = &["a/", "a/old=1", "b/", "b/old=1", "c=1"];
    let top: &[&str] = &["a/", "a/new=1", "a/.wh..wh..opq", ".wh.b"];
    assert_eq!(
        changes(&[base], &[base, top]),
        ["+ /a/new (1 B)", "- /a/old (1 B)", "- /b (folder)", "- /b/old (1 B)"]
    );
}

#[test]
fn only_the_resulting_files_count() {
    let flat: &[&str] = &["usr/", "usr/lib/", "usr/lib/a=1", "usr/lib/b=1", "lib -> usr/lib"];
    let stacked: Layers =
        &[&["usr/lib/a=0", "lib -> usr/lib", "x=1"], &["usr/lib/a=1", "usr/lib/b => usr/lib/a", ".wh.x"]];
    assert_eq!(changes(&[flat], stacked), [""; 0]);
    assert_eq!(changes(&[&["a=1"], &["a=3"]], &[&["a=2"], &["a=3"]]), [""; 0]);
}

#[test]
fn a_shared_layer_is_read_only_if_it_can_matter() {
    let base: &[&str] = &["etc/", "etc/a=0", "etc/b=0"];
    let (sandbox, old, new) = pair(&[base, &["etc/", "etc/a=1"]], &[base, &["etc/", "etc/a=2"]]);
    for image in [&old, &new] {
        std::fs::remove_file(image.layer_path(0)).unwrap();
    }
    sandbox.ok("diff oci:old oci:new").says("~ /etc/a (content)");

    let other: &[&str] = &["etc/", "etc/b=2"];
    assert_eq!(changes(&[base, &["etc/", "etc/a=0"]], &[base, other]), ["~ /etc/b (content)"]);
}

#[test]
fn settings_are_compared_by_name() {
    let (sandbox, mut old, mut new) = pair(&[&["a=1"]], &[&["a=1"]]);
    old.config["config"] = json!({ "Env": ["PATH=/bin", "KEPT=1"], "User": "1000" });
    new.config["config"] =
        json!({ "Env": ["KEPT=1", "PATH=/sbin"], "Volumes": { "/data": {} }, "Labels": { "x\n+ /y": "1" } });
    old.save();
    new.save();
    let ran = sandbox.ok("diff oci:old oci:new");
    assert_eq!(
        ran.stdout.lines().collect::<Vec<_>>(),
        [
            r#"~ setting config.Env.PATH: "/bin" -> "/sbin""#,
            "+ setting config.Labels.x\u{fffd}+ /y: \"1\"",
            r#"- setting config.User: "1000""#,
            "+ setting config.Volumes./data: true",
        ]
    );
}

#[test]
fn json_and_exit_code_serve_scripts() {
    let (sandbox, old, _) = pair(&[&["a=1"]], &[&["a=2"]]);
    let report = run(&mut sandbox.command("diff oci:old oci:new --json --exit-code")).exits(1).json();
    assert_eq!(report["same"], false);
    assert_eq!(report["platforms"][0]["files"][0]["new"]["sha256"], crate::support::sha256("2"));

    old.docker_save(&sandbox.path("saved.tar"), "old:1");
    sandbox.ok("diff oci:old oci:saved.tar --exit-code").says("same files and settings");
}

#[test]
fn a_damaged_layer_is_an_error() {
    let (sandbox, _, new) = pair(&[&["a=1"]], &[&["a=2"]]);
    new.overwrite_blob(0, b"not what the digest says");
    sandbox.fails("diff oci:old oci:new").says("is damaged");
}

#[test]
fn a_sparse_file_of_any_stated_size_is_refused_at_once() {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::GNUSparse);
    header.set_mode(0o644);
    header.set_size(0);
    let gnu = header.as_gnu_mut().unwrap();
    gnu.set_real_size(1 << 60);
    gnu.sparse[0].set_offset(1 << 60);
    gnu.sparse[0].set_length(0);
    let mut tar = tar::Builder::new(Vec::new());
    tar.append_data(&mut header, "hole", std::io::empty()).unwrap();

    let (sandbox, _, mut new) = pair(&[], &[]);
    new.push_layer(&tar.into_inner().unwrap());
    new.save();
    sandbox.fails("diff oci:old oci:new").says("sparse files are over the limit of 1 GiB");
}

#[test]
fn debian_packages_come_first_and_stand_for_their_files() {
    let system = |version: &str, other: &str| {
        [
            format!(
                "var/lib/dpkg/status=Package: libc6\nVersion: {version}\n\nPackage: ca-certificates\nVersion: {version}\n\nPackage: kept\nVersion: 1\n\nPackage: {other}\nVersion: 3\n"
            ),
            "var/lib/dpkg/info/libc6:amd64.list=/.\n/lib\n/lib/libc.so.6\n".into(),
            format!("var/lib/dpkg/info/libc6:amd64.md5sums={version}"),
            "var/lib/dpkg/info/kept.list=/usr/lib/kept\n".into(),
            format!("etc/ssl/certs/root.pem -> {version}.crt"),
            "lib -> usr/lib".into(),
            format!("usr/lib/libc.so.6={version}"),
            format!("usr/lib/kept={version}"),
        ]
    };
    let (old, new) = (system("1", "gone"), system("2", "came"));
    let (sandbox, ..) = pair(&[&old.each_ref().map(String::as_str)], &[&new.each_ref().map(String::as_str)]);
    let ran = sandbox.ok("diff oci:old oci:new").says("--all-files");
    assert_eq!(
        Vec::from_iter(ran.stdout.lines().filter(|line| !line.contains(" layer "))),
        [
            "~ Debian package ca-certificates: 1 -> 2 (1 file)",
            "+ Debian package came: 3",
            "- Debian package gone: 3",
            "~ Debian package libc6: 1 -> 2 (2 files)",
            "~ /usr/lib/kept (content)",
            "~ /var/lib/dpkg/status (content)",
        ]
    );
    sandbox.ok("diff oci:old oci:new --all-files").says("~ /usr/lib/libc.so.6 (content)");
    let report = &sandbox.ok("diff oci:old oci:new --json").json()["platforms"][0];
    assert_eq!(report["debian_packages"][3], json!({ "name": "libc6", "old": "1", "new": "2" }));
    assert_eq!(report["files"][2]["package"], "libc6");
}
