//! What a base or a toolkit almost has: the build supplies it, or names it.

use crate::support::deb::Deb;
use crate::support::foreign::Editable;
use crate::support::*;

#[test]
fn a_missing_debugger_and_static_libraries_are_named() {
    let sandbox = Sandbox::with_wheels();
    let build = |components: &str| sandbox.ok(&format!("build current {FIXTURE} --components {components}"));
    assert!(!build("nvcc,gdb").says("the image has no cuda-gdb").stderr.contains("curand_static"));
    build("nvcc,curand").says("(such as curand_static)").says("--source redist");
}

#[test]
fn only_the_cmake_that_insists_on_nvtx_gets_a_library_of_that_name() {
    for (version, is_there) in [("3.25", true), ("3.31", false)] {
        let cmake = Deb::new("cmake", version)
            .file(&format!("usr/share/cmake-{version}/Modules/FindCUDAToolkit.cmake"), "");
        let image = Sandbox::with_system("components = ['nvcc']", &[cmake]).build_on_system("");
        assert_eq!(image.files.contains_key("usr/local/lib/libnvToolsExt.a"), is_there);
    }
}

#[test]
fn a_tool_that_would_not_start_is_named_unless_a_link_of_the_base_serves() {
    let sandbox = Sandbox::with_wheels();
    let debugger = Elf::program().needs("libtermcap.so.2").bytes();
    sandbox.replace_wheel("cuda-sanitizer-api", zip_of([("nvidia/cu13/bin/cuda-gdb", debugger)]));
    let ncurses = library_package("libncurses5", "libncurses.so.5", "");
    let sandbox = sandbox.and_system("components = ['gdb']", &[ncurses]);
    sandbox.ok(BUILD_ON_SYSTEM).says("libtermcap.so.2 is not in the image, so cuda-gdb will not");

    let recipe = std::fs::read_to_string(sandbox.path("recipe.toml")).unwrap();
    let link = "links = { '/usr/lib/libtermcap.so.2' = '/lib/x86_64-linux-gnu/libncurses.so.5' }";
    sandbox.write("recipe.toml", format!("{recipe}{link}"));
    assert!(!sandbox.ok(BUILD_ON_SYSTEM).stderr.contains("libtermcap"));
}

#[test]
fn a_32_bit_base_whose_configuration_says_amd64_is_known_by_its_shell() {
    // The header of a 32-bit program for the 386, with no segments.
    let mut shell_386 = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x03\0\x01".to_vec();
    shell_386.resize(64, 0);
    for (shell, is_taken) in [(shell_386, true), (Elf::program().bytes(), false)] {
        let sandbox = Sandbox::with_wheels();
        let mut tar = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o755);
        header.set_size(shell.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        tar.append_data(&mut header, "bin/sh", &shell[..]).unwrap();
        let mut base = Editable::create(&sandbox.path("base"), &[]);
        base.push_layer(&tar.into_inner().unwrap());
        base.save();
        let lock = std::fs::read_to_string(sandbox.path("fixture.lock")).unwrap();
        sandbox.write("fixture.lock", lock.replace("linux/amd64", "linux/386"));
        let recipe = "extends = 'current'\nflavor = 'base'\nbase = 'oci:base'\nwheels.platforms = ['linux/386']\n\
                      component.cudart.expect = []";
        sandbox.write("recipe.toml", recipe);
        let build =
            "build recipe.toml --platform linux/386 --lock fixture.lock --mirror mirror --offline -o out";
        if is_taken {
            sandbox.ok(build);
            assert_eq!(BuiltImage::read(sandbox.path("out")).config["architecture"], "386");
        } else {
            sandbox.fails(build).says("has no linux/386, only linux/amd64");
        }
    }
}
