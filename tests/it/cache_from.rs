//! `--cache-from`: a machine with an empty cache, and an image that was pushed earlier.

use std::collections::BTreeSet;
use std::io::Read;

use serde_json::{Value, json};

use crate::support::foreign::{Editable, gzipped};
use crate::support::*;

const RECIPE: &str = "recipe.toml --lock fixture.lock";
const RECORDS: &str = "application/vnd.cudaimg.layer-records.v1+gzip";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const FILES: &str = "user = 'dev'\nentrypoint = ['/app/start']\n\
                     files = [{ from = 'start', to = '/app/start' }, { from = 'note', to = '/app/note' }]";

/// A project whose `mirror` is its only way to inputs, so that a command without it shows that it needs none.
struct Ci {
    sandbox: Sandbox,
    registry: Registry,
    image: String,
}

impl Ci {
    fn of(sandbox: Sandbox, registry: Registry) -> Self {
        sandbox.write("start", "#!/bin/bash\n");
        sandbox.write("note", "first");
        std::fs::set_permissions(sandbox.path("start"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        Self { image: format!("{}/team/cuda:1", registry.host), sandbox, registry }
    }

    fn new() -> Self {
        Self::of(Sandbox::with_system(&format!("flavor = 'base'\n{FILES}"), &[]), Registry::start())
    }

    /// With the image pushed, and one file changed since.
    fn pushed(self, options: &str) -> Self {
        self.anew(&format!("push {RECIPE} --mirror mirror {options} IMAGE")).exits(0);
        self.sandbox.write("note", "second");
        self
    }

    fn again(&self, arguments: &str) -> Ran {
        let arguments = arguments.replace("IMAGE", &self.image).replace("HOST", &self.registry.host);
        self.registry.take_calls();
        run(self.sandbox.command(&arguments).envs(login_variables(&self.registry.host)))
    }

    /// With an empty cache.
    fn anew(&self, arguments: &str) -> Ran {
        let _ = std::fs::remove_dir_all(self.sandbox.path("cache"));
        self.again(arguments)
    }

    fn cold_digest(&self, options: &str) -> String {
        self.anew(&format!("build {RECIPE} --mirror mirror {options}")).exits(0).stdout
    }

    /// The layers that the last command asked for, of those that any image in the registry has.
    fn pulled(&self) -> Vec<String> {
        let documents = Vec::from_iter(self.registry.storage().manifests.values().cloned());
        let documents = documents.iter().map(|(_, text)| serde_json::from_slice::<Value>(text).unwrap());
        let images = documents.filter(|it| it["artifactType"].is_null() && it["layers"].is_array());
        let layers: BTreeSet<_> = images
            .flat_map(|image| image["layers"].as_array().unwrap().clone())
            .map(|layer| layer["digest"].as_str().unwrap().to_owned())
            .collect();
        let calls = self.registry.take_calls().into_iter().filter(|call| call.method == "GET");
        let asked = calls.filter_map(|call| Some(call.path().split_once("/blobs/")?.1.to_owned()));
        asked.filter(|digest| layers.contains(digest)).collect()
    }

    /// The tag of the image's list of referrers, the list, and where in it the records are.
    fn referrers(&self) -> (String, Value, usize) {
        let tag = self.registry.tagged("team/cuda", "1").unwrap().replace(':', "-");
        let list = self.registry.document("team/cuda", &tag);
        let place = list["manifests"].as_array().unwrap().iter().position(|it| it["artifactType"] == RECORDS);
        (tag, list, place.unwrap())
    }

    fn records_manifest(&self) -> Value {
        let (_, list, place) = self.referrers();
        self.registry.document("team/cuda", list["manifests"][place]["digest"].as_str().unwrap())
    }

    fn records(&self) -> String {
        let digest = self.records_manifest()["layers"][0]["digest"].as_str().unwrap().to_owned();
        let (packed, mut text) =
            (self.registry.storage().blobs[&("team/cuda".into(), digest)].clone(), String::new());
        flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut text).unwrap();
        text
    }

    fn replace_records(&self, packed: &[u8], edit: impl Fn(&mut Value)) {
        let ((tag, mut list, place), mut manifest) = (self.referrers(), self.records_manifest());
        let mut storage = self.registry.storage();
        manifest["layers"][0] = storage.add_blob("team/cuda", RECORDS, packed);
        edit(&mut manifest);
        let mut entry =
            storage.add_manifest("team/cuda", "edited", MANIFEST, manifest.to_string().as_bytes());
        entry["artifactType"] = manifest["artifactType"].clone();
        list["manifests"][place] = entry;
        storage.add_manifest(
            "team/cuda",
            &tag,
            list["mediaType"].as_str().unwrap(),
            list.to_string().as_bytes(),
        );
    }
}

#[test]
fn a_changed_file_goes_up_with_no_input_and_no_layer_fetched_and_all_is_as_from_a_cold_build() {
    for has_api in [false, true] {
        let ci = Ci::new();
        ci.registry.storage().has_referrers_api = has_api;
        let ci = ci.pushed("");
        for note in ["second", "third"] {
            ci.sandbox.write("note", note);
            let warm = ci.anew(&format!("push {RECIPE} --cache-from IMAGE IMAGE --json")).exits(0).json();
            assert_eq!(ci.pulled(), [""; 0]);
            // The file's layer, the configuration, the SBOM, the provenance and the records.
            assert_eq!(warm["blobs"]["uploaded"], 5);
            let cold = ci.anew(&format!("push {RECIPE} --mirror mirror IMAGE --json")).exits(0).json();
            assert_eq!((&cold["digest"], &cold["attestations"]), (&warm["digest"], &warm["attestations"]));
            assert_eq!(cold["blobs"]["uploaded"], 0);
        }
    }
}

#[test]
fn a_push_of_a_cached_image_and_one_without_attestations_serve_too() {
    let ci = Ci::new();
    ci.cold_digest("");
    ci.again(&format!("push {RECIPE} IMAGE")).exits(0);
    ci.anew(&format!(
        "push {RECIPE} --cache-from IMAGE --no-attestations --components cudart HOST/team/bare:1"
    ))
    .exits(0);
    ci.anew(&format!("build {RECIPE} --components cudart --cache-from HOST/team/bare:1")).exits(0);
}

#[test]
fn hosted_registries_give_the_records_back_or_say_that_they_refuse_them() {
    for hosted in Hosted::ALL {
        let ci =
            Ci::of(Sandbox::with_system(&format!("flavor = 'base'\n{FILES}"), &[]), Registry::like(hosted));
        let pushed = ci.anew(&format!("push {RECIPE} --mirror mirror --cache-from IMAGE IMAGE")).exits(0);
        let is_refused = pushed.stderr.contains(&format!("without its {RECORDS}"));
        ci.anew(&format!("build {RECIPE} --cache-from IMAGE")).exits(is_refused.into());
    }
}

#[test]
fn another_repository_mounts_the_layers_and_another_registry_gets_checked_copies() {
    let (ci, other) = (Ci::new().pushed(""), Registry::start());
    let digest = ci.cold_digest("");
    let mounted =
        ci.anew(&format!("build {RECIPE} --cache-from IMAGE --push -t HOST/team/next:1 --json")).exits(0);
    assert_eq!((ci.pulled().len(), ci.registry.tagged("team/next", "1")), (0, Some(digest.clone())));
    assert!(mounted.json()[0]["pushed"]["blobs"]["mounted"].as_u64() >= Some(3), "{mounted:?}");

    let push = |to| ci.anew(&format!("push {RECIPE} --cache-from IMAGE {0}/{to}:1 {0}/{to}2:1", other.host));
    assert_eq!(push("cuda").exits(0).stdout, digest);
    let pulled = ci.pulled();
    assert!(pulled.len() >= 3 && pulled.len() == BTreeSet::from_iter(&pulled).len(), "{pulled:?}");
    ci.anew(&format!("verify {}/cuda:1 --recipe {RECIPE} --mirror mirror", other.host)).exits(0);

    ci.registry.storage().blobs.get_mut(&("team/cuda".into(), pulled[0].clone())).unwrap()[20] ^= 1;
    push("damaged").exits(1).says("does not match its digest").says("without --cache-from");
    assert_eq!(other.tagged("damaged", "1"), None);
}

#[test]
fn an_output_pulls_only_what_it_lacks() {
    let ci = Ci::new().pushed("");
    let digest = ci.cold_digest("");
    let build = |output| ci.anew(&format!("build {RECIPE} --cache-from IMAGE {output}")).exits(0).stdout;
    assert_eq!((build(""), ci.pulled().len()), (digest.clone(), 0));
    assert_eq!(build("-o out"), digest);
    // All but the changed file's and the last, which are made here.
    assert_eq!(ci.pulled().len(), BuiltImage::read(ci.sandbox.path("out")).layer_digests().len() - 2);
    assert_eq!((build("-o out"), ci.pulled().len()), (digest.clone(), 0));
    ci.anew(&format!("build {RECIPE} --cache-from IMAGE -o out.tar")).exits(0).says("are pulled from");
    for output in ["out", "out.tar"] {
        ci.again(&format!("verify oci:{output} --recipe {RECIPE} --mirror mirror")).exits(0).says(&digest);
    }
}

#[test]
fn only_a_new_components_inputs_are_downloaded_and_a_file_that_was_not_read_before_pulls_its_layer() {
    let ci = Ci::of(Sandbox::with_system("flavor = 'base'", &[]), Registry::start()).pushed("");
    let recipe = std::fs::read_to_string(ci.sandbox.path("recipe.toml")).unwrap();
    ci.sandbox.write("recipe.toml", format!("{FILES}\n{recipe}"));
    let wheel = wheel_file("nccl-cu13");
    ci.sandbox.write(wheel.replace("mirror", "few"), std::fs::read(ci.sandbox.path(&wheel)).unwrap());
    let digest = ci.cold_digest("--with nccl");
    assert_eq!(
        ci.anew(&format!("build {RECIPE} --with nccl --mirror few --cache-from IMAGE")).exits(0).stdout,
        digest
    );
    assert!(ci.pulled().len() <= 1);
}

#[test]
fn several_platforms_share_one_image_whose_name_may_have_placeholders() {
    let ci = Ci::of(Sandbox::with_wheels(), Registry::start());
    let (current, name) = ("current --lock fixture.lock --base scratch", "HOST/cuda:{version}-{flavor}");
    let both = ci.anew(&format!("push {current} --platform amd64,arm64 --mirror mirror {name}")).exits(0);
    let again = ci.anew(&format!("push {current} --platform amd64,arm64 --cache-from {name} {name}"));
    assert_eq!((again.exits(0).says("cuda:13.5-devel").stdout, ci.pulled().len()), (both.stdout, 0));
    ci.anew(&format!("build {current} --platform arm64 --flavor runtime --cache-from HOST/cuda:13.5-devel"))
        .exits(0);

    // As `docker manifest create` would join them.
    let entries = ["amd64", "arm64"].map(|arch| {
        ci.anew(&format!("push {current} --platform {arch} --mirror mirror HOST/parts:{arch}")).exits(0);
        let content = ci.registry.storage().manifests[&("parts".into(), arch.into())].1.clone();
        ci.registry.storage().add_manifest("parts", arch, MANIFEST, &content)
    });
    let index = json!({"schemaVersion": 2, "manifests": entries}).to_string();
    ci.registry.storage().add_manifest(
        "parts",
        "all",
        "application/vnd.oci.image.index.v1+json",
        index.as_bytes(),
    );
    ci.anew(&format!("build {current} --platform amd64,arm64 --cache-from HOST/parts:all")).exits(0);
}

#[test]
fn a_base_images_layers_stay_in_the_registry() {
    let ci = Ci::of(Sandbox::with_wheels(), Registry::start());
    Editable::create(
        &ci.sandbox.path("base"),
        &[&["etc/os-release=ID=some\n", "etc/passwd=root:x:0:0::/:\n"]],
    );
    let base = ci.registry.serve_layout("os", &ci.sandbox.path("base"));
    let base = format!("{base}@{}", ci.registry.tagged("os", "1").unwrap());
    // The base has no shell for the entry point.
    let files = FILES.replace("entrypoint = ['/app/start']", "");
    ci.sandbox
        .write("recipe.toml", format!("extends = 'current'\nflavor = 'base'\nbase = '{base}'\n{files}"));
    let ci = ci.pushed("");
    let digest = ci.cold_digest("");
    let pushed = ci.anew(&format!("push {RECIPE} --cache-from IMAGE IMAGE")).exits(0);
    assert_eq!((pushed.stdout, ci.pulled()), (digest, vec![]));
}

#[test]
fn an_app_needs_no_input_until_it_loads_another_library() {
    let ci = Ci::of(Sandbox::with_system("", &[]), Registry::start());
    let program = |needs, rpath| ci.sandbox.write("serve", Elf::program().needs(needs).rpath(rpath).bytes());
    program("libc.so.6", "/a");
    ci.anew(&format!("push {RECIPE} --app serve --mirror mirror IMAGE")).exits(0);
    program("libc.so.6", "/b");
    let digest = ci.cold_digest("--app serve");
    let pushed = ci.anew(&format!("push {RECIPE} --app serve --cache-from IMAGE IMAGE")).exits(0);
    assert_eq!((pushed.stdout, ci.pulled()), (digest, vec![]));

    program("libz.so.1", "/b");
    for options in ["--app serve", "--flavor base"] {
        let digest = ci.cold_digest(options);
        let build = format!("build {RECIPE} {options} --mirror mirror --cache-from IMAGE -o out");
        assert_eq!(ci.anew(&build).exits(0).stdout, digest);
    }
}

#[test]
fn an_image_that_is_of_no_use_costs_one_line_and_a_cold_build() {
    let ci = Ci::new().pushed("");
    let (digest, records) = (ci.cold_digest(""), gzipped(ci.records().as_bytes()));
    let builds_saying = |options: &str, why: &str| {
        let ran = ci.anew(&format!("build {RECIPE} --mirror mirror {options}")).exits(0).says(why);
        assert_eq!(
            (ran.stderr.matches("without --cache-from").count(), &ran.stdout),
            (1, &digest),
            "{}",
            ran.stderr
        );
    };
    builds_saying("--cache-from HOST/team/cuda:2", "There is no");
    builds_saying("--cache-from IMAGE --offline", "--offline rules out");
    assert!(ci.registry.take_calls().is_empty());
    ci.anew(&format!("push {RECIPE} --mirror mirror --no-attestations HOST/team/bare:1")).exits(0);
    builds_saying("--cache-from HOST/team/bare:1", "no layer records");

    for (packed, why) in [
        (&records[..records.len() / 2], "damaged"),
        (&gzipped(b"{\"layers\": 7}"), "damaged"),
        (&vec![0; (8 << 20) + 1], "over the limit"),
    ] {
        ci.replace_records(packed, |_| {});
        builds_saying("--cache-from IMAGE", why);
    }
    ci.replace_records(&records, |manifest| manifest["annotations"]["cudaimg.made-by"] = json!("9.9.9"));
    builds_saying("--cache-from IMAGE", "no layer records of cudaimg");
    ci.replace_records(&records, |manifest| {
        manifest["annotations"]["cudaimg.made-by"] = json!(env!("CARGO_PKG_VERSION"));
        manifest["artifactType"] = json!(RECORDS.replace("v1", "v2"));
    });
    builds_saying("--cache-from IMAGE", "no layer records of cudaimg");
    ci.registry.on_call(|call| {
        call.is("GET", "manifests").then(|| Mishap::Reply(Reply::error(403, "DENIED", "no")))
    });
    builds_saying("--cache-from IMAGE", "warning");
}

#[test]
fn records_that_unpack_to_too_much_are_refused() {
    let ci = Ci::new().pushed("");
    ci.replace_records(&gzipped(format!("{{\"layers\": {{\"{}", "a".repeat(64 << 20)).as_bytes()), |_| {});
    ci.anew(&format!("build {RECIPE} --mirror mirror --cache-from IMAGE")).exits(0).says("64 MiB unpacked");
}

#[test]
fn false_records_reach_no_later_command() {
    let ci = Ci::new().pushed("");
    let honest = ci.cold_digest("");
    let forged = ci.records().replace("Package: bash", "Package: hsab");
    ci.replace_records(&gzipped(forged.as_bytes()), |_| {});
    let misled = ci.anew(&format!("build {RECIPE} --cache-from IMAGE --push -t HOST/team/next:1 -o out"));
    assert_ne!(misled.exits(0).stdout, honest);

    ci.again(&format!("build {RECIPE} --offline")).exits(1).says("neither the cache nor a --mirror");
    ci.again(&format!("verify HOST/team/next:1 --recipe {RECIPE} --mirror mirror"))
        .exits(1)
        .says("NOT verified");
    assert_eq!(ci.again(&format!("build {RECIPE} --mirror mirror")).stdout, honest);
    assert!(!ci.again(&format!("sbom {RECIPE} --mirror mirror")).exits(0).stdout.contains("hsab"));
}

#[test]
fn the_verify_that_a_push_suggests_works_as_it_is_printed() {
    let ci = Ci::new();
    let options = "--mirror=mirror --offline --flavour runtime --components cudart --compression zstd -j 1";
    let pushed = ci.anew(&format!("build {RECIPE} {options} --push -t IMAGE --json")).exits(0);
    let next = pushed.stderr.split_once("Next: cudaimg ").unwrap().1;
    ci.anew(next).exits(0).says("is what its recipe builds");
}

#[test]
fn wrong_usage_is_refused() {
    let ci = Ci::new();
    ci.anew(&format!("build {RECIPE} --cache-from oci:out")).exits(2).says("REGISTRY/REPOSITORY:TAG");
    ci.anew("push IMAGE HOST/copy:1 --cache-from IMAGE").exits(2).says("is for a recipe");
    ci.anew("verify IMAGE --cache-from IMAGE").exits(2);
}
