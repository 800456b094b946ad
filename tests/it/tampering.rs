//! Images that two readers could see differently. `e2e::tampering` holds the same edits to Docker.

use serde_json::{Value, json};

use crate::support::foreign::{Editable, read_tar, write_tar};
use crate::support::tampering::BY_FILES;
use crate::support::{FIXTURE, Sandbox, run, sha256};

const BY_DIGEST: &str = "--recipe small.toml --base oci:base --lock fixture.lock --mirror mirror --offline";

type Files = Vec<(String, Vec<u8>)>;

fn edit_json(files: &mut Files, name: &str, edit: impl FnOnce(&mut Value)) {
    let (_, content) = files.iter_mut().find(|(own, _)| own == name).unwrap();
    let mut json = serde_json::from_slice(content).unwrap();
    edit(&mut json);
    *content = json.to_string().into();
}

#[test]
fn an_archives_two_lists_must_name_one_image() {
    let sandbox = Sandbox::with_wheels();
    sandbox.write("other.toml", "extends = 'current'\nentrypoint = ['/other']");
    let archive = |recipe| {
        sandbox.ok(&format!("build {recipe} {FIXTURE} --flavor base -t cuda:1 -o x.tar"));
        read_tar(&sandbox.path("x.tar"))
    };
    let (other, sound) = (archive("other.toml"), archive("current"));
    std::fs::copy(sandbox.path("x.tar"), sandbox.path("sound.tar")).unwrap();
    let list = |name: &str| other.iter().find(|(own, _)| own == name).unwrap().clone();
    let [docker, index] =
        ["manifest.json", "index.json"].map(|name| serde_json::from_slice::<Value>(&list(name).1).unwrap());
    let mut hidden = index["manifests"][0].clone();
    hidden["artifactType"] = json!("text/plain");
    let push = |list: &mut Value, item: &Value| list.as_array_mut().unwrap().push(item.clone());
    let edits: [&dyn Fn(&mut Files); 7] = [
        &|files| edit_json(files, "manifest.json", |json| json[0]["Config"] = docker[0]["Config"].clone()),
        &|files| {
            edit_json(files, "manifest.json", |json| json[0]["Layers"].as_array_mut().unwrap().reverse())
        },
        &|files| edit_json(files, "manifest.json", |json| json[0]["config"] = docker[0]["Config"].clone()),
        &|files| edit_json(files, "manifest.json", |json| push(json, &docker[0])),
        &|files| edit_json(files, "index.json", |json| push(&mut json["manifests"], &hidden)),
        &|files| edit_json(files, "index.json", |json| json["manifeſts"] = index["manifests"].clone()),
        &|files| files.insert(0, list("manifest.json")),
    ];
    let spare = other.iter().filter(|file| file.0.starts_with("blobs/") && !sound.contains(file));
    let with_spare_blobs: Files = sound.iter().chain(spare).cloned().collect();
    let verify = "verify oci:x.tar --lock fixture.lock --mirror mirror --offline --json";
    write_tar(&sandbox.path("x.tar"), &with_spare_blobs);
    assert_eq!(sandbox.ok(verify).json()["verdict"], "identical");
    for (number, edit) in edits.iter().enumerate() {
        let mut files = with_spare_blobs.clone();
        edit(&mut files);
        write_tar(&sandbox.path("x.tar"), &files);
        assert_eq!(sandbox.fails(verify).json()["verdict"], "differs", "{number}");
        sandbox.fails("diff oci:sound.tar oci:x.tar --exit-code").says("! engines may disagree");
    }
}

#[test]
fn a_manifest_must_read_the_same_to_every_engine() {
    let sandbox = Sandbox::with_small_image();
    let edits: [&dyn Fn(&mut Value); 6] = [
        &|manifest| manifest["Layers"] = json!([]),
        &|manifest| manifest["manifests"] = json!([]),
        &|manifest| manifest["mediaType"] = json!("application/vnd.oci.image.index.v1+json"),
        &|manifest| manifest["layers"][0]["urls"] = json!(["http://127.0.0.1:9/layer"]),
        &|manifest| manifest["layers"][0]["mediaType"] = json!("text/plain"),
        &|manifest| {
            manifest["layers"][0]["annotations"] =
                json!({ "containerd.io/snapshot/stargz/toc.digest": sha256("") })
        },
    ];
    for edit in edits {
        let mut image = sandbox.add_layers(&[]);
        sandbox.ok(&format!("verify oci:out {BY_DIGEST}"));
        edit(&mut image.manifest);
        image.save();
        sandbox.fails(&format!("verify oci:out {BY_DIGEST}")).says("! engines may disagree");
    }
}

#[test]
fn another_layer_format_never_passes() {
    let sandbox = Sandbox::with_small_image();
    for (format, status) in [(0, 1), (1, 3), (2, 3), (99, 3)] {
        let mut image = sandbox.add_layers(&[]);
        image.config["cudaimg.plan"]["layer_format"] = json!(format);
        image.save();
        for options in [BY_FILES, BY_DIGEST] {
            run(&mut sandbox.command(&format!("verify oci:out {options}"))).exits(status);
        }
    }
}

#[test]
fn layers_stack_as_in_an_engine() {
    let sandbox = Sandbox::with_small_image();
    sandbox.add_layers(&[vec!["usr/", "usr/bin/", "usr/bin/bash=#!"]]);
    sandbox.ok(&format!("verify oci:out {BY_FILES}")).says("verified by content");
    for (layers, named) in [
        (vec![vec!["bin/bash=script", "usr/bin/bash=#!"]], "+ /bin/bash"),
        (vec![vec!["bin/.wh.none="]], "~ /bin (type link -> folder)"),
        (vec![vec!["tmp/.wh.none="]], "~ /tmp (mode 1777 -> 0755)"),
        (
            vec![vec!["usr/bin/su=su", "4755 x => usr/bin/su"], vec![".wh.x="]],
            "/x is a hard link that changes",
        ),
        (vec![vec!["x -> usr/bin", "x/bash=#!"], vec![".wh.x="]], "/x/bash lies behind a link"),
        (vec![vec!["opt/.wh.a=", "opt/a/", "opt/a/b=b"]], "is a whiteout that engines apply differently"),
        (vec![vec!["opt/a=file", "opt/a/", "opt/a/b=b"]], "comes twice"),
    ] {
        sandbox.add_layers(&layers);
        sandbox.fails(&format!("verify oci:out {BY_FILES}")).says(named);
        sandbox.fails("diff oci:sound oci:out --exit-code").says(named);
    }
}

#[test]
fn a_setting_cannot_hide_behind_another_spelling() {
    let sandbox = Sandbox::with_small_image();
    let edits: [&dyn Fn(&mut Value); 3] = [
        &|config| config["config"]["user"] = Value::Null,
        &|config| config["config.User"] = config["config"]["User"].take(),
        &|config| config["config"]["Labels.cudaimg.note"] = json!(""),
    ];
    for edit in edits {
        let mut image = sandbox.add_layers(&[]);
        edit(&mut image.config);
        image.save();
        sandbox.fails(&format!("verify oci:out {BY_FILES}"));
    }
}

#[test]
fn a_narrowed_check_still_sees_every_image_that_the_platform_could_get() {
    let sandbox = Sandbox::with_small_image();
    let entry = || {
        serde_json::from_slice::<Value>(&std::fs::read(sandbox.path("out/index.json")).unwrap()).unwrap()["manifests"][0].take()
    };
    let mut image: Editable = sandbox.add_layers(&[]);
    let mut sound = entry();
    image.config["variant"] = json!("v3");
    image.save();
    let mut preferred = entry();
    sound["platform"] = json!({ "os": "linux", "architecture": "amd64" });
    preferred["platform"] = json!({ "os": "linux", "architecture": "amd64", "variant": "v3" });
    sandbox
        .write("out/index.json", json!({ "schemaVersion": 2, "manifests": [sound, preferred] }).to_string());
    sandbox.fails(&format!("verify oci:out {BY_DIGEST} --platform amd64")).says("cannot have built");
}

/// By digest no edit passes. By files, `verify` passes just what `diff` finds the same.
#[test]
fn random_edits_never_pass_unseen() {
    let (sandbox, mut passed) = (Sandbox::with_small_image(), 0);
    for seed in 0..24 {
        let (_, edit) = sandbox.tamper(seed);
        let status = |arguments: String| run(&mut sandbox.command(&arguments)).status;
        assert_eq!(status(format!("verify oci:out {BY_DIGEST}")), Some(1), "{edit}");
        let diff = sandbox.ok("diff oci:sound oci:out --times --json").json()["platforms"][0].take();
        let is_same = diff["files"] == json!([])
            && diff["ambiguities"] == json!([])
            && diff["settings"].as_array().unwrap().iter().all(|setting| setting["name"] == "history");
        assert_eq!(status(format!("verify oci:out {BY_FILES}")), Some((!is_same).into()), "{edit}");
        passed += usize::from(is_same);
    }
    assert!((1..12).contains(&passed), "{passed}");
}
