//! Packages unpacked with no script run, and the state that the last layer merges.

use crate::support::deb::Deb;
use crate::support::*;

fn link(target: &str) -> Item {
    Item::Symlink(target.into())
}

fn built_with(added: &[Deb]) -> BuiltImage {
    Sandbox::with_system("scripts = false", added).build_on_system("--flavor base")
}

fn alternative(package: &str, priority: u32) -> Deb {
    let call = format!("update-alternatives --install /usr/bin/editor editor /bin/{package} {priority}");
    Deb::new(package, "1").file(&format!("bin/{package}"), "#!").control_file("postinst", &call)
}

#[test]
fn no_layer_replaces_a_merged_usr_link() {
    let recipe = "files = [{ from = 'data', to = '/lib/data' }]";
    let sandbox = Sandbox::with_system(recipe, &[Deb::new("tool", "1").file("sbin/tool", "#!")]);
    sandbox.write("data/file", "mine");
    let image = sandbox.build_on_system("");
    for name in ["bin", "sbin", "lib", "lib64"] {
        assert_eq!(image.layers[0][name], link(&format!("usr/{name}")));
        assert!(image.layers[1..].iter().all(|layer| !layer.contains_key(name)));
        assert!(!image.files.keys().any(|path| path.starts_with(&format!("{name}/"))));
    }
    assert_eq!((image.text("usr/sbin/tool"), image.text("usr/lib/data/file")), ("#!".into(), "mine".into()));
}

#[test]
fn dpkg_knows_each_package_as_unpacked() {
    let tool = Deb::new("tool", "2:1.0")
        .file("etc/tool.conf", "abc")
        .file("usr/share/doc/tool/README", "long")
        .file("usr/share/doc/tool/copyright", "short")
        .control_file("conffiles", "/etc/tool.conf\n")
        .control_file("triggers", "interest-noawait /usr/share/tool\n")
        .control_file("postinst", "#!/bin/sh\n");
    let image = built_with(std::slice::from_ref(&tool));
    let status = image.text("var/lib/dpkg/status");
    let state =
        "Status: install ok unpacked\nConffiles:\n /etc/tool.conf 900150983cd24fb0d6963f7d28e17f72\n\n";
    assert!(status.contains(&(tool.control() + state)), "{status}");
    assert_eq!(status.matches("Package: ").count(), 4);
    assert!(image.text("var/lib/dpkg/info/libc6:amd64.list").contains("\n/lib/x86_64-linux-gnu/libc.so.6\n"));
    assert!(matches!(image.files["var/lib/dpkg/info/tool.postinst"], Item::File { mode: 0o755, .. }));
    assert_eq!(image.text("var/lib/dpkg/triggers/File"), "/usr/share/tool tool/noawait\n");
    assert_eq!(image.text("usr/share/doc/tool/copyright"), "short");
    assert!(!image.files.contains_key("usr/share/doc/tool/README"));
}

#[test]
fn only_a_script_or_trigger_that_matters_needs_a_runner() {
    let upgrade = "#!/bin/sh\nset -e\ndpkg-maintscript-helper rm_conffile /etc/old 1 -- \"$@\"\n";
    let idle = Deb::new("idle", "1").file("usr/share/fonts/a", "").control_file("postinst", upgrade);
    let image = Sandbox::with_system("", std::slice::from_ref(&idle)).build_on_system("--flavor base");
    assert_eq!(image.text("var/lib/dpkg/status").matches("install ok installed").count(), 4);

    let with = |name, text| Deb::new("busy", "1").control_file(name, text);
    for busy in [
        with("preinst", "adduser a"),
        with("postinst", "adduser a"),
        with("triggers", "interest /usr/share/fonts"),
    ] {
        Sandbox::with_system("", &[idle.clone(), busy]).fails(BUILD_ON_SYSTEM).says("with `scripts = false`");
    }
}

#[test]
fn the_alternative_of_highest_priority_is_linked() {
    let image = built_with(&[alternative("ed", 5), alternative("nano", 40), alternative("vi", 30)]);
    assert_eq!(image.files["usr/bin/editor"], link("/etc/alternatives/editor"));
    assert_eq!(image.files["etc/alternatives/editor"], link("/bin/nano"));
    assert_eq!(image.text("var/lib/dpkg/alternatives/editor"), "auto\n/usr/bin/editor\n\n/bin/nano\n40\n\n");
}

#[test]
fn a_bases_link_needs_its_target_and_replaces_nothing() {
    let compilers = Deb::new("gcc", "1").file("usr/bin/gcc-11", "#!").file("usr/bin/gcc", "#! 12");
    let sandbox = Sandbox::with_system("", &[compilers]);
    let links = "links = { '/bin/gcc' = 'gcc-11', '/bin/cc' = 'gcc-11', '/bin/g++' = 'g++-11' }";
    sandbox.write("recipe.toml", std::fs::read_to_string(sandbox.path("recipe.toml")).unwrap() + links);
    let image = sandbox.build_on_system("--flavor base");
    assert_eq!(image.files["usr/bin/cc"], link("gcc-11"));
    assert_eq!(image.text("usr/bin/gcc"), "#! 12");
    assert!(!image.files.contains_key("usr/bin/g++"));
}

#[test]
fn shipped_and_local_roots_are_trusted() {
    let shipped = Deb::new("ca-certificates", "1")
        .file("usr/share/ca-certificates/mozilla/A Root.crt", ROOT_CERTIFICATE)
        .file("usr/share/ca-certificates/other/untrusted.crt", "not read");
    let recipe = "files = [{ from = 'site.crt', to = '/usr/local/share/ca-certificates/' }]";
    let sandbox = Sandbox::with_system(recipe, &[shipped]);
    let from_windows = ROOT_CERTIFICATE.trim_end().replace('\n', "\r\n");
    sandbox.write("site.crt", format!("\u{feff}{from_windows}"));
    let image = sandbox.build_on_system("--flavor base");
    assert_eq!(
        image.text("etc/ssl/certs/ca-certificates.crt"),
        format!("{ROOT_CERTIFICATE}{from_windows}\n")
    );
    assert_eq!(image.files["etc/ssl/certs/2df3bad8.0"], link("A_Root.pem"));
    assert_eq!(image.files["etc/ssl/certs/2df3bad8.1"], link("site.pem"));
    assert_eq!(image.files["etc/ssl/certs/site.pem"], link("/usr/local/share/ca-certificates/site.crt"));

    sandbox.write("site.crt", b"\x30\x82\x01");
    sandbox.fails(BUILD_ON_SYSTEM).says("site.crt is not a certificate in PEM form");
}

#[test]
fn the_linkers_cache_has_configured_folders_and_no_stub() {
    let vendor = Deb::new("vendor", "1")
        .file("etc/ld.so.conf.d/vendor.conf", "/opt/vendor # ours\n")
        .file("opt/vendor/libv.so.1.9", Elf::library("libv.so.1").bytes())
        .file("opt/vendor/libv.so.1.10", Elf::library("libv.so.1").bytes())
        .file("opt/unlisted/libu.so.1", Elf::library("libu.so.1").bytes());
    let image = Sandbox::with_system("", &[vendor]).build_on_system("");
    assert!(image.files.contains_key("usr/local/cuda-13.5/targets/x86_64-linux/lib/stubs/libcuda.so"));
    let system = |name| format!("/lib/x86_64-linux-gnu/{name}");
    let expected = [
        system("libz.so.1"),
        "/opt/vendor/libv.so.1".into(),
        system("libdl.so.2"),
        system("libc.so.6"),
        system("ld-linux-x86-64.so.2"),
    ];
    assert_eq!(image.cached_libraries(), expected);
    assert_eq!(image.files["opt/vendor/libv.so.1"], link("libv.so.1.10"));
}

#[test]
fn a_packages_driver_parts_are_left_out() {
    let driver = Deb::new("driver", "1")
        .file("usr/lib/libcuda.so.580.1", Elf::library("libcuda.so.1").bytes())
        .file("usr/bin/nvidia-smi", "#!");
    let sandbox = Sandbox::with_system("", &[driver]);
    sandbox.ok(BUILD_ON_SYSTEM).says("left out: /usr/bin/nvidia-smi, /usr/lib/libcuda.so.580.1");
    let image = BuiltImage::read(sandbox.path("out"));
    let mut paths = image.files.keys().filter(|path| !path.contains("/stubs/"));
    assert!(!paths.any(|path| path.contains("libcuda.so.") || path.contains("nvidia-smi")));
}

#[test]
fn a_bad_package_is_named_and_leaves_no_output() {
    for (package, cause) in [
        (Deb::new("bad", "1").file("../outside", ""), "would leave the image's root"),
        (Deb::new("bad", "1").hard_link("usr/a", "usr/b"), "does not come before it"),
        (Deb::new("bad", "1").architecture("a b"), "no valid Architecture field"),
    ] {
        let sandbox = Sandbox::with_system("", std::slice::from_ref(&package));
        sandbox.fails(BUILD_ON_SYSTEM).says(&package.file_name()).says(cause);
        assert!(!sandbox.path("out").exists());
    }
}
