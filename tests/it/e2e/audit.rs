//! `verify`, `inspect` and `diff` on the real toolkit, and on what other tools make.

use super::{cudaimg, tool};
use crate::support::{Ran, RealRegistry, Sandbox, Setup, run};

const CUDART: &str = "/usr/local/cuda-13.5/targets/x86_64-linux/lib/libcudart.so.13";

/// The lines about files.
fn files(ran: &Ran) -> Vec<&str> {
    ran.stdout.lines().filter(|line| line.get(1..3) == Some(" /")).collect()
}

#[test]
#[ignore = "needs Docker, docker-registry, skopeo and the toolkit"]
fn the_real_image_is_verified_wherever_it_went_and_a_changed_byte_is_named() {
    let (sandbox, registry) = (Sandbox::new(), RealRegistry::start(Setup::Anonymous));
    let (name, changed) =
        (format!("{}/audit:base", registry.host), format!("{}/audit:changed", registry.host));
    let digest = run(&mut cudaimg(&format!("build current --flavor base -t {name} --push"))).exits(0).stdout;
    let verified = run(&mut cudaimg(&format!("verify {name}"))).exits(0);
    let recipe = "13.5 --flavor base --source wheels --base debian12";
    assert_eq!(verified.stdout, format!("verified: {digest} is what its recipe builds ({recipe})"));
    assert!(!verified.stderr.contains("warning"), "{}", verified.stderr);

    let zstd = format!("oci:{}:1", sandbox.path("zstd").display());
    tool(&format!("skopeo copy --src-tls-verify=false --dest-compress-format zstd docker://{name} {zstd}"));
    run(&mut cudaimg(&format!("inspect {zstd} --json"))).exits(0).says("tar+zstd");
    run(&mut cudaimg(&format!("verify {zstd} --offline"))).exits(0).says("in another format");

    tool(&format!("docker pull {name}"));
    let edit =
        format!("printf X | dd of={CUDART} bs=1 seek=5000 conv=notrunc && rm -r /etc/apt/apt.conf.d/*");
    sandbox.write("context/Dockerfile", format!("FROM {name}\nRUN {edit}\nUSER 7\n"));
    tool(&format!("docker build --network=none -t {changed} {}", sandbox.path("context").display()));
    let offline = |arguments: String| run(&mut cudaimg(&format!("{arguments} --offline")));
    let pulled = offline(format!("verify engine:{name}"));
    let shown = offline(format!("inspect engine:{changed}"));
    let held = offline(format!("verify engine:{changed} --recipe current --flavor base"));
    let compared = offline(format!("diff {zstd} engine:{changed}"));
    tool(&format!("docker rmi {changed} {name}"));

    pulled.exits(0).says("verified");
    shown.exits(0).says("13.5.0 base, by its labels");
    held.exits(1).says(&format!("~ {CUDART} (content"));
    let compared = compared.exits(0).says(r#"+ setting config.User: "7""#);
    let (removed, others): (Vec<_>, Vec<_>) =
        files(&compared).into_iter().partition(|line| line.starts_with('-'));
    assert!(
        !removed.is_empty() && removed.iter().all(|line| line.starts_with("- /etc/apt/apt.conf.d/")),
        "{removed:?}"
    );
    assert_eq!(others, [format!("~ {CUDART} (content)")]);
}

#[test]
#[ignore = "needs buildah"]
fn buildahs_images_are_compared_in_each_of_its_formats() {
    let sandbox = Sandbox::new();
    let script = r#"
        b() { buildah --root "$PWD/root" --runroot "$PWD/run" --storage-driver vfs "$@"; }
        c=$(b from scratch); m=$(b mount "$c")
        mkdir "$m/kept" "$m/gone"; echo 1 >"$m/kept/a"; echo 1 >"$m/gone/b"; ln "$m/kept/a" "$m/kept/twin"
        b commit -q "$c" old; b push -q old oci:layout:old
        c=$(b from --pull-never old); m=$(b mount "$c")
        rm -r "$m/gone"; chmod 4755 "$m/kept/a"; ln -s kept "$m/link"; b config --env A=1 "$c"
        b commit -q "$c" new; b push -q new oci:layout:new
        b push -q new docker-archive:docker.tar; b push -q --compression-format zstd new oci-archive:zstd.tar"#;
    let mut shell = std::process::Command::new("sh");
    run(shell.args(["-euc", script]).current_dir(sandbox.path(""))).exits(0);

    for new in ["layout:new", "docker.tar", "zstd.tar"] {
        let compared =
            sandbox.ok(&format!("diff oci:layout:old oci:{new}")).says(r#"+ setting config.Env.A: "1""#);
        let expected = [
            "- /gone (folder)",
            "- /gone/b (2 B)",
            "~ /kept/a (mode 0644 -> 4755)",
            "~ /kept/twin (mode 0644 -> 4755)",
            "+ /link (link to kept)",
        ];
        assert_eq!(files(&compared), expected, "{new}");
        let shown = sandbox.ok(&format!("inspect oci:{new} --json")).json();
        assert_eq!(shown["platforms"][0]["layers"].as_array().unwrap().len(), 2);
    }
    sandbox.fails("inspect oci:layout").says("add a colon and one of old, new");
}
