//! Third parties' apt repositories.

use pgp::ser::Serialize;

use crate::support::archive::{Archive, tool};
use crate::support::file_server::FileServer;
use crate::support::project::{BUILD, LOCK};
use crate::support::*;

/// A sandbox whose base has `shell` and `lib`, and the address at which the sandbox is served.
fn with_base() -> (Sandbox, String) {
    let sandbox = Sandbox::with_wheels();
    Archive::new(&sandbox)
        .publish("tiny", &[tool("shell", "1"), tool("lib", "1"), tool("both", "5"), tool("helper", "1")]);
    // The server decodes the plus sign, and refuses a plain one as S3 does.
    let folder = sandbox.path("");
    let server = FileServer::faulty(folder.clone(), move |call, _, reply| match call.path() {
        path if path.contains('+') => Some(Reply::new(404)),
        path if path.contains("%2B") => {
            Some(Reply::new(200).body(std::fs::read(folder.join(path[1..].replace("%2B", "+"))).unwrap()))
        }
        _ => Some(reply),
    });
    (sandbox, server.url)
}

fn recipe(url: &str, packages: &[&str], repositories: &str) -> String {
    format!(
        "base = 'tiny'\npackages = {packages:?}\nrepositories = [{repositories}]\n[bases.tiny]\npackages.base = ['shell', 'lib']\n\
         archive = {{ urls = ['{url}/archive'], suites = ['tiny'], sections = ['main'], keyring = 'archive.asc' }}"
    )
}

fn versions<const N: usize>(image: &BuiltImage, names: [&str; N]) -> [String; N] {
    names.map(|name| image.text(&format!("usr/bin/{name}")))
}

#[test]
fn a_flat_repositorys_packages_are_chosen_as_by_apt_and_kept() {
    let (sandbox, url) = with_base();
    let app =
        |version| tool("app", version).architecture("amd64").field("Depends", "lib (>= 2), helper, shell");
    let packages = [
        app("1.9"),
        app("1.10+cuda"),
        app("7").architecture("arm64"),
        tool("shell", "9"),
        tool("lib", "2"),
        tool("both", "4"),
    ];
    Archive::named(&sandbox, "x86_64").publish_flat("Origin: Vendor Inc", &packages);
    let repository = format!("{{ url = '{url}/{{nvidia_arch}}', key = 'x86_64.asc' }}");
    let image = sandbox.lock_and_build(&recipe(&url, &["app", "both"], &repository));
    assert_eq!(
        versions(&image, ["app", "lib", "helper", "shell", "both"]),
        ["1.10+cuda", "2", "1", "1", "5"]
    );
    assert!(!format!("{}{}", sandbox.text("recipe.lock"), image.config).contains("127.0.0.1"));
    sandbox.ok("lock recipe.toml --check");
    let (theirs, of_base) = (sandbox.sbom_entry("app"), sandbox.sbom_entry("helper"));
    assert_eq!(theirs["supplier"], "Organization: Vendor Inc");
    assert!(
        theirs["externalRefs"][0]["referenceLocator"]
            .as_str()
            .unwrap()
            .starts_with("pkg:deb/vendor%20inc/app@")
    );
    assert_eq!(of_base["supplier"], "NOASSERTION");

    sandbox.ok("fetch recipe.toml --mirror mirror -o kept");
    sandbox.empty_cache();
    sandbox.ok("build recipe.toml --offline --mirror kept -o out");
    assert_eq!(BuiltImage::read(sandbox.path("out")).manifest, image.manifest);

    let image = sandbox.lock_and_build(&recipe(&url, &["app=1.9", "both=4*", "shell"], &repository));
    assert_eq!(versions(&image, ["app", "both"]), ["1.9", "4"]);
    sandbox.ok(&format!("{LOCK} --update"));
    sandbox.keep_fixture_wheels();
    sandbox.ok(BUILD);
    assert_eq!(versions(&BuiltImage::read(sandbox.path("out")), ["app", "shell"]), ["1.9", "9"]);
    sandbox.write_project(&recipe(&url, &["app=3"], &repository));
    sandbox.fails(LOCK).says("its versions of app are 1.10+cuda, 1.9");
    sandbox.write_project(&recipe(&url, &["app=1.9"], ""));
    sandbox.fails("lock recipe.toml --check");
}

#[test]
fn a_backport_is_taken_only_on_request() {
    let (sandbox, url) = with_base();
    Archive::named(&sandbox, "back")
        .publish_flat("NotAutomatic: yes", &[tool("both", "6"), tool("helper", "2"), tool("new", "1")]);
    let repository = format!("{{ url = '{url}', suite = './back/', key = 'back.asc' }}");
    sandbox.write_project(&recipe(&url, &["both", "helper=2", "new"], &repository));
    sandbox.ok(LOCK);
    let lock = sandbox.text("recipe.lock");
    assert!(["both_5", "helper_2", "new_1"].iter().all(|file| lock.contains(file)), "{lock}");
}

#[test]
fn a_repository_counts_only_with_its_own_key_in_any_form() {
    let (sandbox, url) = with_base();
    let vendor = Archive::named(&sandbox, "vendor");
    vendor.publish_detached("tiny", &[tool("app", "1")]);
    Archive::named(&sandbox, "other").publish("tiny", &[]);
    let with_key = |key: &str| {
        let other = format!("{{ url = '{url}/other', suite = 'tiny', key = 'other.asc' }}");
        recipe(&url, &["app"], &format!("{other}, {{ url = '{url}/vendor', suite = 'tiny', key = {key} }}"))
    };
    sandbox.write("vendor.gpg", vendor.key.to_public_key().to_bytes().unwrap());
    let both = format!("\u{feff}{}{}", sandbox.text("other.asc"), sandbox.text("vendor.asc"));
    sandbox.write("both.asc", both.replace('\n', "\r\n"));
    let first = sandbox.lock_and_build(&with_key("'vendor.asc'"));
    for key in ["'vendor.gpg'", "'both.asc'", &format!("'{url}/vendor.asc'")] {
        assert_eq!(sandbox.lock_and_build(&with_key(key)).manifest, first.manifest);
    }
    assert!(sandbox.text("recipe.lock").contains(&sha256(sandbox.text("vendor.asc"))));
    for (key, cause) in [
        ("'archive.asc'", "no valid signature"),
        ("'other.asc'", "no valid signature"),
        ("'fixture.lock'", "holds no OpenPGP public keys"),
        ("'absent.asc'", "cannot read the repository's `key`"),
        (&format!("'{url}/vendor.asc', key_sha256 = '{}'", sha256("")), "does not match"),
    ] {
        sandbox.write_project(&with_key(key));
        sandbox.fails(LOCK).says(cause);
    }
}
