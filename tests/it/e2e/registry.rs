//! The real toolkit pushed to the real `docker-registry`, and judged by other people's tools.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use super::cudaimg;
use crate::support::*;

const BASE: &str = "current --flavor base";

/// Someone who has logged in to one registry, as `docker login` would leave it.
struct User {
    sandbox: Sandbox,
    /// A proxy that hangs up, so that no tool reaches anything but loopback.
    dead_end: String,
}

impl User {
    fn of(host: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("docker/config.json", json!({"auths": {host: {"auth": encoded_login()}}}).to_string());
        Self { sandbox, dead_end: format!("http://{}", serve_http(|_, _| None)) }
    }

    fn cudaimg(&self, arguments: &str) -> Command {
        let mut command = cudaimg(arguments);
        command.env("DOCKER_CONFIG", self.sandbox.path("docker"));
        command
    }

    #[track_caller]
    fn ok(&self, arguments: &str) -> Ran {
        run(&mut self.cudaimg(arguments)).exits(0)
    }

    fn tool(&self, command_line: &str) -> Command {
        let words = shlex::split(command_line).unwrap();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.sandbox.path(""));
        command.env("DOCKER_CONFIG", self.sandbox.path("docker")).env("HOME", self.sandbox.path("home"));
        command.env("HTTPS_PROXY", &self.dead_end).env("HTTP_PROXY", &self.dead_end);
        command.env("SYFT_CHECK_FOR_APP_UPDATE", "false").env("COSIGN_PASSWORD", "");
        command
    }

    #[track_caller]
    fn runs(&self, command_line: &str) -> Ran {
        run(&mut self.tool(command_line)).exits(0)
    }
}

#[test]
#[ignore = "needs docker-registry, Docker, skopeo, crane and the real toolkit"]
fn docker_skopeo_and_crane_accept_the_digest_that_build_printed() {
    for setup in [Setup::Anonymous, Setup::Basic, Setup::Bearer, Setup::Tls] {
        let registry = RealRegistry::start(setup);
        let (user, name) = (User::of(&registry.host), format!("{}/team/cuda:1", registry.host));
        let mut push = user.cudaimg(&format!("build {BASE} --push -t {name}"));
        let mut crane = user.tool(&format!("crane validate --remote {name}"));
        let mut trust = "--src-tls-verify=false".to_owned();
        if setup == Setup::Tls {
            push.arg("--registry-ca").arg(registry.authority());
            crane.env("SSL_CERT_FILE", registry.authority());
            trust = format!("--src-cert-dir {}", registry.authority().parent().unwrap().display());
        }
        let digest = run(&mut push).exits(0).stdout;

        // crane refuses a token service on a loopback address.
        if setup != Setup::Bearer {
            run(&mut crane).exits(0).says("PASS");
        }
        user.runs(&format!("skopeo copy {trust} docker://{name} dir:copy"));
        let copied = std::fs::read(user.sandbox.path("copy/manifest.json")).unwrap();
        assert_eq!(format!("sha256:{}", sha256(copied)), digest);
        let pulled = user.runs(&format!("docker pull {name}"));
        let ran = run(&mut user.tool(&format!("docker run --rm --network=none {name} ldconfig -p")));
        user.runs(&format!("docker image rm {name}"));
        pulled.says(&format!("Digest: {digest}"));
        ran.exits(0).says("libcudart.so");
    }
}

#[test]
#[ignore = "needs docker-registry and the real toolkit"]
fn only_what_the_registry_lacks_is_uploaded() {
    let registry = RealRegistry::start(Setup::Bearer);
    let (user, host) = (User::of(&registry.host), &registry.host);
    let push = |flavor: &str, repository: &str| {
        let recipe = format!("current --components curand --flavor {flavor}");
        let built = user.ok(&format!("build {recipe} --push -t {host}/{repository}:{flavor} --json")).json();
        let layers = built[0]["platforms"][0]["layers"].as_array().unwrap().iter();
        let layers: BTreeSet<_> = layers.map(|layer| layer["digest"].as_str().unwrap().to_owned()).collect();
        (layers, built[0]["pushed"]["blobs"].clone())
    };
    let (runtime, _) = push("runtime", "cuda");
    let (devel, blobs) = push("devel", "cuda");
    assert_eq!(runtime.difference(&devel).count(), 1, "only the last layer is the flavour's own");
    // Besides layers: the configuration, the SBOM, the provenance and the layer records.
    assert_eq!(blobs["uploaded"], devel.difference(&runtime).count() + 4);

    let (_, repeated) = push("devel", "cuda");
    assert_eq!((&repeated["uploaded"], &repeated["mounted"]), (&json!(0), &json!(0)));
    let (_, elsewhere) = push("devel", "other");
    assert_eq!((&elsewhere["uploaded"], &elsewhere["mounted"]), (&json!(0), &repeated["present"]));
}

#[test]
#[ignore = "needs docker-registry, crane and the real toolkit"]
fn through_a_faulty_proxy_the_tag_moves_only_to_a_whole_image() {
    let registry = RealRegistry::start(Setup::Anonymous);
    let proxy = Registry::proxy(&registry.host, Guard::Bearer { uses: 9 });
    let (user, direct) = (User::of(&proxy.host), format!("{}/cuda:1", registry.host));
    let tagged = || user.runs(&format!("crane digest {direct}")).stdout;
    let old = user.ok(&format!("push {BASE} --base scratch {direct}")).stdout;

    let push = format!("push {BASE} {}/cuda:1", proxy.host);
    let (reached, halfway) = mpsc::channel();
    proxy.on_call(move |call| call.is("PUT", "digest=").then(|| reached.send(())).map(|_| Mishap::LoseReply));
    let mut child = user.cudaimg(&push).stderr(Stdio::null()).spawn().unwrap();
    let waited = halfway.recv_timeout(Duration::from_secs(600));
    child.kill().unwrap();
    child.wait().unwrap();
    waited.unwrap();
    assert_eq!(tagged(), old);

    proxy.on_call(every_kind_of_fault());
    let new = user.ok(&push).says("429").says("503").says("the connection failed").stdout;
    assert_eq!((&new, &new), (&tagged(), &user.ok(&format!("build {BASE}")).stdout));
    user.runs(&format!("crane validate --remote {direct}")).says("PASS");
}

#[test]
#[ignore = "needs docker-registry"]
fn the_real_registrys_refusals_name_it_and_the_remedy() {
    let sandbox = Sandbox::with_wheels();
    for (setup, cause, remedy) in [
        (Setup::ReadOnly, "is read-only", "push to another"),
        (Setup::Basic, "refused the credentials", "docker login"),
        (Setup::Bearer, "refused the credentials", "docker login"),
        (Setup::Tls, "unknown authority", "--registry-ca"),
    ] {
        let registry = RealRegistry::start(setup);
        let mut push = sandbox.command(&format!("push {BASE} {FIXTURE} {}/cuda:1", registry.host));
        push.envs(login_variables(&registry.host)).env("CUDAIMG_REGISTRY_PASSWORD", "wrong-password");
        let refused = run(&mut push).exits(1).says(&registry.host).says(cause).says(remedy);
        assert!(!refused.stderr.contains("wrong-password"));
    }
}

#[test]
#[ignore = "needs docker-registry, crane, syft, cosign, pyspdxtools and the real toolkit"]
fn the_attached_sbom_is_valid_agrees_with_syft_and_stays_beside_a_signature() {
    let registry = RealRegistry::start(Setup::Basic);
    let (user, repository) = (User::of(&registry.host), format!("{}/cuda", registry.host));
    let push = format!("push {BASE} {repository}:1");
    let digest = user.ok(&push).stdout;
    let image = format!("{repository}@{digest}");
    let referrers = || {
        let list = user.runs(&format!("crane manifest {repository}:{}", digest.replace(':', "-"))).json();
        list["manifests"].as_array().unwrap().clone()
    };
    let document = |referrer: &Value| {
        let at = |described: &Value| format!("{repository}@{}", described["digest"].as_str().unwrap());
        let manifest = user.runs(&format!("crane manifest {}", at(referrer))).json();
        user.runs(&format!("crane blob {}", at(&manifest["layers"][0])))
    };
    let [sbom, provenance] = &referrers().iter().take(2).map(document).collect::<Vec<_>>()[..] else {
        panic!("{:?}", referrers())
    };
    assert_eq!(provenance.json()["subject"][0]["digest"]["sha256"], digest.replace("sha256:", ""));
    let mut anew = user.cudaimg(&format!("sbom {image}"));
    assert_eq!(run(anew.env("CUDAIMG_CACHE", user.sandbox.path("cache"))).exits(0).stdout, sbom.stdout);
    user.sandbox.write("sbom.spdx.json", &sbom.stdout);
    user.runs("pyspdxtools --infile sbom.spdx.json");

    let ours = debian_packages(&sbom.json());
    assert!(ours.iter().any(|purl| purl.starts_with("pkg:deb/debian/libc6@")), "{ours:?}");
    let scan = format!("syft registry:{image} --override-default-catalogers dpkg-db-cataloger -o spdx-json");
    assert_eq!(debian_packages(&user.runs(&scan).json()), ours);

    user.runs("cosign generate-key-pair");
    user.runs("cosign signing-config create --out no-services.json");
    user.runs("cosign trusted-root create --out no-roots.json");
    let key = "--trusted-root no-roots.json --key";
    user.runs(&format!("cosign sign --signing-config no-services.json {key} cosign.key {image}"));
    user.ok(&push);
    user.runs(&format!("cosign verify --insecure-ignore-tlog {key} cosign.pub {image}")).says(&digest);
    assert_eq!(referrers().len(), 4);
}

#[test]
#[ignore = "needs pyspdxtools"]
fn the_sbom_of_a_runfile_is_valid_too() {
    let sandbox = runfile::nested().sandbox();
    let sbom = sandbox.ok(&format!("sbom 9.1 {}", runfile_build::PINNED)).stdout;
    run(Command::new("pyspdxtools").arg("--infile").arg(sandbox.write("sbom.spdx.json", sbom))).exits(0);
}

/// The package URLs of the Debian packages, without qualifiers.
fn debian_packages(sbom: &Value) -> BTreeSet<String> {
    let packages = sbom["packages"].as_array().unwrap().iter();
    let links = packages.filter_map(|package| package["externalRefs"].as_array()).flatten();
    let purls = links.filter_map(|link| link["referenceLocator"].as_str()?.split('?').next());
    purls.filter(|purl| purl.starts_with("pkg:deb/")).map(|purl| purl.replace("%3A", ":")).collect()
}
