//! What users stored with cudaimg 0.1.0 still opens. That release itself wrote `tests/data/0.1.0`.

use crate::support::*;

#[test]
fn a_recipe_with_every_key_of_format_1_is_read() {
    let recipe = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-1.toml");
    let sandbox = Sandbox::new();
    sandbox.ok(&format!("list '{recipe}'")).says("A library of one's own (part)");
    let jobs = sandbox.ok(&format!("matrix '{recipe}'")).json();
    let platforms: Vec<_> = jobs["include"].as_array().unwrap().iter().map(|job| &job["platform"]).collect();
    assert_eq!(platforms, ["linux/amd64", "linux/arm64"]);
}

#[test]
fn a_released_image_opens_and_verify_names_the_release_that_rebuilds_it() {
    let sandbox = Sandbox::with_released_files();
    for recipe in ["", "--recipe recipe.toml"] {
        let mut verify = sandbox.command(&format!("verify oci:out --mirror mirror --offline {recipe}"));
        run(&mut verify).exits(3).says("cudaimg 0.1.0 built it");
    }
    sandbox.ok("inspect oci:out").says("13.5.0 base, from wheels");
    sandbox.ok("sbom oci:out").says("nvidia-cuda-runtime");
}

#[test]
fn a_released_lock_builds_every_file_again_from_a_released_mirror_or_cache() {
    for inputs in ["--mirror mirror", "--cache-dir released-cache"] {
        let sandbox = Sandbox::with_released_files();
        sandbox.ok(&format!("build recipe.toml --locked --offline {inputs} -o new"));
        let (old, new) = (BuiltImage::read(sandbox.path("out")), BuiltImage::read(sandbox.path("new")));
        for path in old.files.keys().filter(|path| !path.starts_with("etc/ld.so")) {
            assert_eq!(new.open(path), old.open(path), "{path}");
        }
        sandbox.ok("cache check --cache-dir released-cache").says(" 0 damaged");
    }
}

#[test]
fn a_mirror_that_lacks_a_file_gives_no_other_image() {
    let sandbox = Sandbox::with_wheels();
    std::fs::remove_file(sandbox.path(wheel_file("cuda-cccl"))).unwrap();
    sandbox
        .fails(&format!("build current --flavor runtime {FIXTURE}"))
        .says("nvidia_cuda_cccl")
        .says("cudaimg fetch");

    let tzdata = deb::Deb::new("tzdata", "1");
    let file = tzdata.file_name();
    let sandbox = Sandbox::with_system("flavor = 'base'", &[tzdata]);
    let recipe = std::fs::read_to_string(sandbox.path("recipe.toml")).unwrap();
    let recipe = recipe.replace(r#"packages = ["tzdata"]"#, "").replace("base = [", "base = ['tzdata', ");
    sandbox.write("recipe.toml", recipe + "added_later = ['tzdata']\n");
    sandbox.ok(BUILD_ON_SYSTEM);
    std::fs::remove_file(sandbox.path("mirror").join(&file)).unwrap();
    sandbox.fails(&format!("{BUILD_ON_SYSTEM} --locked --cache-dir empty")).says(&file);
}

#[test]
fn a_lock_that_predates_a_package_says_to_lock_again() {
    let sandbox = Sandbox::with_system("flavor = 'base'", &[]);
    std::fs::rename(sandbox.path("fixture.lock"), sandbox.path("recipe.lock")).unwrap();
    sandbox.ok("lock recipe.toml --offline --mirror mirror");
    let recipe = std::fs::read_to_string(sandbox.path("recipe.toml")).unwrap();
    let recipe = recipe.replace("packages.base = [", "packages.base = ['tzdata', ");
    sandbox.write("recipe.toml", recipe + "added_later = ['tzdata']\n");
    for locked in ["", "--locked"] {
        let build = format!("build recipe.toml {locked} --offline --mirror mirror");
        sandbox.fails(&build).says("tzdata").says("cudaimg lock recipe.toml");
    }
    sandbox.fails("lock recipe.toml --check").says("tzdata");
}

#[test]
fn wheels_on_request_are_read_as_platforms() {
    let sandbox = Sandbox::new();
    sandbox.write("r.toml", "extends = '13.2'\n[wheels]\non_request = ['linux/arm64']");
    let jobs = sandbox.ok("matrix r.toml --source wheels --flavor base").json();
    assert_eq!(jobs["include"].as_array().unwrap().len(), 1);
    assert_eq!(jobs["include"][0]["platform"], "linux/arm64");
}
