//! A recipe's `user` has an account.

use crate::support::foreign::Editable;
use crate::support::*;

const SYSTEM: [&str; 6] = [
    "etc/passwd=root:x:0:0::/root:/bin/sh\nfirst:x:1000:1000::/home/first:/bin/sh",
    "etc/group=root:x:0:\nfirst:x:1000:\nvideo:x:44:\n",
    "640 etc/shadow=root:*::0:99999:7:::\n",
    "etc/skel/.profile=skeleton",
    "home/first/",
    "opt/",
];

const BUILD: &str =
    "build recipe.toml --lock fixture.lock --mirror mirror --offline --platform linux/amd64 -o out";

fn project(lines: &str) -> Sandbox {
    let sandbox = Sandbox::with_wheels();
    Editable::create(&sandbox.path("base"), &[&SYSTEM]);
    sandbox.write("recipe.toml", format!("extends = 'current'\nflavor = 'base'\nbase = 'oci:base'\n{lines}"));
    sandbox
}

/// The image, and what the build said.
fn built(lines: &str) -> (BuiltImage, String) {
    let sandbox = project(lines);
    let ran = sandbox.ok(BUILD);
    (BuiltImage::read(sandbox.path("out")), ran.stderr)
}

#[test]
fn a_new_name_or_number_gets_the_lines_that_useradd_would_write() {
    for (user, passwd, group) in [
        ("vscode", "vscode:x:1001:1001::/home/vscode:/bin/sh", "vscode:x:1001:"),
        ("1500", "user:x:1500:1500::/home/user:/bin/sh", "user:x:1500:"),
        ("1500:44", "user:x:1500:44::/home/user:/bin/sh", "video:x:44:"),
        ("app:staff", "app:x:1001:1001::/home/app:/bin/sh", "staff:x:1001:"),
        ("first:video", "first:x:1000:1000::/home/first:/bin/sh", "video:x:44:"),
        ("1000", "first:x:1000:1000::/home/first:/bin/sh", "video:x:44:"),
    ] {
        let (image, _) = built(&format!("user = '{user}'"));
        assert_eq!(image.text("etc/passwd").lines().last(), Some(passwd));
        assert_eq!(image.text("etc/group").lines().last(), Some(group));
        assert_eq!(image.config["config"]["WorkingDir"], passwd.split(':').nth(5).unwrap());
    }
    let (image, _) = built("user = 'vscode'");
    let shadow = "root:*::0:99999:7:::\nvscode:!::0:99999:7:::\n";
    assert_eq!(image.files["etc/shadow"], Item::File { mode: 0o640, content: shadow.into() });
    assert_eq!(image.text("home/vscode/.profile"), "skeleton");
}

#[test]
fn a_name_that_would_write_other_lines_is_refused() {
    for user in ["a\\nroot::0:0::/:", "../etc", "app:a:b"] {
        let said = project(&format!("user = \"{user}\"")).fails(BUILD).says("would not start").stderr;
        assert!(!said.contains("\nroot"), "{said}");
    }
}

#[test]
fn a_command_starts_where_it_always_did_and_the_systems_folders_stay_its_own() {
    assert!(
        built("user = 'app'\ncmd = ['./x']").0.config["config"]["WorkingDir"]
            .as_str()
            .is_none_or(str::is_empty)
    );
    assert!(built("user = 'app'\nworkdir = '/opt'").1.contains("`user` cannot write in /opt"));
    assert!(!built("user = 'app'\nworkdir = '/opt/app'").1.contains("cannot write"));
}
