//! Pushing to and pulling from stand-ins with the habits of hosted registries.

use crate::support::*;

const IN_TOTO: &str = "application/vnd.in-toto+json";

fn as_user(sandbox: &Sandbox, registry: &Registry, arguments: &str) -> Ran {
    let mut command = sandbox.command(&arguments.replace("HOST", &registry.host));
    run(command.envs(login_variables(&registry.host)))
}

#[test]
fn each_takes_an_image_twice_and_gives_it_back() {
    let sandbox = Sandbox::with_wheels();
    for hosted in Hosted::ALL {
        let registry = Registry::like(hosted);
        for _again in [false, true] {
            let push =
                format!("push current --flavor base {FIXTURE} HOST/team/cuda:1 HOST/team/copy:1 --json");
            let ran = as_user(&sandbox, &registry, &push).exits(0);
            let pushed = ran.says("with its SBOM").json();
            assert_eq!(registry.tagged("team/copy", "1").as_deref(), pushed["digest"].as_str(), "{hosted:?}");
            let types =
                Vec::from_iter(pushed["attestations"].as_array().unwrap().iter().map(|one| &one["type"]));
            let sbom = if hosted == Hosted::GitLab { IN_TOTO } else { "application/spdx+json" };
            assert_eq!(types, [sbom, IN_TOTO], "{hosted:?}");
        }
        as_user(&sandbox, &registry, "verify HOST/team/cuda:1 --lock fixture.lock --mirror mirror").exits(0);
        let scopes = registry.take_calls().into_iter().flat_map(|call| call.query("scope"));
        assert_eq!(
            scopes.into_iter().find(|scope| !scope.starts_with("repository:team/")),
            None,
            "{hosted:?}"
        );
    }
}

#[test]
fn a_tag_that_may_not_move_is_not_blamed_on_the_login() {
    let sandbox = Sandbox::with_wheels();
    for hosted in Hosted::ALL.into_iter().filter(|hosted| *hosted != Hosted::Ghcr) {
        let registry = Registry::like(hosted);
        let push = |flavor| {
            as_user(&sandbox, &registry, &format!("push current --flavor {flavor} {FIXTURE} HOST/cuda:1"))
        };
        let first = push("base").exits(0).stdout;
        let refused = push("runtime").exits(1).says("does not let this tag move");
        assert!(!refused.stderr.contains("docker login"), "{}", refused.stderr);
        assert_eq!(registry.tagged("cuda", "1"), Some(first));
    }
}

#[test]
fn a_forbidden_head_request_does_not_end_a_push() {
    let sandbox = Sandbox::with_wheels();
    for status in [403, 412] {
        let registry = Registry::start();
        registry.on_call(move |call| (call.method == "HEAD").then(|| Mishap::Reply(Reply::new(status))));
        let pushed =
            as_user(&sandbox, &registry, &format!("push current --flavor base {FIXTURE} HOST/cuda:1"))
                .exits(0);
        assert_eq!(registry.tagged("cuda", "1"), Some(pushed.stdout));
    }
}

#[test]
fn a_registry_that_rejects_spdx_gets_the_sbom_as_an_in_toto_statement() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::like(Hosted::GitLab));
    let push = format!("push current --flavor base {FIXTURE} HOST/cuda:1");
    let digest = as_user(&sandbox, &registry, &push).exits(0).stdout;
    let entry = &registry.document("cuda", &digest.replace(':', "-"))["manifests"][0];
    assert_eq!(entry["annotations"]["in-toto.io/predicate-type"], "https://spdx.dev/Document");
    let layer = &registry.document("cuda", entry["digest"].as_str().unwrap())["layers"][0]["digest"];
    let blob = registry.storage().blobs[&("cuda".into(), layer.as_str().unwrap().into())].clone();
    let statement: serde_json::Value = serde_json::from_slice(&blob).unwrap();
    assert_eq!(statement["subject"][0]["digest"]["sha256"], digest["sha256:".len()..]);
    assert_eq!(statement["predicate"], as_user(&sandbox, &registry, "sbom HOST/cuda:1").exits(0).json());
}

#[test]
fn rejected_attestations_fail_the_push_before_a_tag_moves() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    registry.on_call(|call| {
        call.is("PUT", "manifests/sha256-")
            .then(|| Mishap::Reply(Reply::error(403, "DENIED", "not that tag")))
    });
    let push = format!("push current --flavor base {FIXTURE} HOST/cuda:1");
    as_user(&sandbox, &registry, &push).exits(1).says("not that tag").says("--no-attestations");
    assert_eq!(registry.tagged("cuda", "1"), None);

    // The layer records only save time, so their rejection is a warning.
    let push = format!("{push} --no-attestations --cache-from HOST/cuda:1");
    let pushed = as_user(&sandbox, &registry, &push).exits(0).says("will not serve --cache-from");
    assert_eq!(registry.tagged("cuda", "1"), Some(pushed.stdout));
}
