//! A path that the user names for writing loses nothing that cudaimg did not make.

use crate::support::foreign::Editable;
use crate::support::*;

fn build(options: &str) -> String {
    format!("build current {FIXTURE} --flavor base {options}")
}

#[test]
fn an_archive_replaces_only_an_earlier_archive_or_an_empty_file() {
    let sandbox = Sandbox::with_wheels();
    sandbox.write("own.tar", "");
    std::os::unix::fs::symlink("own.tar", sandbox.path("link.tar")).unwrap();
    for name in ["own.tar", "own.tar", "link.tar", "layout"] {
        sandbox.ok(&build(&format!("-o {name}")));
    }
    assert!(sandbox.path("link.tar").is_symlink());

    let packed = |folder: &str| {
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_dir_all(".", sandbox.path(folder)).unwrap();
        tar.into_inner().unwrap()
    };
    sandbox.write("layout/notes.txt", "mine");
    let others = [
        ("data.tar", packed("mirror")),
        ("BACKUP.TAR", packed("layout")),
        ("text.tar", "x".into()),
        ("plain", "x".into()),
    ];
    for (name, content) in others {
        let path = sandbox.write(name, &content);
        for command in [build(""), "test current".into()] {
            sandbox.fails(&format!("{command} -o {name}")).says("is not an image that cudaimg wrote");
        }
        assert_eq!(std::fs::read(path).unwrap(), content);
    }
    sandbox.fails(&build("-o mirror")).says("is no layout");
}

#[test]
fn another_tools_image_keeps_its_tag_in_a_shared_layout() {
    let sandbox = Sandbox::with_wheels();
    Editable::create(&sandbox.path("out"), &[&["file=1"]]);
    let index = || {
        serde_json::from_slice::<serde_json::Value>(&std::fs::read(sandbox.path("out/index.json")).unwrap())
            .unwrap()
    };
    let mut tagged = index();
    tagged["manifests"][0]["annotations"] =
        serde_json::json!({ "org.opencontainers.image.ref.name": "theirs" });
    sandbox.write("out/index.json", tagged.to_string());

    sandbox.fails(&build("-o out -t cuda:theirs")).says("an image that cudaimg did not make");
    assert_eq!(index(), tagged);
    sandbox.ok(&build("-o out -t cuda:ours"));
    sandbox.ok(&build("-o out -t cuda:ours --compression zstd"));
    assert_eq!(index()["manifests"].as_array().unwrap().len(), 2);
}

#[test]
fn no_other_option_replaces_a_users_file() {
    let sandbox = Sandbox::with_wheels();
    for content in
        ["print('mine')\n", "# only a comment\n", "format = 1\nextends = 'current'\n", "version = 1\n"]
    {
        let path = sandbox.write("mine", content);
        for command in [
            "test current --junit mine",
            "each current --junit mine -- true",
            "lock current --offline --lock mine",
            "init mine",
            "samples current mine --own",
            "export current mine --lock fixture.lock --mirror mirror --offline",
            &format!("fetch current {FIXTURE} -o mine"),
        ] {
            sandbox.fails(command).says("mine");
            assert_eq!(std::fs::read_to_string(&path).unwrap(), content, "{command}");
        }
    }
}
