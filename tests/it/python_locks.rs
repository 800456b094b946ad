//! Pinning Python packages, with no uv or pip. The end-to-end tests have those.

use crate::support::file_server::FileServer;
use crate::support::python::*;
use crate::support::*;

const BASE: &str = "flavor = 'base'";

#[test]
fn a_pylocks_addresses_are_the_last_resort_and_stay_out_of_lock_and_image() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let server = FileServer::start(sandbox.path("served"));
    let native = |tags| Wheel::module("native", "1+cu130").tags(tags);
    let best = native("cp311-cp311-manylinux_2_28_x86_64");
    let wheels = [native("py3-none-any"), best.clone(), native("cp312-cp312-manylinux_2_28_x86_64")];
    sandbox.write_pylock(&format!("{}/secret", server.url), &wheels);
    sandbox.write(format!("served/secret/{}", best.file_name().replace('+', "%2B")), best.bytes());
    sandbox
        .fails(BUILD_ON_SYSTEM)
        .says("does not pin these Python packages")
        .says("cudaimg lock recipe.toml");
    sandbox.ok(LOCK_PYTHON);
    assert!(sandbox.read("fixture.lock").contains(&best.file_name()));

    let build = BUILD_ON_SYSTEM.replace("--offline", "");
    let digest = sandbox.ok(&build).stdout;
    assert_eq!(server.take_ranges().len(), 0);
    std::fs::remove_file(sandbox.path("mirror").join(best.file_name())).unwrap();
    assert_eq!(sandbox.ok(&format!("{build} --cache-dir empty")).stdout, digest);
    assert_eq!(server.take_ranges().len(), 1);
    let config = BuiltImage::read(sandbox.path("out")).config.to_string();
    for text in [sandbox.read("fixture.lock"), config, sandbox.ok("sbom oci:out").stdout] {
        assert!(!text.contains("127.0.0.1") && !text.contains("secret"));
    }
}

#[test]
fn the_lock_follows_what_a_pylock_means_and_not_how_it_is_saved() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    sandbox.lock_wheels(&[Wheel::module("a", "1")]);
    let moved =
        sandbox.read("pylock.toml").replace("127.0.0.1:1", "127.0.0.1:2").replace('\n', " # note\r\n");
    sandbox.write("pylock.toml", format!("\u{feff}{moved}"));
    sandbox.ok(&format!("{LOCK_PYTHON} --check"));
    sandbox.write_pylock("http://127.0.0.1:1", &[Wheel::module("a", "2")]);
    sandbox.fails(&format!("{LOCK_PYTHON} --check")).says("these Python packages");
}

#[test]
fn a_size_that_a_pylock_lacks_is_taken_from_the_file() {
    let (sandbox, wheel) = (Sandbox::with_python(BASE, FROM_PYLOCK), Wheel::module("a", "1"));
    sandbox.write("dist/a-1-py3-none-any.whl", wheel.bytes());
    let archive =
        format!("{{ path = 'dist/a-1-py3-none-any.whl', hashes.sha256 = '{}' }}", sha256(wheel.bytes()));
    sandbox
        .write("pylock.toml", format!("lock-version = '1.0'\n[[packages]]\nname = 'A'\narchive = {archive}"));
    sandbox.ok(LOCK_PYTHON);
    assert!(sandbox.read("fixture.lock").contains(&format!("any.whl\", size = {},", wheel.bytes().len())));
    sandbox.ok(BUILD_ON_SYSTEM);
}

#[test]
fn a_wrong_hash_is_named() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    sandbox.lock_wheels(&[Wheel::module("a", "1")]);
    sandbox.write("mirror/a-1-py3-none-any.whl", Wheel::module("a", "1").file("more.py", "").bytes());
    sandbox.fails(BUILD_ON_SYSTEM).says("a-1-py3-none-any.whl from").says("does not match its pin");
}

#[test]
fn packages_for_another_cuda_name_the_recipe_that_fits() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    let before = sandbox.read("fixture.lock");
    sandbox.write_pylock("http://127.0.0.1:1", &[Wheel::new("nvidia-cuda-runtime-cu12", "12.8.90")]);
    sandbox
        .fails(LOCK_PYTHON)
        .says("is for CUDA 12.8, and the recipe is for 13.5")
        .says("extends = \"12.8\"");
    assert_eq!(sandbox.read("fixture.lock"), before);
}

#[test]
fn a_pylock_with_nothing_usable_for_a_package_names_it() {
    let sandbox = Sandbox::with_python(BASE, FROM_PYLOCK);
    for (source, cause) in [
        ("sdist.path = 'a-1.tar.gz'", "a-1.tar.gz"),
        (
            "wheels = [{ path = 'a-1-cp311-cp311-win_amd64.whl' }]",
            "a has no wheel for Python 3.11 on linux/amd64",
        ),
        ("vcs = { type = 'hg', url = 'http://127.0.0.1:1/a', commit-id = '1' }", "reads git repositories"),
        ("directory = { path = 'mirror', editable = true }", "neither pyproject.toml nor setup.py"),
    ] {
        sandbox.write("pylock.toml", format!("lock-version = '1.0'\n[[packages]]\nname = 'a'\n{source}"));
        sandbox.fails(LOCK_PYTHON).says(cause);
    }
    sandbox.write("pylock.toml", "lock-version = '2.0'");
    sandbox.fails(LOCK_PYTHON).says("reads version 1");
    sandbox.write("pylock.toml", "lock-version = '1.0'\nurl = 'https://me:password@example.com");
    assert!(!sandbox.fails(LOCK_PYTHON).says("pylock.toml:2").stderr.contains("password"));
}

#[test]
fn a_requirement_that_cannot_be_used_is_refused_with_its_line() {
    let sandbox = Sandbox::with_python(BASE, "requirements = 'requirements.txt'");
    sandbox.fails(LOCK_PYTHON).says("there is no requirements file");
    for (line, cause) in [
        ("-e mirror", "neither pyproject.toml nor setup.py"),
        ("a @ hg+http://me:password@127.0.0.1:1/a@main", "reads git repositories"),
        ("./vendor/a", "No such file"),
        ("./a-1.tar.gz", "No such file"),
        (".#subdirectory=../a", ".."),
        ("--frobnicate", "no option"),
        ("a==1 --hash=md5:00", "only --hash=sha256"),
        ("a=1", "=1"),
        ("-r requirements.txt", "includes itself"),
        ("-r absent.txt", "absent.txt"),
    ] {
        sandbox.write("requirements.txt", format!("# first\n{line}\n"));
        let ran = sandbox.fails(LOCK_PYTHON).says("requirements.txt:2").says(cause);
        assert!(!ran.stderr.contains("password"));
    }
    sandbox.write("requirements.txt", "a\n");
    sandbox.fails(LOCK_PYTHON).says("locking requirements takes uv");
    sandbox.write("recipe.toml", sandbox.read("recipe.toml") + FROM_PYLOCK);
    sandbox.fails(LOCK_PYTHON).says("either `requirements` or `lock`");
}

#[test]
fn a_changed_wheel_that_a_pylock_names_without_a_hash_makes_the_lock_stale() {
    let (sandbox, wheel) = (Sandbox::with_python(BASE, FROM_PYLOCK), Wheel::module("a", "1"));
    sandbox.write(wheel.file_name(), wheel.bytes());
    let package = format!("[[packages]]\nname = 'a'\narchive.path = '{}'", wheel.file_name());
    sandbox.write("pylock.toml", format!("lock-version = '1.0'\n{package}"));
    sandbox.ok(LOCK_PYTHON);
    sandbox.write(wheel.file_name(), wheel.file("more.py", "").bytes());
    sandbox.fails(BUILD_ON_SYSTEM).says("`a-1-py3-none-any.whl` is new or has changed");
}

#[test]
fn init_notices_the_python_packages_beside_it() {
    let sandbox = Sandbox::new();
    let python = |recipe: &str| {
        sandbox.ok(&format!("init {recipe}"));
        sandbox.read(recipe).parse::<toml::Table>().unwrap().get("python").map(ToString::to_string)
    };
    assert_eq!(python("plain.toml"), None);
    sandbox.write("app/requirements.txt", "");
    assert_eq!(python("app/one.toml").unwrap(), "{ requirements = \"requirements.txt\" }");
    sandbox.write("app/pylock.toml", "");
    assert_eq!(python("app/two.toml").unwrap(), "{ lock = \"pylock.toml\" }");
}

/// A set's name has a hash of the requirements, so a change to that hash would make every user's lock stale.
#[test]
fn the_examples_lock_still_fits_its_recipe() {
    Sandbox::new().ok(concat!("lock --check '", env!("CARGO_MANIFEST_DIR"), "/examples/cupy/recipe.toml'"));
}
