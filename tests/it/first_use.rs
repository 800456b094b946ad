//! Pins that cannot be shipped: frozen archives, image tags, and runfiles with no public SHA-256.

use md5::{Digest, Md5};

use crate::support::archive::{Archive, tool};
use crate::support::file_server::FileServer;
use crate::support::foreign::{Editable, gzipped, tar_of};
use crate::support::runfile::nested;
use crate::support::*;

const USER_LOCK: &str = "home/.local/share/cudaimg/pins.lock";
const FROZEN: &str = "recipe.toml --lock fixture.lock --mirror mirror";
const STATUS: &str = "var/lib/dpkg/status=Package: libc\nStatus: install ok installed\nVersion: 1\n";
const RUNFILES: &str = "9.1 --platform linux/amd64 --flavor base --base scratch --offline";

/// A recipe on `image`, whose `devel` flavour takes a compiler from a frozen archive.
fn frozen(sandbox: &Sandbox, image: &str, archive_lines: &str) -> FileServer {
    let packages =
        [tool("compiler", "4").field("Depends", "libc, linker"), tool("linker", "2"), tool("libc", "2")];
    Archive::new(sandbox).publish_detached("old", &packages);
    let server = FileServer::start(sandbox.path("archive"));
    let recipe = format!(
        "extends = 'current'\nplatforms = ['linux/amd64']\ncomponents = ['nvcc']\nbase = 'old'\n\
         [bases.old]\nimages.'linux/amd64' = '{image}'\npackages.devel = ['compiler']\n\
         [bases.old.archive]\nurls = ['{}']\nsuites = ['old']\nsections = ['main']\n{archive_lines}",
        server.url
    );
    sandbox.write("recipe.toml", recipe);
    server
}

/// Makes `old:1` an image with this one more file.
fn tag(registry: &Registry, file: &str) {
    let (tar, mut storage) = (tar_of(&[STATUS, file]), registry.storage());
    let kind = |name| format!("application/vnd.oci.image.{name}");
    let rootfs = serde_json::json!({"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&tar))]});
    let config = serde_json::json!({"architecture": "amd64", "os": "linux", "rootfs": rootfs});
    let manifest = serde_json::json!({
        "schemaVersion": 2,
        "config": storage.add_blob("old", &kind("config.v1+json"), config.to_string().as_bytes()),
        "layers": [storage.add_blob("old", &kind("layer.v1.tar+gzip"), &gzipped(&tar))],
    });
    storage.add_manifest("old", "1", &kind("manifest.v1+json"), manifest.to_string().as_bytes());
}

#[test]
fn a_tag_and_a_frozen_archive_are_pinned_by_the_first_build() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    tag(&registry, "etc/issue=first");
    let server = frozen(&sandbox, &format!("{}/old:1", registry.host), "keyring = 'archive.asc'");
    sandbox.fails(&format!("build {FROZEN} --locked")).says("--locked");
    assert!(!sandbox.path(USER_LOCK).exists() && server.take_ranges().is_empty());

    let first = sandbox.ok(&format!("build {FROZEN} -o out"));
    let first = first.says("recorded the digest of").says("recorded the packages compiler").says(USER_LOCK);
    let image = BuiltImage::read(sandbox.path("out"));
    assert_eq!(image.text("usr/bin/linker"), "2");
    assert!(!image.files.contains_key("usr/bin/libc"));

    tag(&registry, "etc/issue=moved");
    std::fs::remove_dir_all(sandbox.path("archive/dists")).unwrap();
    let again = sandbox.ok(&format!("build {FROZEN} --cache-dir empty"));
    assert!(again.stdout == first.stdout && !again.stderr.contains("First use"));

    // Another machine lacks these pins, so they never complete a lock that is meant to be whole.
    sandbox.fails(&format!("build {FROZEN} --locked")).says("the lock lacks the digest of");
    std::fs::rename(sandbox.path("fixture.lock"), sandbox.path("recipe.lock")).unwrap();
    sandbox.fails("build recipe.toml --mirror mirror").says("run `cudaimg lock recipe.toml`");
}

#[test]
fn a_fetched_folder_carries_the_base_and_the_first_use_pins() {
    let (sandbox, registry) = (Sandbox::with_wheels(), Registry::start());
    tag(&registry, "etc/issue=first");
    frozen(&sandbox, &format!("{}/old:1", registry.host), "keyring = 'archive.asc'");
    let options = "--mirror site --offline --lock site/pins.lock";
    sandbox.ok(&format!("fetch {FROZEN} -o site")).says(options);
    let digest = sandbox.ok(&format!("build {FROZEN} --offline")).stdout;
    for folder in ["home", "cache", "mirror"] {
        std::fs::remove_dir_all(sandbox.path(folder)).unwrap();
    }
    assert_eq!(sandbox.ok(&format!("build recipe.toml --locked {options}")).stdout, digest);
}

#[test]
fn only_the_named_keys_vouch_for_a_frozen_archive() {
    let (sandbox, keys) = (Sandbox::with_wheels(), "keyring = 'keys/ubuntu.pgp'");
    let with_key_in_image = || {
        let key = std::fs::read_to_string(sandbox.path("archive.asc")).unwrap();
        Editable::create(&sandbox.path("base"), &[&[STATUS, &format!("keys={key}")]]);
    };
    frozen(&sandbox, "oci:base", keys);
    with_key_in_image();
    sandbox.fails(&format!("build {FROZEN}")).says("no valid signature");
    assert!(!sandbox.path(USER_LOCK).exists());

    frozen(&sandbox, "oci:base", &format!("{keys}\nimage_keyring = '/keys'"));
    with_key_in_image();
    sandbox.ok(&format!("build {FROZEN}")).says("First use");
}

/// Puts 9.1's fixture in `mirror`, and pins its toolkit in `weak.lock` with what `checksum` gives.
fn weakly_pinned(checksum: impl Fn(&[u8]) -> String) -> (Sandbox, String, Vec<u8>) {
    let sandbox = Sandbox::new();
    let (name, payload) = nested().runfiles.remove(0);
    let bytes = payload.runfile();
    sandbox.write(format!("mirror/{name}"), &bytes);
    let pin = format!("{{ name = 'toolkit', version = '9.1.85', file = '{name}'{} }}", checksum(&bytes));
    sandbox.write("weak.lock", format!("format = 1\n[runfiles]\n'9.1 linux/amd64' = [{pin}]"));
    (sandbox, format!("mirror/{name}"), bytes)
}

#[test]
fn an_md5_is_checked_and_the_sha256_recorded() {
    let (sandbox, file, bytes) =
        weakly_pinned(|bytes| format!(", md5 = '{}'", hex::encode(Md5::digest(bytes))));
    let build = format!("build {RUNFILES} --mirror mirror --lock weak.lock");
    sandbox.fails(&format!("{build} --locked")).says("the SHA-256 of cuda_9.1.85");
    sandbox.write(&file, &bytes[..bytes.len() - 9]);
    sandbox.fails(&build).says("expected MD5").says("truncated");
    assert!(!sandbox.path(USER_LOCK).exists());

    sandbox.write(&file, &bytes);
    sandbox.ok(&build).says("matches NVIDIA's MD5").says(USER_LOCK);
    assert!(std::fs::read_to_string(sandbox.path(USER_LOCK)).unwrap().contains(&sha256(&bytes)));
    sandbox.write(&file, "another file");
    sandbox.fails(&format!("{build} --cache-dir empty")).says("expected SHA-256");
}

#[test]
fn a_runfile_with_no_checksum_is_refused_until_lock_records_one() {
    let (sandbox, file, bytes) = weakly_pinned(|_| String::new());
    sandbox
        .fails(&format!("build {RUNFILES} --mirror mirror --lock weak.lock"))
        .says("no checksum is public");

    let server = FileServer::start(sandbox.path("mirror"));
    let recipe = format!(
        "extends = '9.1'\nflavor = 'base'\nbase = 'scratch'\nplatforms = ['linux/amd64']\n\
         runfile.urls.'linux/amd64' = {{ toolkit = '{}/own.run', patches = [] }}",
        server.url
    );
    sandbox.write("recipe.toml", recipe);
    sandbox.fails("build recipe.toml --offline").says("own.run").says("cudaimg lock recipe.toml");
    sandbox.write("mirror/own.run", "<html>Moved</html>");
    sandbox.fails("lock recipe.toml").says("is a web page");
    std::fs::rename(sandbox.path(file), sandbox.path("mirror/own.run")).unwrap();
    sandbox.ok("lock recipe.toml").says("+ own.run");
    assert!(std::fs::read_to_string(sandbox.path("recipe.lock")).unwrap().contains(&sha256(&bytes)));
    sandbox.ok("build recipe.toml --locked --offline");
}

#[test]
fn own_runfiles_replace_the_recipes_and_touch_no_other_pin() {
    let sandbox = Sandbox::new();
    for (name, (_, payload)) in ["mine.run", "patch.run"].into_iter().zip(nested().runfiles) {
        sandbox.write(name, payload.runfile());
    }
    let (from, other_pins) = ("--from patch.run --from mine.run", include_str!("../data/format-1.lock"));
    sandbox.fails(&format!("build {RUNFILES} {from}")).says("does not match its pin").says("cudaimg lock");
    let lock = "lock 9.1 --platform linux/amd64";
    run(&mut sandbox.command(&format!("{lock} {from}"))).exits(2).says("--lock my.lock");

    sandbox.write("my.lock", other_pins);
    sandbox.fails(&format!("{lock} --from patch.run --lock my.lock")).says("one must be the toolkit");
    sandbox
        .fails("lock 9.2 --platform linux/amd64 --from mine.run --lock my.lock")
        .says("CUDA 9.1, not of 9.2");
    let changes = sandbox.ok(&format!("{lock} {from} --lock my.lock --json")).json()["changes"].take();
    assert_eq!(
        Vec::from_iter(changes.as_array().unwrap().iter().map(|c| &c["name"])),
        ["mine.run", "patch.run"]
    );
    sandbox.ok(&format!("build {RUNFILES} {from} --lock my.lock --locked"));
}
