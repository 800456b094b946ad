use std::io::Write;

use bstr::ByteSlice;
use serde_json::json;

use crate::support::foreign::{Editable, gzipped, tar_of};
use crate::support::{
    BuiltImage, Elf, FIXTURE, Ran, Registry, Sandbox, member_content, run, runfile, runfile_build,
};

const INPUTS: &str = "--lock fixture.lock --mirror mirror --offline";
const CUDART: &str = "/usr/local/cuda-13.5/targets/x86_64-linux/lib/libcudart.so.13";

/// A sandbox with the image in `out`.
fn built(selection: &str) -> Sandbox {
    let sandbox = Sandbox::with_wheels();
    sandbox.ok(&format!("build current {FIXTURE} {selection} -o out"));
    sandbox
}

fn verify(options: &str) -> String {
    format!("verify oci:out {INPUTS} {options}")
}

#[track_caller]
fn not_tried(sandbox: &Sandbox, arguments: &str) -> Ran {
    run(&mut sandbox.command(arguments)).exits(3).says("--recipe FILE")
}

/// The place of libcudart's layer, and its tar with one byte of that file changed.
fn tampered(image: &Editable) -> (usize, Vec<u8>) {
    let find = |place| {
        let mut tar = image.layer(place);
        let start = tar.find(member_content("lib/libcudart.so.13"))?;
        tar[start] ^= 1;
        Some((place, tar))
    };
    (0..image.layer_count()).find_map(find).unwrap()
}

#[test]
fn an_image_of_a_shipped_recipe_is_held_to_that_recipe_and_the_users_pins() {
    let sandbox = Sandbox::with_wheels();
    let mut build =
        sandbox.command(&format!("build current {FIXTURE} --components cublas --with cudnn -o out.tar"));
    let digest = run(build.env("SOURCE_DATE_EPOCH", "1700000000")).exits(0).stdout;
    let ran = sandbox.ok(&format!("verify oci:out.tar {INPUTS} --cache-dir empty"));
    let recipe = "13.5 --flavor devel --components cudnn --source wheels --base scratch";
    assert_eq!(ran.stdout, format!("verified: {digest} is what its recipe builds ({recipe})"));

    not_tried(&sandbox, "verify oci:out.tar --mirror mirror --offline").says("toolkit.inputs");
    not_tried(&sandbox, &format!("verify oci:out.tar {INPUTS} --base debian12")).says("system.name");
}

#[test]
fn every_selection_of_a_shipped_recipe_is_found_again() {
    for selection in [
        "",
        "--flavor runtime --with nccl",
        "--flavor runtime --components nvrtc",
        "--flavor base --with cublas,cccl --compression zstd",
        "--components nvcc,cupti",
    ] {
        assert_eq!(built(selection).ok(&verify("--json")).json()["verdict"], "identical", "{selection}");
    }
}

#[test]
fn settings_of_its_own_need_the_recipe() {
    for (line, field) in [
        ("env.LD_PRELOAD = '/x.so'", "settings.env"),
        ("entrypoint = ['/x']", "settings.entrypoint"),
        ("cmd = ['/x']", "settings.cmd"),
        ("labels.a = 'b'", "settings.labels"),
        ("user = '7'", "settings.user"),
        ("workdir = '/w'", "settings.workdir"),
        ("wheels.layout.write = [{ path = 'bin/x', text = 'x', beside = 'include' }]", "toolkit.layouts"),
    ] {
        let sandbox = Sandbox::with_wheels();
        sandbox.write("r.toml", format!("extends = 'current'\nflavor = 'base'\n{line}"));
        sandbox.ok(&format!("build r.toml {FIXTURE} -o out"));
        not_tried(&sandbox, &verify("")).says(field);
        sandbox.ok(&verify("--recipe r.toml --base scratch"));
    }
}

#[test]
fn one_changed_byte_is_named_whichever_digests_were_fixed_up() {
    for fixed_up in ["none", "the manifest's", "all"] {
        let sandbox = built("--flavor runtime");
        let mut image = Editable::open(&sandbox.path("out"));
        let (place, tar) = tampered(&image);
        let rootfs = image.config["rootfs"].clone();
        match fixed_up {
            "none" => image.overwrite_blob(place, &gzipped(&tar)),
            _ => {
                image.set_layer(place, &tar);
                if fixed_up != "all" {
                    image.config["rootfs"] = rootfs;
                }
                image.save();
            }
        }
        sandbox
            .fails(&verify(""))
            .says(&format!("~ {CUDART} (content)"))
            .says(&format!("layer {}", place + 1));
        let report = sandbox.fails(&verify("--json")).json();
        assert_eq!(report["verdict"], "differs");
        assert_eq!(report["platforms"][0]["files"].as_array().unwrap().len(), 1, "{fixed_up}");
    }
}

#[test]
fn no_changed_byte_of_a_blob_passes_even_when_the_cache_shares_it() {
    let sandbox = built("--flavor base");
    let image = Editable::open(&sandbox.path("out"));
    let path = image.layer_path(tampered(&image).0);
    let sound = std::fs::read(&path).unwrap();
    let mut packed = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(member_content("lib/libcudart.so.13").as_bytes()).unwrap();
    let in_cudart = sound.find(packed.finish().unwrap()).unwrap() + 5;
    for offset in [in_cudart, 0, 4, sound.len() / 2, sound.len() - 1] {
        let mut damaged = sound.clone();
        damaged[offset] ^= 0x10;
        std::fs::write(&path, damaged).unwrap();
        let ran = sandbox.fails(&verify("")).says("the blobs are not those of");
        assert!(offset != in_cudart || ran.stdout.contains(CUDART), "{}", ran.stdout);
    }
}

#[test]
fn an_added_layer_and_a_changed_setting_are_named() {
    let sandbox = built("--flavor base");
    let mut image = Editable::open(&sandbox.path("out"));
    image.push_layer(&tar_of(&["etc/ld.so.preload=/x.so"]));
    image.config["config"]["User"] = json!("1000");
    image.save();
    let ran = sandbox.fails(&verify("")).says(&format!("+ layer {}", image.layer_count()));
    ran.says("+ /etc/ld.so.preload").says(r#"+ setting config.User: "1000""#).says("NOT verified");
}

#[test]
fn across_formats_files_are_compared_and_it_says_so() {
    let sandbox = built("--flavor base");
    let mut image = Editable::open(&sandbox.path("out"));
    image.docker_save(&sandbox.path("saved.tar"), "cuda:saved");
    sandbox.ok(&format!("verify oci:saved.tar {INPUTS}")).says("in another format");
    sandbox
        .ok(&verify("--recipe current --flavor base --base scratch --compression zstd"))
        .says("files were compared");

    let by_recipe = verify("--recipe current --flavor base --base scratch --compression zstd");
    assert_eq!(sandbox.ok(&format!("{by_recipe} --json")).json()["verdict"], "same-files");
    let (place, tar) = tampered(&image);
    image.set_layer(place, &tar);
    image.save();
    sandbox.fails(&by_recipe).says("files were compared").says(CUDART);
}

#[test]
fn every_platform_is_verified() {
    let sandbox = built("--components cudart --platform linux/arm64,linux/amd64");
    assert_eq!(sandbox.ok(&verify("--json")).json()["verdict"], "identical");
    sandbox.ok(&verify("--recipe current --components cudart --base scratch")).says("verified: ");

    let [amd, arm] = &BuiltImage::read_all(sandbox.path("out"))[..] else { panic!("two platforms") };
    let only_arm = arm.layer_digests().into_iter().find(|digest| !amd.layer_digests().contains(digest));
    let digest = only_arm.unwrap().replace(':', "/");
    std::fs::remove_file(sandbox.path(format!("out/blobs/{digest}"))).unwrap();
    sandbox.write(format!("out/blobs/{digest}"), gzipped(&tar_of(&["other=1"])));
    sandbox.fails(&verify("")).says("linux/arm64:");
    sandbox.ok(&verify("--platform amd64")).says("(linux/amd64 only)");
}

#[test]
fn a_recipes_files_are_compared() {
    let sandbox = Sandbox::with_wheels();
    sandbox.write("notes.txt", "first");
    sandbox.write(
        "r.toml",
        "extends = 'current'\nflavor = 'base'\nfiles = [{ from = 'notes.txt', to = '/opt/notes' }]",
    );
    sandbox.ok(&format!("build r.toml {FIXTURE} -o out"));
    not_tried(&sandbox, &verify("")).says("files or steps of its own");
    sandbox.ok(&verify("--recipe r.toml --base scratch"));

    sandbox.write("notes.txt", "second");
    sandbox.fails(&verify("--recipe r.toml --base scratch")).says("~ /opt/notes (content");
}

#[test]
fn a_record_is_not_trusted() {
    for (pointer, value, cause) in [
        ("/toolkit/inputs/0/pins/0/name", json!("--index-url=x"), "a name or a version"),
        ("/toolkit/inputs/0/pins/0/file", json!("../fixture.lock"), "relative path"),
        ("/toolkit/inputs/0/pins/0/file", json!("pool/%2e%2e/%2e%2e/secret"), "toolkit.inputs"),
        ("/toolkit/inputs/0/pins/0/sha256", json!(null), "toolkit.inputs"),
        ("/toolkit/layouts", json!({}), "lacks the layout"),
        ("/format", json!(3), "reads up to 2"),
        ("/system/image", json!({ "registry": "localhost:1/base:moving" }), "not named by its digest"),
        ("/platform", json!("linux/arm64"), "in: platform"),
        ("/system/name", json!("oci:out"), "system.name"),
        ("/toolkit", json!(7), "record of its recipe is damaged"),
    ] {
        let sandbox = built("--flavor base");
        let mut image = Editable::open(&sandbox.path("out"));
        *image.config["cudaimg.plan"].pointer_mut(pointer).unwrap() = value;
        image.save();
        not_tried(&sandbox, &verify("")).says(cause);
    }
}

#[test]
fn a_foreign_image_needs_a_recipe() {
    let sandbox = Sandbox::new();
    Editable::create(&sandbox.path("out"), &[&["a=1"]]);
    not_tried(&sandbox, "verify oci:out --offline").says("no record");
}

#[test]
fn an_image_in_a_registry_needs_nothing_but_its_reference() {
    let (sandbox, registry) = (built("--flavor base"), Registry::start());
    let command =
        |reference| format!("verify {reference} --lock fixture.lock --mirror mirror --cache-dir empty");
    sandbox
        .ok(&command(registry.serve_layout("cuda", &sandbox.path("out"))))
        .says("is what its recipe builds");

    let mut image = Editable::open(&sandbox.path("out"));
    let (place, tar) = tampered(&image);
    image.set_layer(place, &tar);
    image.save();
    sandbox
        .fails(&command(registry.serve_layout("cuda", &sandbox.path("out"))))
        .says(&format!("~ {CUDART} (content)"));
}

#[test]
fn a_base_is_pulled_only_if_the_user_names_it() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    Editable::create(&sandbox.path("base"), &[&["etc/", "etc/base=1"]]);
    let base = registry.serve_layout("base", &sandbox.path("base"));
    let base = format!("{base}@{}", registry.tagged("base", "1").unwrap());
    let inputs = "--lock fixture.lock --mirror mirror";
    sandbox.ok(&format!("build current {inputs} --flavor base --base {base} -o out"));
    registry.take_calls();

    not_tried(&sandbox, &format!("verify oci:out {inputs} --cache-dir a")).says("system.image");
    assert_eq!(registry.take_calls().len(), 0);
    sandbox.ok(&format!("verify oci:out {inputs} --cache-dir b --base {base}"));
}

#[test]
fn a_local_base_is_supplied_again_wherever_it_now_lies() {
    let sandbox = Sandbox::with_wheels();
    Editable::create(&sandbox.path("base"), &[&["etc/", "etc/base=1"]]);
    Editable::create(&sandbox.path("other"), &[&["etc/", "etc/base=2"]]);
    sandbox.ok(&format!("build current {INPUTS} --flavor base --base oci:base -o out"));
    std::fs::rename(sandbox.path("base"), sandbox.path("moved")).unwrap();
    not_tried(&sandbox, &verify("")).says("system.image");
    not_tried(&sandbox, &verify("--base oci:other")).says("system.image");
    sandbox.ok(&verify("--base oci:moved --cache-dir empty"));
}

#[test]
fn a_recipe_is_built_at_the_images_own_time_unless_another_is_set() {
    let sandbox = Sandbox::with_wheels();
    let at = |epoch, arguments: &str| run(sandbox.command(arguments).env("SOURCE_DATE_EPOCH", epoch));
    at("1700000000", &format!("build current {FIXTURE} --flavor base -o out")).exits(0);
    let by_recipe = verify("--recipe current --flavor base --base scratch");
    sandbox.ok(&by_recipe).says("verified: ");
    at("5", &by_recipe).exits(1).says("mtime 5 -> 1700000000");
}

#[test]
fn an_app_is_supplied_again() {
    let sandbox = Sandbox::with_system("", &[]);
    sandbox.write("serve", Elf::program().needs("libc.so.6").bytes());
    sandbox.build_on_system("--app serve");
    not_tried(&sandbox, &verify("")).says("app");
    sandbox.ok(&verify("--recipe recipe.toml --app serve --cache-dir empty")).says("verified: ");
}

#[test]
fn runfiles_are_supplied_again_under_any_name_and_in_any_order() {
    let fixture = runfile::flat("4.2", 64);
    let sandbox = fixture.sandbox();
    sandbox.ok(&format!("build 4.2 {} -o out", runfile_build::PINNED));
    let mut from = String::new();
    for (number, (name, _)) in fixture.runfiles.iter().rev().enumerate() {
        std::fs::rename(sandbox.path("mirror").join(name), sandbox.path(number.to_string())).unwrap();
        from += &format!(" --from {number}");
    }
    let verify = "verify oci:out --offline --cache-dir empty --lock runfiles.lock";
    sandbox.fails(verify).says(&fixture.runfiles[0].0);
    sandbox.ok(&format!("{verify}{from}")).says("verified: ");
}

#[test]
fn an_installed_toolkit_is_supplied_again() {
    let sandbox = Sandbox::new();
    sandbox.write("cuda/version.txt", "CUDA Version 12.4.1");
    let library = sandbox.write("cuda/lib64/libcudart.so.12.4.127", "library");
    std::os::unix::fs::symlink(&library, sandbox.path("cuda/lib64/libcudart.so.12")).unwrap();
    sandbox.ok("build 12.4 --offline --base scratch --flavor base --from cuda -o out");
    let verify = "verify oci:out --offline --cache-dir empty";
    not_tried(&sandbox, verify);
    let ran = sandbox.ok(&format!("{verify} --from cuda"));
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    std::fs::write(library, "changed since").unwrap();
    not_tried(&sandbox, &format!("{verify} --from cuda")).says("toolkit.inputs");
}
