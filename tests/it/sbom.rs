//! The SBOM and the provenance, printed and attached.

use serde_json::{Value, json};

use crate::support::*;

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list.as_array().unwrap().iter().find(|entry| entry["name"] == name)
}

#[test]
fn both_documents_name_the_image_and_each_wheel_by_its_hash() {
    let sandbox = Sandbox::with_wheels();
    let recipe = format!("current --components curand {FIXTURE}");
    let digest = sandbox.ok(&format!("build {recipe} -o out")).stdout.replace("sha256:", "");
    let wheel = sha256(std::fs::read(sandbox.path(wheel_file("curand"))).unwrap());

    let printed = sandbox.ok(&format!("sbom {recipe}"));
    let packages = &printed.json()["packages"];
    let curand = named(packages, "nvidia-curand").unwrap();
    assert_eq!(packages[0]["checksums"][0]["checksumValue"], digest);
    assert_eq!(curand["checksums"], json!([{"algorithm": "SHA256", "checksumValue": wheel}]));
    assert_eq!(
        curand["externalRefs"][0]["referenceLocator"],
        "pkg:pypi/nvidia-curand@1?file_name=nvidia_curand-1-py3-none-any.whl"
    );
    assert_eq!(named(packages, "nvidia-cublas"), None);
    let terms = named(&printed.json()["hasExtractedLicensingInfos"], "nvidia-curand").unwrap().clone();
    let folder = "usr/local/cuda-13.5/licenses/nvidia-curand";
    assert!(
        terms["licenseId"] == curand["licenseDeclared"]
            && terms["extractedText"].to_string().contains(folder)
    );
    assert!(BuiltImage::read(sandbox.path("out")).files.contains_key(&format!("{folder}/License.txt")));

    let elsewhere = Sandbox::new().ok(&format!("sbom oci:{}", sandbox.path("out").display()));
    assert_eq!(elsewhere.stdout, printed.stdout);

    let statement = sandbox.ok("sbom oci:out --provenance").json();
    assert_eq!(statement["subject"][0]["digest"]["sha256"], digest);
    let inputs = &statement["predicate"]["buildDefinition"]["resolvedDependencies"];
    assert_eq!(named(inputs, "nvidia_curand-1-py3-none-any.whl").unwrap()["digest"]["sha256"], wheel);
}

#[test]
fn a_runfiles_components_come_from_it_and_its_patches() {
    let sandbox = runfile::nested().sandbox();
    let sbom = sandbox.ok(&format!("sbom 9.1 {}", runfile_build::PINNED)).json();
    let packages = sbom["packages"].as_array().unwrap();
    let cublas = &named(&sbom["packages"], "cuda-cublas").unwrap()["SPDXID"];
    let relationships = sbom["relationships"].as_array().unwrap().iter();
    let sources: Vec<_> = relationships
        .filter(|link| link["spdxElementId"] == *cublas && link["relationshipType"] == "GENERATED_FROM")
        .map(|link| packages.iter().find(|package| package["SPDXID"] == link["relatedSpdxElement"]).unwrap())
        .collect();
    assert_eq!(sources.len(), 4);
    for source in sources {
        let file = sandbox.path("mirror").join(source["packageFileName"].as_str().unwrap());
        assert_eq!(source["checksums"][0]["checksumValue"], sha256(std::fs::read(file).unwrap()));
    }
}

#[test]
fn they_are_pushed_as_referrers_with_a_tag_only_where_the_registry_needs_one() {
    let sandbox = Sandbox::with_wheels();
    let recipe = format!("current --flavor base {FIXTURE}");
    for has_api in [true, false] {
        let registry = Registry::start();
        registry.storage().has_referrers_api = has_api;
        let push = format!("push {recipe} {}/cuda:1 --json", registry.host);
        let bare = sandbox.ok(&format!("{push} --no-attestations")).json();
        assert_eq!((&bare["attestations"], registry.storage().manifests.len()), (&json!([]), 2));

        let tag = bare["digest"].as_str().unwrap().replace(':', "-");
        let signature = json!({"digest": "sha256:0", "unknown": true});
        if !has_api {
            let index = json!({"schemaVersion": 2, "manifests": [signature]}).to_string();
            registry.storage().add_manifest(
                "cuda",
                &tag,
                "application/vnd.oci.image.index.v1+json",
                index.as_bytes(),
            );
            let mut storage = registry.storage();
            let any = storage.manifests[&("cuda".into(), tag.clone())].clone();
            storage.manifests.insert(("cuda".into(), "sha256:0".into()), any);
        }
        sandbox.ok(&push);
        let pushed = sandbox.ok(&push).json();
        for (index, option) in ["", "--provenance"].into_iter().enumerate() {
            let attached = &pushed["attestations"][index];
            let manifest = registry.document("cuda", attached["digest"].as_str().unwrap());
            let printed = sandbox.ok(&format!("sbom {recipe} {option}")).stdout + "\n";
            assert_eq!(manifest["subject"]["digest"], pushed["digest"]);
            assert_eq!(manifest["layers"][0]["digest"], format!("sha256:{}", sha256(printed)));
        }
        assert_eq!(registry.tagged("cuda", &tag).is_none(), has_api);
        if !has_api {
            let listed = &registry.document("cuda", &tag)["manifests"];
            assert_eq!((&listed[0], &listed[4]), (&signature, &Value::Null));
            assert_eq!(listed[1]["artifactType"], "application/spdx+json");
            assert_eq!(listed[2]["artifactType"], "application/vnd.in-toto+json");
        }
    }
}

#[test]
fn an_image_from_another_tool_is_pushed_as_it_is_and_has_no_sbom() {
    let (sandbox, registry) = (Sandbox::new(), Registry::start());
    let config = br#"{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": []}}"#;
    let config = registry.storage().add_blob("other", "application/vnd.oci.image.config.v1+json", config);
    let manifest = json!({"schemaVersion": 2, "config": config, "layers": []}).to_string();
    registry.storage().add_manifest(
        "other",
        "latest",
        "application/vnd.oci.image.manifest.v1+json",
        manifest.as_bytes(),
    );
    let host = &registry.host;
    sandbox.fails(&format!("sbom {host}/other")).says("records no plan");
    let pushed = sandbox.ok(&format!("push {host}/other {host}/copy --json")).json();
    assert_eq!((&pushed["attestations"], &pushed["blobs"]["mounted"]), (&json!([]), &json!(1)));
    assert_eq!(registry.tagged("copy", "latest"), registry.tagged("other", "latest"));
}
